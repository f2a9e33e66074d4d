"""Choosing each method's rate on validation rows, by one rule for all."""

from collections.abc import Callable
from dataclasses import dataclass
from statistics import fmean

import settings
from trials import Trials


@dataclass(frozen=True)
class Tuned:
    """`rates` are those that were tried for the parameter `key`."""

    method: str
    param: dict
    key: str | None
    rates: list[float]

    @property
    def at_edge(self) -> bool:
        return bool(self.key) and self.param[self.key] in (self.rates[0], self.rates[-1])


def tuned(name: str, trials: Trials) -> Tuned:
    method = "fedavg" if name == settings.BY_ROWS else name
    param = settings.OWN.get(name, {}) | settings.REDUCED.get(name, {})
    if lender := settings.RATE_FROM.get(name):
        param |= {"lr": tuned(lender, trials).param["lr"]}
    if (key := settings.TUNED.get(name, "lr")) is None:
        return Tuned(method, param, None, [])

    def score(rate: float) -> float:
        runs = [trials(method, param | {key: rate}, seed) for seed in settings.TUNING_SEEDS]
        return fmean(run.get("validation", 0) for run in runs)

    rate, rates = search(score, settings.FIRST_RATE.get(name, settings.USUAL_RATE))
    return Tuned(method, param | {key: rate}, key, rates)


def search(score: Callable[[float], float], first: float) -> tuple[float, list[float]]:
    """The best rate and those tried: three, and then more on the side where the best one lies.

    A run that diverged scores 0. If all did, lower rates are tried. Ties go to the earlier rate.
    """
    middle = settings.RATES.index(first)
    scores = {place: score(settings.RATES[place]) for place in (middle, middle - 1, middle + 1)}
    while True:
        best = max(scores, key=scores.get) if any(scores.values()) else min(scores)
        beyond = {best - 1, best + 1} & set(range(len(settings.RATES))) - scores.keys()
        if not beyond or len(scores) == settings.MOST_RATES:
            return settings.RATES[best], [settings.RATES[place] for place in sorted(scores)]
        scores |= {place: score(settings.RATES[place]) for place in beyond}
