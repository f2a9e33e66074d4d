"""The coordinator of real sites. It has no data: all it knows of them, they have told it."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from unskew.core.codec import encode
from unskew.core.errors import InputError, Interrupted, listed, unknown
from unskew.core.stop import StopRequest
from unskew.data import limits
from unskew.data.schema.merge import merge_schema
from unskew.data.schema.messages import OutlineRequest, Question, RowSummary, SiteOutline
from unskew.data.schema.schema import Schema
from unskew.deployment.checks import check_finite
from unskew.deployment.coordinator.answers import SetupAnswers
from unskew.deployment.coordinator.link import Link
from unskew.deployment.coordinator.masked_sum import SummedSchema, summed_labels
from unskew.deployment.setup_messages import (
    DataSpec,
    InfoRequest,
    OfferRequest,
    SchemaRequest,
    Sealed,
    SealRequest,
    SiteInfo,
)
from unskew.deployment.wire.bundle import Bundle, Roster
from unskew.deployment.wire.call import CallTimeout
from unskew.deployment.wire.frames import BadFrame
from unskew.deployment.wire.server import GrpcServer
from unskew.deployment.wire.shared_secret import Offer
from unskew.experiment.options.sites import DEFAULT_ADDRESS, DEFAULT_TIMEOUT, SiteOptions


@dataclass(frozen=True)
class Surveyed:
    """What the sites hold under one cut, and the request that has them prepare it again."""

    request: InfoRequest
    sites: list[SiteInfo]
    summed_labels: list[int] | None = None


class Coordinator:
    """With `simulated`, the sites are a rehearsal's and hold a simulation's schema already."""

    def __init__(
        self,
        link: Link,
        options: SiteOptions,
        answers: SetupAnswers | None = None,
        *,
        simulated: bool = False,
    ) -> None:
        self.link = link
        self.names = list(link.server.names)
        self.options = options
        self._answers = answers or SetupAnswers(link)
        self._simulated = simulated
        self._surveys: dict[bytes, Surveyed] = {}

    def survey(self, data_spec: DataSpec, saved: Schema | None = None) -> Surveyed:
        if (key := encode((data_spec, saved))) not in self._surveys:
            agreement = (
                None
                if self._simulated
                else merge_schema(
                    self._asker(data_spec), data_spec.reading, data_spec.normalize, saved
                )
            )
            request = InfoRequest(data_spec, agreement, saved if self._simulated else None)
            sites = self._ask_all(request, SiteInfo, _checked_facts)
            schemas = [encode(site.schema) for site in sites]
            usual = encode(agreement.schema) if agreement else schemas[0]
            if odd := [n for n, own in zip(self.names, schemas, strict=True) if own != usual]:
                raise InputError(f"{listed(odd)} did not take the agreed schema. Restart it.")
            if data_spec.holdout.tests and not any(site.test for site in sites):
                raise InputError("No site has a row to test on. Give the sites more rows.")
            self._surveys[key] = Surveyed(request, sites, summed_labels(self.link, request))
        return self._surveys[key]

    @cached_property
    def secret(self) -> Sealed:
        """The sites' secret, in envelopes that only they can open."""
        offers = self._ask_all(OfferRequest(), Offer)
        keys = [offer.public_key for offer in offers]  # the signatures differ each time
        needed = 0 if self.options.min_sites else None
        request = {0: SealRequest(self.names, offers)}
        envelopes = self._answers.ask(request, keys, needed, list[bytes])[0]
        return Sealed(offers[0], envelopes)

    def _asker(self, data_spec: DataSpec) -> Callable[[Question], list[Any]]:
        summed = SummedSchema(self.link)

        def ask(question: Question) -> list[Any]:
            hint = SiteOutline if isinstance(question, OutlineRequest) else RowSummary
            answers = self._ask_all(request := SchemaRequest(data_spec, question), hint, check)
            return summed.completed(request, answers) if data_spec.secure else answers

        def check(site: int, answer: Any) -> Any:
            check_finite(answer)
            return (
                replace(answer, site=self.names[site])
                if isinstance(answer, SiteOutline)
                else answer
            )

        return ask

    def _ask_all(self, request: Any, hint: Any, *check: Any) -> list[Any]:
        requests = dict.fromkeys(range(len(self.names)), request)
        answers = self._answers.ask(requests, request, self.options.min_sites, hint, *check)
        return list(answers.values())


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
    server, done = GrpcServer(bundle, names, options.listen or DEFAULT_ADDRESS, say), False
    try:
        server.limit = options.max_message or server.limit
        say(f"Listening on {server.address} for {listed(names, 20)}.")
        yield Link(server, CallTimeout(options.timeout or DEFAULT_TIMEOUT, check))
        done = True
    finally:
        server.close(done=done)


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


def _checked_facts(site: int, info: SiteInfo) -> SiteInfo:
    counts = [info.train - 1, info.validation, info.test, info.min_cell]
    counts += filter(None, info.label_counts)
    if min(counts) < 0 or max(counts) > limits.CELLS:
        raise BadFrame("impossible counts of rows")
    if len(info.label_counts) != len(info.schema.classes):
        raise BadFrame("label counts of the wrong shape")
    return info
