"""The options of a coordinator, and of a real site."""

from typing import Literal

from pydantic import NonNegativeInt, PositiveFloat, PositiveInt

from unskew.options.data import DataOptions
from unskew.options.fields import (
    DATA,
    ENGINE,
    METHOD,
    MODEL,
    PRIVACY,
    SITES,
    Amount,
    Names,
    OptionSet,
    Repeated,
    Scope,
    option,
)
from unskew.options.privacy import MIN_CELL

MIN_UPDATE = 20
DEFAULT_ADDRESS = "127.0.0.1:7443"
DEFAULT_TIMEOUT = 60
MAX_EXCHANGES = 40
LONGEST_PURPOSE = 4000  # characters
ONLY_SERVED = {"listen", "certs", "sites", "cohort", "mailbox", "max_exchanges"}  # not rehearsed


class SiteOptions(OptionSet):
    common_scope = Scope.EPSILON | Scope.FREE

    purpose: str | None = option(None, SITES, "TEXT", max_length=LONGEST_PURPOSE)
    """What the study is for, in words that each site's operator reads before approving it."""
    mailbox: str | None = option(None, SITES, "DIR", Scope.PATH)
    """Exchange files through DIR/<site>/, and exit with 75 while answers are awaited. The same
    command continues. With --listen too, sites may also connect."""
    max_exchanges: PositiveInt | None = option(
        None,
        SITES,
        "N",
        description="With --mailbox, refuse a study that is expected to take more exchanges than "
        f"this, and stop one that does. Default: {MAX_EXCHANGES}.",
    )
    listen: str | None = option(
        None, SITES, "HOST:PORT", description=f"Where sites dial in. Default: {DEFAULT_ADDRESS}."
    )
    certs: str | None = option(None, SITES, "DIR", Scope.PATH)
    """The server folder that `unskew certs` made."""
    sites: Names | None = option(None, SITES, "A,B")
    """The sites that take part. Default: all that have a certificate."""
    cohort: str | None = option(None, SITES, "FINGERPRINT")
    """The fingerprint that the sites' keys must have. The plan that serve writes for them has it."""
    min_sites: PositiveInt | None = option(None, SITES, "N", Scope.NO_STATISTICS)
    """Go on without silent sites once this many have answered. Default: wait."""
    timeout: PositiveFloat | None = option(
        None,
        SITES,
        "SECONDS",
        ge=2,
        description=f"How long a site may be silent before it is named. Default: {DEFAULT_TIMEOUT}.",
    )
    max_message: Amount | None = option(None, SITES, "SIZE")
    """The largest reply to accept. Default: 64MB plus 8 times the model."""


class JoinOptions(DataOptions):
    """A site's own data options override the coordinator's."""

    data: Repeated = option([], DATA, "PATH")
    """This site's table, image folder or .npz file."""
    address: str | None = option(None, SITES, "HOST:PORT")
    """The coordinator's address."""
    mailbox: str | None = option(None, SITES, "DIR", Scope.PATH)
    """In place of an address: answer the request in DIR/<site>/, and exit."""
    certs: str | None = option(None, SITES, "DIR", Scope.PATH)
    """This site's folder from `unskew certs`."""
    state: str | None = option(None, SITES, "DIR", Scope.PATH)
    """Where its state, log and models are kept."""
    plan: Repeated = option([], SITES, "FILE", Scope.PATH)
    """Take part in exactly this plan, without asking. Repeatable."""
    yes: bool = option(False, SITES, "")
    """Take part in any plan within this site's limits, without asking."""
    allow: Names = option([], SITES, "COL[:KIND]")
    """Take part although the check of the file finds a problem in this column, or only one of this
    kind. The values are then used as they stand."""
    accept: Names = option([], SITES, "A,B")
    """Take part only in these methods, describe, estimate, diagnose or statistics. Under --yes,
    Stratify, whose updates come from a few people each, runs only if it is named here."""
    classes: Names = option([], SITES, "A,B")
    """All the study's classes, so as not to tell which this site holds."""
    require_secure_aggregation: bool = option(False, PRIVACY, "")
    """Let numbers leave only in masked sums, and keep this site's own scores and verdicts here."""
    max_epsilon: PositiveFloat | None = option(None, PRIVACY, "E")
    """Take part only in runs with --epsilon, and spend at most this ε on all of them together."""
    require_noise: bool = option(False, PRIVACY, "")
    """Refuse any study without differential privacy. --max-epsilon implies it."""
    min_cell: NonNegativeInt = option(MIN_CELL, PRIVACY, "N")
    """The fewest people behind any name, count, mean or score that leaves this site. 0 turns the
    rule off."""
    min_update: NonNegativeInt = option(MIN_UPDATE, PRIVACY, "N")
    """The fewest people behind a model update without noise, counted over all the sites where it is
    masked. 0 turns the rule off."""
    stay: bool = option(False, SITES, "")
    """When a study ends, wait for the next."""
    max_message: Amount = option(4 * 10**9, SITES, "SIZE")
    """The largest request, in bytes."""
    method: Repeated = option([], METHOD, "FILE.py:CLASS")
    """A method that is not built in."""
    model: Repeated = option([], MODEL, "FILE.py:FUNC")
    """A model that is not built in. Naming built-in ones bars the rest."""
    workers: PositiveInt | None = option(None, ENGINE, "N")
    """Cores to use. Default: all."""
    device: Literal["auto", "cpu", "cuda", "mps"] = option("auto", ENGINE, "auto|cpu|cuda|mps")
    """Where to compute."""
