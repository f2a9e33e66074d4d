"""Putting a query to real sites, and adding up what they mask.

A masked sum takes one exchange, since each answer brings the site's key for the next sum. A sum to
which a site gives no words is asked for again, from the same sites with their new keys. It is never
made by fewer: the missing site's late words would complete the first sum, and be the difference.
The coordinator adds each site's words as they come, and keeps none.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from typing import Any

import numpy as np

from unskew.core.codec import CodecError, encode
from unskew.core.errors import Diverged, InputError, listed, printable
from unskew.core.moments import ColumnStats
from unskew.core.tree import Tree
from unskew.deployment.checks import check_answer, conforms, read
from unskew.deployment.messages import SiteFailure
from unskew.federation.aggregators.fixed_point import UNLIKE, Encoded, from_words, word_counts
from unskew.privacy.cells import Reply
from unskew.privacy.mask_key import MaskKey
from unskew.privacy.masks import Masked
from unskew.privacy.releases import Release
from unskew.privacy.words import WIDE_BYTES, WIDE_FRACTION, Words, from_wide
from unskew.queries.base import Answer, Answers, Ask
from unskew.transport.base import BadFrame, Call, SiteFailed, Transport

Check = Callable[[int, Any], Any]
MOST_ATTEMPTS = 8  # at one sum
_word_counts = lru_cache(16)(word_counts)  # every site sends the same forms, round after round


@dataclass(frozen=True)
class Link:
    """A site gets any `setup` before a request, and again when it comes back.

    `keys` has each site's key for the next sum. The copies that `replace` makes share it.
    """

    transport: Transport
    setup: bytes | None = None
    keys: dict[int, MaskKey] = field(default_factory=dict)

    def call(self, attempt: int = 0) -> Call:
        return self.transport.call(self.setup, attempt)

    def ask(
        self,
        asks: Mapping[int, Ask],
        masked: bool = False,
        needed: int | None = None,
        calls: list[Call] | None = None,
    ) -> Answers:
        """Send each site its ask. Without masks, `needed` answers suffice. `calls` gains its own."""
        calls = [] if calls is None else calls
        if masked:
            return self._ask_for_sum(asks, calls)

        def take(site: int, answer: Answer) -> dict[str, Tree]:
            check_answer(asks[site].query, answer)
            if answer.masked is not None:
                raise BadFrame("a reply of the wrong form")
            if answer.key is not None:
                self.keys[site] = answer.key
            return answer.clear

        return Answers(list(self.transport.names), self._exchange(asks, take, needed, calls))

    def _ask_for_sum(self, asks: Mapping[int, Ask], calls: list[Call]) -> Answers:
        names = list(self.transport.names)
        for attempt in range(MOST_ATTEMPTS):
            has_all = len(self.keys) == len(names)
            keys = [self.keys[site] for site in range(len(names))] if has_all else None
            keyed = {site: replace(ask, cohort=names, keys=keys) for site, ask in asks.items()}
            total = _Total()
            take = partial(self._take_part, asks, total)
            clear = self._exchange(keyed, take, None, calls, attempt)
            if wordless := [names[site] for site, parts in clear.items() if parts is None]:
                continue
            if not total.forms_of:
                return Answers(names, clear)
            self._check_total(total)
            return Answers(names, clear, total.by_release(asks[0].query.releases))
        raise InputError(
            f"A masked sum was asked for {MOST_ATTEMPTS} times, and {listed(wordless)} still gave "
            "no part in it. Ask its operator whether it keeps restarting, then run this again."
        )

    def _take_part(
        self, asks: Mapping[int, Ask], total: "_Total", site: int, answer: Answer
    ) -> dict[str, Tree] | None:
        """Add a site's words, and return its releases in the clear. None if it sent only a key."""
        query, is_wordless = asks[site].query, answer.masked is None and answer.key is not None
        if not is_wordless:
            check_answer(query, answer)
        if answer.masked is not None:
            _check_masked(answer, query.releases)
            total.add(site, answer.masked)
        if answer.key is not None:
            self.keys[site] = answer.key
        return None if is_wordless else answer.clear

    def _check_total(self, total: "_Total") -> None:
        names = self.transport.names
        if len(total.forms_of) < len(names) or len(set(total.forms_of.values())) > 1:
            raise InputError(UNLIKE)
        if total.sites != len(names):
            raise InputError(
                "The sites' masks did not cancel, so they did not all get the same request, model "
                "and options, or one sends other words than the protocol's. Check that the "
                "coordinator and every site run the same unchanged version."
            )

    def _exchange(
        self,
        asks: Mapping[int, Ask],
        take: Check,
        needed: int | None,
        calls: list[Call],
        attempt: int = 0,
    ) -> dict[int, Any]:
        """Send one message to each site, and return what `take` makes of each answer."""
        calls.append(call := self.call(attempt))
        for site, ask in asks.items():
            call.send(site, encode(ask))
        return self.gather(call, asks, Answer, take, needed)

    def gather(
        self, call: Call, sites: Iterable[int], hint: Any, check: Check, needed: int | None
    ) -> dict[int, Any]:
        """Return what `check` makes of each answer that has the form of `hint`."""

        def accept(site: int, message: bytes) -> Any:
            answer = read(message, hint | SiteFailure)
            if not isinstance(answer, SiteFailure):
                return check(site, answer)
            name, reason = self.transport.names[site], printable(answer.reason)
            if answer.diverged:
                raise Diverged(reason, name)
            raise SiteFailed(f"The site {name} stopped. {reason}")

        return call.gather(sites, accept, needed)


