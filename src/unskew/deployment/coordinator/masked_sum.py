"""The coordinator's part in a masked sum. It adds each site's words as they come, and keeps none.

An attempt that a site cannot finish is made again, by the same sites with new keys. It is never
made by fewer: the late words of the missing site would complete the first sum and be the difference.
"""

import secrets
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from unskew.core.codec import CodecError, encode
from unskew.core.errors import InputError
from unskew.data.schema.messages import Question, SiteOutline, SummaryRequest
from unskew.deployment.coordinator.link import Link
from unskew.deployment.setup_messages import InfoRequest, SchemaRequest
from unskew.deployment.sums import schema
from unskew.deployment.sums.messages import (
    KeyLost,
    Masked,
    MaskRequest,
    SumOffer,
    SumRequest,
    TotalsRequest,
    without_numbers,
)
from unskew.deployment.wire.call import Call
from unskew.deployment.wire.frames import BadFrame
from unskew.federation.aggregators.fixed_point import UNLIKE, Encoded, from_words, word_counts
from unskew.federation.aggregators.words import WIDE_BYTES, Words

MOST_FAILED_CHECKS = 3


@dataclass(frozen=True)
class Total:
    words: Encoded
    numbers: list[float]  # those that follow the form's own
    offers: dict[int, SumOffer]
    calls: list[Call]


def masked_sum(link: Link, requests: Sequence[Any], numbers: int = 0) -> Total:
    """`requests` has one for every site. Their words end in so many `numbers`."""
    names, failed_checks, calls = list(link.server.names), 0, []
    sites = range(len(names))
    while failed_checks < MOST_FAILED_CHECKS:
        attempt, asking, masking = secrets.token_bytes(16), link.call(), link.call()
        calls += [asking, masking]
        for site in sites:
            asking.send(site, encode(SumRequest(requests[site], names, attempt)))
        offers = link.gather(asking, sites, SumOffer, _checked_offer, None)
        if len({offer.form for offer in offers.values()}) > 1:
            raise InputError(UNLIKE)
        relayed = encode(MaskRequest(attempt, [offer.offer for offer in offers.values()]))
        for site in sites:
            masking.send(site, relayed)
        narrow, wide = word_counts(offers[0].form)
        adder = _Adder(narrow, wide + numbers + 1)
        if not all(link.gather(masking, sites, Masked | KeyLost, adder.add, None).values()):
            continue
        assert adder.total is not None
        total = Encoded(offers[0].form, adder.total.narrow, adder.total.wide)
        words, tail = without_numbers(total, numbers + 1)
        if tail[-1] == len(names):
            return Total(words, tail[:-1], offers, calls)
        failed_checks += 1
    raise InputError(
        f"The sites' masks did not cancel in {MOST_FAILED_CHECKS} attempts, so one sends other "
        "words than the protocol's. Check that every site runs the same unchanged version."
    )


def summed_labels(link: Link, request: InfoRequest) -> list[int] | None:
    """The training rows of each class, where the sites do not tell their own."""
    schema = request.agreement.schema if request.agreement else request.saved
    if not request.data_spec.secure or (schema and schema.public):
        return None
    return from_words(masked_sum(link, [request] * len(link.server.names)).words).tolist()


@dataclass
class SummedSchema:
    """Turns the sites' clear answers into ones that hold the totals."""

    link: Link
    outlines: Sequence[SiteOutline] = field(default_factory=list)

    def completed(self, request: SchemaRequest, answers: Sequence[Any]) -> list[Any]:
        if not isinstance(request.question, SummaryRequest):
            self.outlines = answers
            if len({(outline.form, outline.outcome) for outline in answers}) > 1:
                return list(answers)  # which cannot be merged, and the merge says why
        names = schema.names_in(answers)
        totals = TotalsRequest(request, names, self._width(request.question))
        total = masked_sum(self.link, [totals] * len(answers))
        return schema.with_totals(answers, names, from_words(total.words))

    def _width(self, question: Question) -> int:
        if not isinstance(question, SummaryRequest) or self.outlines[0].form != "libsvm":
            return 0
        return max(outline.shape[0] for outline in self.outlines)


@dataclass
class _Adder:
    narrow: int
    wide: int
    total: Words | None = None

    def add(self, site: int, answer: Masked | KeyLost) -> bool:
        if isinstance(answer, KeyLost):
            return False
        form = answer.narrow.dtype, answer.narrow.shape, len(answer.wide)
        if form != (np.dtype(np.int64), (self.narrow,), self.wide * WIDE_BYTES):
            raise BadFrame("masked words of the wrong shape")
        words = Words.of(answer.narrow, answer.wide)
        if self.total is None:
            self.total = words
        else:
            self.total += words
        return True


def _checked_offer(site: int, offer: SumOffer) -> SumOffer:
    try:
        counts = word_counts(offer.form)
    except (CodecError, AttributeError, TypeError):
        raise BadFrame("a reply of the wrong form") from None
    if min(offer.version, offer.fits, *counts) < 0:
        raise BadFrame("a negative count")
    return offer
