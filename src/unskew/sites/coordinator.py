"""The coordinator of real sites. It has no data: all it knows of them, they have told it."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from unskew.core.codec import encode
from unskew.core.errors import InputError, Interrupted, listed, unknown
from unskew.core.stopping import StopRequest
from unskew.data import limits
from unskew.data.schema.agreeing import agree
from unskew.data.schema.messages import Outline, Question, Summary, Survey
from unskew.engines.remote.checks import check_finite
from unskew.engines.remote.link import Link
from unskew.sites.messages import (
    Cut,
    FactsRequest,
    OfferRequest,
    SchemaRequest,
    Sealed,
    SealRequest,
    SiteFacts,
)
from unskew.study.options.sites import DEFAULT_ADDRESS, DEFAULT_TIMEOUT, SiteOptions
from unskew.wire.bundle import Bundle, Roster
from unskew.wire.call import Patience
from unskew.wire.frames import BadFrame
from unskew.wire.hub import Hub
from unskew.wire.sealing import Offer


@dataclass(frozen=True)
class Surveyed:
    """What the sites hold under one cut, and the request that has them prepare it again."""

    request: FactsRequest
    sites: list[SiteFacts]


class Coordinator:
    """With `dealt`, the sites are a rehearsal's and hold a simulation's schema already."""

    def __init__(self, link: Link, options: SiteOptions, *, dealt: bool = False) -> None:
        self.link = link
        self.names = list(link.hub.names)
        self.options = options
        self._dealt = dealt
        self._surveys: dict[bytes, Surveyed] = {}

    def survey(self, cut: Cut) -> Surveyed:
        if (key := encode(cut)) not in self._surveys:
            agreement = None if self._dealt else agree(self._asker(cut), cut.reading, cut.normalize)
            request = FactsRequest(cut, agreement)
            sites = self._ask_all(request, SiteFacts, _checked_facts)
            schemas = [encode(site.schema) for site in sites]
            usual = encode(agreement.schema) if agreement else schemas[0]
            if odd := [n for n, own in zip(self.names, schemas, strict=True) if own != usual]:
                raise InputError(f"{listed(odd)} did not take the agreed schema. Restart it.")
            if not any(site.test for site in sites):
                raise InputError("No site has a row to test on. Give the sites more rows.")
            self._surveys[key] = Surveyed(request, sites)
        return self._surveys[key]

    @cached_property
    def secret(self) -> Sealed:
        """The sites' secret, in envelopes that only they can open."""
        offers = self._ask_all(OfferRequest(), Offer)
        envelopes = self.link.ask({0: SealRequest(self.names, offers)}, list[bytes])[0]
        return Sealed(offers[0], envelopes)

    def _asker(self, cut: Cut) -> Callable[[Question], list[Any]]:
        def ask(question: Question) -> list[Any]:
            hint = Outline if isinstance(question, Survey) else Summary
            return self._ask_all(SchemaRequest(cut, question), hint, check)

        def check(site: int, answer: Any) -> Any:
            check_finite(answer)
            return replace(answer, site=self.names[site]) if isinstance(answer, Outline) else answer

        return ask

    def _ask_all(self, request: Any, hint: Any, *check: Any) -> list[Any]:
        requests = dict.fromkeys(range(len(self.names)), request)
        return list(self.link.ask(requests, hint, *check).values())


@contextmanager
def listening(
    options: SiteOptions,
    stop: StopRequest,
    say: Callable[[str], None],
    watch: Callable[[], None] = lambda: None,
    names: Sequence[str] = (),
) -> Iterator[Link]:
    """A link to the sites, who are sent home if the block ends well. `watch` may end any wait."""

    def check() -> None:
        if stop.overdue:
            raise Interrupted
        watch()

    if options.certs is None:
        raise InputError("Give --certs the server folder that `unskew certs` made.")
    bundle = Bundle.read(Path(options.certs), for_server=True)
    names = names or _chosen_sites(options, Roster.read(bundle.folder))
    hub, done = Hub(bundle, names, options.listen or DEFAULT_ADDRESS, say), False
    try:
        hub.limit = options.max_message or hub.limit
        say(f"Listening on {hub.address} for {listed(names, 20)}.")
        yield Link(hub, Patience(options.timeout or DEFAULT_TIMEOUT, check))
        done = True
    finally:
        hub.close(done=done)


def _chosen_sites(options: SiteOptions, roster: Roster) -> list[str]:
    """In the order that a simulation gives sites of these names."""
    for name in options.sites or []:
        if name not in roster.sites:
            raise unknown("site", name, roster.sites, "Only sites with a certificate can join.")
    names = sorted(set(options.sites or roster.sites))
    if not names:
        raise InputError("No site has a certificate yet. Add some with `unskew certs --sites`.")
    if (options.min_sites or 0) > len(names):
        raise InputError(
            f"--min-sites {options.min_sites} exceeds the {len(names)} sites. Lower it."
        )
    return names


def _checked_facts(site: int, facts: SiteFacts) -> SiteFacts:
    counts = [facts.train - 1, facts.validation, facts.test, *facts.label_counts]
    if min(counts) < 0 or max(counts) > limits.CELLS:
        raise BadFrame("impossible counts of rows")
    if len(facts.label_counts) != len(facts.schema.classes):
        raise BadFrame("label counts of the wrong shape")
    return facts