class _Total:
    """The sum of the sites' masked words. It means nothing unless all their forms are alike."""

    def __init__(self) -> None:
        self.forms_of: dict[int, tuple[tuple[str, bytes], ...]] = {}  # by site
        self.forms: tuple[tuple[str, bytes], ...] = ()  # those of the first to answer
        self.words = Words.zeros(0, 0)

    @property
    def sites(self) -> float:
        """The last word, to which each site added 1. It is right only if the masks cancelled."""
        return from_wide(self.words.wide[-WIDE_BYTES:])[0]

    def add(self, site: int, masked: Masked) -> None:
        self.forms_of[site] = forms = tuple(masked.forms.items())
        if not self.forms:
            self.forms = forms
            self.words = Words.zeros(len(masked.narrow), len(masked.wide) // WIDE_BYTES)
        if forms == self.forms:
            self.words += Words.of(masked.narrow, masked.wide)

    def by_release(self, releases: Iterable[Release]) -> dict[str, Tree]:
        """Cut the total up. A method's reply stays in words, for its aggregator."""
        declared, totals = {release.name: release for release in releases}, {}
        narrow, wide = self.words.narrow, self.words.wide
        for name, form in self.forms:
            narrows, wides = _word_counts(form)
            total: Tree = Encoded(form, narrow[:narrows], wide[: wides * WIDE_BYTES])
            narrow, wide = narrow[narrows:], wide[wides * WIDE_BYTES :]
            if declared[name].kind is not Reply:
                total = from_words(total)
            if declared[name].hint is ColumnStats:
                total = ColumnStats.of_power_sums(total, self.sites / 2**WIDE_FRACTION)
            totals[name] = total
        return totals


def _check_masked(answer: Answer, releases: Iterable[Release]) -> None:
    """Dismiss a site whose words are not of summed releases, or do not fit their forms."""
    masked, summed = answer.masked, {release.name for release in releases if release.summed}
    try:
        is_sound = conforms(masked, Masked) and masked.forms and masked.forms.keys() <= summed
        counts = [_word_counts(form) for form in masked.forms.values()] if is_sound else []
        if not (counts and answer.key) or min(map(min, counts)) < 0:
            raise BadFrame("a reply of the wrong form")
    except (CodecError, AttributeError, TypeError):
        raise BadFrame("a reply of the wrong form") from None
    narrow, wide = map(sum, zip(*counts, strict=True))
    shape = np.dtype(np.int64), (narrow,), (wide + 1) * WIDE_BYTES
    if (masked.narrow.dtype, masked.narrow.shape, len(masked.wide)) != shape:
        raise BadFrame("masked words of the wrong shape")
