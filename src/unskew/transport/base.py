"""What a coordinator needs of any way to reach its sites."""

from collections.abc import Callable, Iterable, Sequence
from datetime import datetime
from typing import Protocol, TypeVar

from unskew.core.errors import InputError

T = TypeVar("T")
DEFAULT_LIMIT = 64 * 2**20  # bytes in a site's message


class BadFrame(Exception):
    """The other side broke the protocol."""


class SiteFailed(InputError):
    """A site says that it cannot do what was asked."""


class Call(Protocol):
    """One conversation with some sites. It counts its messages and their bytes, without repeats."""

    bytes_down: int
    bytes_up: int
    messages: int

    def send(self, site: int, message: bytes) -> None: ...

    def gather(
        self, sites: Iterable[int], accept: Callable[[int, bytes], T], needed: int | None = None
    ) -> dict[int, T]:
        """Return the next message of each site, as `accept` reads it, in site order.

        `accept` may raise `BadFrame` or `SiteFailed`. With `needed`, so many answers suffice.
        """


class Transport(Protocol):
    """Carries a study's messages. A site gets the study's proposal before any of them."""

    @property
    def names(self) -> Sequence[str]:
        """The sites, in the order of their numbers."""

    @property
    def instance(self) -> str:
        """The random name of this carrying-out of the study."""

    @property
    def misses_a_site(self) -> bool:
        """Whether the study is going on without one of its sites."""

    def say(self, text: str) -> None:
        """Tell the coordinator's user."""

    def allow(self, limit: int) -> None:
        """Accept messages of up to so many bytes from now on."""

    def call(self, setup: bytes | None, attempt: int = 0) -> Call:
        """Begin a conversation within the run that `setup` describes, if any.

        `attempt` counts the times that the same request has just been made in vain.
        """


def since(moment: datetime) -> str:
    """Say when a wait began and how long it has lasted, as in "since 09:30:05 (3 minutes)"."""
    moment, now = moment.astimezone(), datetime.now().astimezone()
    seconds = max((now - moment).total_seconds(), 0)
    units = ("days", 86400), ("hours", 3600), ("minutes", 60)
    unit, size = next((unit for unit in units if seconds >= 2 * unit[1]), ("s", 1))
    time = f"{moment:%H:%M:%S}" if moment.date() == now.date() else f"{moment:%Y-%m-%d %H:%M}"
    return f"since {time} ({seconds // size:.0f} {unit})"
