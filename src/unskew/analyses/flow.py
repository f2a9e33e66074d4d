"""The flow of participants: how many rows each inclusion criterion and missing value left out."""

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class FlowStep:
    """Rows left out. A step of a few people is joined with a neighbour, and so has several reasons.

    Attributes:
        conditions: The criteria that these rows did not meet.
        missing: The columns in which they had no value.
        removed: Their number, or None if all the steps together left out only a few people.
    """

    conditions: Sequence[str]
    missing: Sequence[str]
    removed: int | None


@dataclass(frozen=True)
class FlowChart:
    """The rows that the sites hold, those left out, and those analysed.

    `held` is None where it would give away that only a few were left out. `people` counts those
    analysed, and differs from `analysed` under `--group`.
    """

    held: int | None
    steps: Sequence[FlowStep]
    analysed: int
    people: int
