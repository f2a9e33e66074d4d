"""Which settings a search tries, for how long, and which of them wins.

Every method gets the same budget. A few settings are each trained briefly. The best and its
strongest rival go on for three times as long, and the better of the two until its validation loss
stops falling. If the winner turns out to be unstable, the next one takes over.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

from unskew.runs.files.summary import SearchTrial
from unskew.runs.length.limits import Limits
from unskew.runs.length.plateau import best_round, extrapolated, has_relapsed, lowest_level

TRIALS = 6
TRIALS_AFTER_CLIMB = 2  # at least, however many the learning rate took
WIDEST_CLIMB = 6  # steps up or down, which is a factor of 1,000
DISTINCT_RATES = 2.5  # the least ratio of two learning rates that both deserve the final
FINAL_LENGTH = 3  # times the first comparison's rounds

Change = tuple[str, float]  # one of the method's parameters, and a value other than its default


@dataclass(frozen=True)
class Setting:
    lr: float
    changes: tuple[Change, ...] = ()


@dataclass(frozen=True)
class Choice:
    """`converged` says whether the validation loss had stopped falling."""

    setting: Setting
    rounds: int
    converged: bool


Train = Callable[[Setting, int], SearchTrial]  # up to a round; a later call goes on from there


def choose(
    lr: float, lr_is_open: bool, changes: Sequence[Change], limits: Limits, train: Train
) -> Choice:
    """Search outwards from the learning rate `lr` and the method's default parameters."""
    ladder = _ladder(lr) if lr_is_open else []
    first = _Stage(train, limits.probe, limits.least_gain, Setting(lr))
    _climb(first, ladder)
    untried = list(changes)
    for _ in range(max(TRIALS - len(first.losses), TRIALS_AFTER_CLIMB)):
        if untried:
            name, value = untried.pop(0)
            changed = dict(first.best.changes) | {name: value}
            first.enter(replace(first.best, changes=tuple(changed.items())))
        elif lr_is_open:
            first.enter(replace(first.best, lr=_finer_rate(first)))
    if limits.most == limits.usual:
        return Choice(first.best, limits.usual, False)
    longer = _final_rounds(limits)
    final = _Stage(train, longer, limits.least_gain, first.best)
    if rivals := [setting for setting in first.ranking if _are_distinct(setting, first.best)]:
        final.enter(rivals[0])
    for setting in first.ranking:  # a slower start may overtake one that has levelled off
        if setting not in final.losses and final.would_lead(first.outlook[setting]):
            final.enter(setting)
    _climb(final, ladder, first.losses)
    tried = list(dict.fromkeys([*final.ranking, *first.ranking]))
    lowest_rate = min(setting.lr for setting in tried)
    slower = [Setting(rate) for rate in reversed(ladder) if rate < lowest_rate]
    curves = _finish([*tried, *slower], limits, train)
    if not curves:  # all diverged, which the run is left to show
        return Choice(Setting(min([lr, *ladder])), limits.most, False)
    setting = min(curves, key=lambda setting: min(curves[setting]))
    return Choice(setting, best_round(curves[setting]), limits.stopping.is_met(curves[setting]))


def expected_rounds(limits: Limits) -> int:
    """Estimate the rounds of a search and its run together, for the progress bar."""
    if limits.most == limits.usual:
        return (TRIALS - 1) * limits.probe + limits.usual
    longer = _final_rounds(limits)
    return (TRIALS - 2) * limits.probe + longer + max(limits.usual, longer)


def _final_rounds(limits: Limits) -> int:
    """Return the rounds after which the best setting and its rivals are compared."""
    return min(FINAL_LENGTH * limits.probe, limits.most)


def _finish(
    settings: Sequence[Setting], limits: Limits, train: Train
) -> dict[Setting, list[float]]:
    """Train settings to the end, in turn, until one is stable. Return the finite loss curves."""
    curves = {}
    for setting in settings:
        trial = train(setting, limits.most)
        if not trial.diverged:
            curves[setting] = trial.losses
            if not has_relapsed(trial.losses, limits.stopping.patience):
                break
    return curves


class _Stage:
    """Settings that are compared after the same number of rounds.

    A setting takes the lead only if it beats the leader by `least_gain`, so that the defaults stay
    unless the validation rows give evidence against them.
    """

    def __init__(self, train: Train, rounds: int, least_gain: float, first: Setting) -> None:
        self._train, self._rounds, self._least_gain = train, rounds, least_gain
        self.losses: dict[Setting, float] = {}
        self.outlook: dict[Setting, float] = {}  # the loss, were its latest fall to repeat
        self.best = first
        self.enter(first)

    def enter(self, setting: Setting) -> None:
        trial = self._train(setting, self._rounds)  # after a resume it may have gone further
        losses = trial.losses[: self._rounds]
        failed = trial.diverged and len(losses) < self._rounds
        self.losses[setting] = math.inf if failed else lowest_level(losses)
        self.outlook[setting] = math.inf if failed else extrapolated(losses)
        if self.would_lead(self.losses[setting]):
            self.best = setting

    def would_lead(self, loss: float) -> bool:
        return loss < self.losses[self.best] - self._least_gain

    @property
    def ranking(self) -> list[Setting]:
        """The leader, and then the others from the lowest loss."""
        return sorted(self.losses, key=lambda setting: (setting != self.best, self.losses[setting]))


def _ladder(start: float) -> list[float]:
    """Learning rates about threefold apart, on both sides of `start`."""
    steps = range(-WIDEST_CLIMB, WIDEST_CLIMB + 1)
    return [float(f"{start * 10 ** (step // 2) * (3 if step % 2 else 1):.3g}") for step in steps]


def _climb(stage: _Stage, ladder: Sequence[float], tried: Iterable[Setting] = ()) -> None:
    """Try rates further out on the ladder, until the best is neither the highest nor the lowest."""
    while True:
        best, rates = stage.best, [setting.lr for setting in (*tried, *stage.losses)]
        all_diverged = math.isinf(stage.losses[best])
        beyond = []
        if best.lr == max(rates) and not all_diverged:
            beyond = [rate for rate in ladder if rate > max(rates)]
        elif best.lr == min(rates) or all_diverged:
            beyond = [rate for rate in reversed(ladder) if rate < min(rates)]
        if not beyond:
            return
        stage.enter(replace(best, lr=beyond[0]))


def _are_distinct(one: Setting, other: Setting) -> bool:
    ratio = max(one.lr, other.lr) / min(one.lr, other.lr)
    return one.changes != other.changes or ratio >= DISTINCT_RATES


def _finer_rate(stage: _Stage) -> float:
    """Halve, on a logarithmic scale, the wider gap between the best rate and its neighbours."""
    rates = sorted({setting.lr for setting in stage.losses})
    place, best = rates.index(stage.best.lr), stage.best.lr
    neighbours = rates[max(place - 1, 0) : place + 2]
    farther = max(neighbours, key=lambda rate: abs(math.log(rate / best)))
    return float(f"{math.sqrt(best * farther):.2g}")
