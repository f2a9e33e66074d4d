"""A method's runs under one condition, and its paired differences to another's."""

from dataclasses import dataclass
from statistics import fmean
from typing import NamedTuple

from scipy import stats
from tuning import Tuned

from unskew.methods.catalogue import METHODS


class Gain(NamedTuple):
    """A mean difference, and half the width of its 95% interval."""

    mean: float
    margin: float

    @property
    def is_clear(self) -> bool:
        return abs(self.mean) > self.margin


@dataclass(frozen=True)
class Result:
    """`runs` has one trial for each seed."""

    name: str
    choice: Tuned
    runs: list[dict]

    @property
    def model(self) -> str:
        kind = METHODS[self.choice.method]
        return "baseline" if not kind.federated else "personal" if kind.personal else "shared"

    @property
    def diverged(self) -> int:
        return sum("diverged" in run for run in self.runs)

    def mean(self, *keys: str) -> float | None:
        """Of the sum of `keys`, over the runs that did not diverge."""
        sums = [sum(run[key] for key in keys) for run in self.runs if "diverged" not in run]
        return fmean(sums) if sums else None

    def gain(self, other: "Result", score: str = "accuracy") -> Gain | None:
        """Paired by seed, with Student's t. There is none if a run diverged."""
        if self.diverged or other.diverged:
            return None
        pairs = zip(self.runs, other.runs, strict=True)
        gains = [ours[score] - theirs[score] for ours, theirs in pairs]
        return Gain(fmean(gains), float(stats.t.ppf(0.975, len(gains) - 1) * stats.sem(gains)))
