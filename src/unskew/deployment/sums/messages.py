"""One attempt at a masked sum: a request and an offer, then all the offers and the masked words."""

from dataclasses import replace

import numpy as np

from unskew.core.tree import record
from unskew.deployment.run_messages import ScoreRequest, TaskRequest
from unskew.deployment.setup_messages import InfoRequest, SchemaRequest, StatisticsRequest
from unskew.deployment.wire.shared_secret import Offer
from unskew.federation.aggregators.fixed_point import Encoded
from unskew.federation.aggregators.words import WIDE_BYTES, from_wide, to_wide

COUNTERS = 3  # the wide words after a task's reply: gradient samples, loss, and the loss's rows


@record
class TotalsRequest:
    """For the numbers in the answer to `request`, laid out alike at every site."""

    request: SchemaRequest
    names: list[list[str]]  # of classes and columns, or of each column's categories
    width: int = 0  # of the moments


@record
class SumRequest:
    request: TaskRequest | ScoreRequest | TotalsRequest | InfoRequest | StatisticsRequest
    names: list[str]
    attempt: bytes


@record
class SumOffer:
    """`version` and `fits` are those of a `TaskAnswer`."""

    offer: Offer
    form: bytes
    version: int = 0
    fits: int = 0


@record
class MaskRequest:
    attempt: bytes
    offers: list[Offer]  # in the order of the request's names


@record
class Masked:
    narrow: np.ndarray
    wide: bytes


@record
class KeyLost:
    """The site has restarted since its offer, or has used the key."""


def with_numbers(encoded: Encoded, numbers: list[float], sites: int) -> Encoded:
    """With more wide words at the end, which are no part of its form."""
    return replace(encoded, wide=encoded.wide + to_wide(numbers, sites))


def without_numbers(total: Encoded, count: int) -> tuple[Encoded, list[float]]:
    end = len(total.wide) - count * WIDE_BYTES
    return replace(total, wide=total.wide[:end]), from_wide(total.wide[end:])
