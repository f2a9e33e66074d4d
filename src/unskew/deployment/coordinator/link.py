"""Putting a query to real sites, and adding up what they mask.

An attempt at a masked sum that a site cannot finish is made again, by the same sites with new keys.
It is never made by fewer: the missing site's late words would complete the first sum, and be the
difference. The coordinator adds each site's words as they come, and keeps none.
"""

import secrets
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any

import numpy as np

from unskew.core.codec import CodecError, encode
from unskew.core.errors import Diverged, InputError, printable
from unskew.core.moments import ColumnStats
from unskew.core.tree import Tree
from unskew.deployment.checks import check_answer, conforms, read
from unskew.deployment.messages import SiteFailure
from unskew.federation.aggregators.fixed_point import UNLIKE, Encoded, from_words, word_counts
from unskew.privacy.cells import Reply
from unskew.privacy.releases import Release
from unskew.privacy.words import WIDE_BYTES, WIDE_FRACTION, Words, from_wide
from unskew.queries.base import Answer, Answers, Ask
from unskew.site.masker import KeyLost, Masked, MaskRequest, SumOffer
from unskew.transport.grpc.call import Call, CallTimeout, SiteFailed
from unskew.transport.grpc.frames import BadFrame
from unskew.transport.grpc.server import GrpcServer

Check = Callable[[int, Any], Any]
MOST_FAILED_CHECKS = 3
_word_counts = lru_cache(16)(word_counts)  # every site offers the same forms, round after round


@dataclass(frozen=True)
class Link:
    """A site gets the `setup` before any request, and again whenever it comes back."""

    server: GrpcServer
    call_timeout: CallTimeout
    setup: bytes | None = None

    def call(self) -> Call:
        return Call(self.server, self.call_timeout, self.setup)

    def ask(
        self,
        asks: Mapping[int, Ask],
        masked: bool = False,
        needed: int | None = None,
        calls: list[Call] | None = None,
    ) -> Answers:
        """Send each site its ask. Without masks, `needed` answers suffice. `calls` gains its own."""
        names, calls, failed_checks = list(self.server.names), [] if calls is None else calls, 0

        def checked(site: int, answer: Answer) -> Answer:
            check_answer(asks[site].query, answer)
            _check_offer(answer.offer, asks[site].query.releases if masked else ())
            return answer

        while failed_checks < MOST_FAILED_CHECKS:
            attempt = secrets.token_bytes(16)
            calls.append(call := self.call())
            for site, ask in asks.items():
                call.send(
                    site, encode(replace(ask, cohort=names, attempt=attempt) if masked else ask)
                )
            answers = self.gather(call, asks, Answer, checked, None if masked else needed)
            clear = {site: answer.clear for site, answer in answers.items()}
            if not any(offers := [answer.offer for answer in answers.values()]):
                return Answers(names, clear)
            if not all(offers) or any(
                [*o.forms.items()] != [*offers[0].forms.items()] for o in offers
            ):
                raise InputError(UNLIKE)
            calls.append(call := self.call())
            relayed, total = encode(MaskRequest(attempt, offers)), _Total(offers[0].forms)
            for site in asks:
                call.send(site, relayed)
            if not all(self.gather(call, asks, Masked | KeyLost, total.add, None).values()):
                continue
            if total.sites == len(names):
                return Answers(names, clear, total.by_release(asks[0].query.releases))
            failed_checks += 1
        raise InputError(
            f"The sites' masks did not cancel in {MOST_FAILED_CHECKS} attempts, so one sends other "
            "words than the protocol's. Check that every site runs the same unchanged version."
        )

    def gather(
        self, call: Call, sites: Iterable[int], hint: Any, check: Check, needed: int | None
    ) -> dict[int, Any]:
        """Return what `check` makes of each answer that has the form of `hint`."""

        def accept(site: int, message: bytes) -> Any:
            answer = read(message, hint | SiteFailure)
            if not isinstance(answer, SiteFailure):
                return check(site, answer)
            name, reason = self.server.names[site], printable(answer.reason)
            if answer.diverged:
                raise Diverged(reason, name)
            raise SiteFailed(f"The site {name} stopped. {reason}")

        return call.gather(sites, accept, needed)


@dataclass
class _Total:
    """The sum of the sites' masked words, for releases of these `forms`."""

    forms: dict[str, bytes]
    words: Words = field(init=False)

    def __post_init__(self) -> None:
        self._counts = [_word_counts(form) for form in self.forms.values()]
        narrow, wide = map(sum, zip(*self._counts, strict=True))
        self.words = Words.zeros(narrow, wide + 1)

    @property
    def sites(self) -> float:
        """The last word, to which each site added 1. It is right only if the masks cancelled."""
        return from_wide(self.words.wide[-WIDE_BYTES:])[0]

    def add(self, site: int, answer: Masked | KeyLost) -> bool:
        if isinstance(answer, KeyLost):
            return False
        shape = np.dtype(np.int64), self.words.narrow.shape, len(self.words.limbs) * WIDE_BYTES
        if (answer.narrow.dtype, answer.narrow.shape, len(answer.wide)) != shape:
            raise BadFrame("masked words of the wrong shape")
        self.words += Words.of(answer.narrow, answer.wide)
        return True

    def by_release(self, releases: Iterable[Release]) -> dict[str, Tree]:
        """Cut the total up. A method's reply stays in words, for its aggregator."""
        declared, totals = {release.name: release for release in releases}, {}
        narrow, wide = self.words.narrow, self.words.wide
        for (name, form), (narrows, wides) in zip(self.forms.items(), self._counts, strict=True):
            total: Tree = Encoded(form, narrow[:narrows], wide[: wides * WIDE_BYTES])
            narrow, wide = narrow[narrows:], wide[wides * WIDE_BYTES :]
            if declared[name].kind is not Reply:
                total = from_words(total)
            if declared[name].hint is ColumnStats:
                total = ColumnStats.of_power_sums(total, self.sites / 2**WIDE_FRACTION)
            totals[name] = total
        return totals


def _check_offer(offer: Any, releases: Iterable[Release]) -> None:
    if offer is None:
        return
    summed = {release.name for release in releases if release.summed}
    try:
        is_sound = conforms(offer, SumOffer) and offer.forms and offer.forms.keys() <= summed
        if not is_sound or min(min(_word_counts(form)) for form in offer.forms.values()) < 0:
            raise BadFrame("a reply of the wrong form")
    except (CodecError, AttributeError, TypeError):
        raise BadFrame("a reply of the wrong form") from None
