"""What a curve of losses says about training on."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean, median
from typing import Any

import numpy as np

LEAST_PROGRESS = 1e-3  # in loss; every outcome's is of the order of 1
LEAST_SHARE = 0.005
LATE_SHARE = 0.05  # of the whole fall, where a straight line has 0.2
NEAR_CHANCE = 0.02  # as a share of the loss of guessing
LONGEST_WAIT = 5  # times the patience
MEMORY = 3  # times the patience: the rounds over which the noise is measured
CLEAR_RISE = 3  # times the noise
RELAPSE = 0.5  # as a share of the lowest loss
SMOOTHING = 3  # rounds


@dataclass(frozen=True)
class StoppingRule:
    """Early stopping that does not take noise, a warm-up or a slow start for a plateau."""

    patience: int  # rounds without progress
    warm_up: int = 0  # first rounds, which do not count towards the patience
    chance_loss: float = 0  # of guessing

    def is_met(self, losses: Sequence[float]) -> bool:
        """Whether more rounds are unlikely to lower the loss.

        A smooth, level curve needs `patience` rounds without progress. One that has risen far
        beyond its noise needs half as many as its fall took, if that is more. One that is noisy,
        or still at chance, gets the longest wait.
        """
        if not losses:
            return False
        best = best_round(losses)
        waited = len(losses) - max(best, self.warm_up)
        if waited >= LONGEST_WAIT * self.patience:
            return True
        if waited < self.patience or _at_chance(losses, self.chance_loss):
            return False
        noise, lowest = _highest_bump(losses[-MEMORY * self.patience :]), min(losses)
        rise = min(losses[-SMOOTHING:]) - lowest
        is_level = max(noise, rise) <= _margin(losses[0], lowest)
        is_long = 2 * waited >= best and len(losses) >= 2 * self.patience  # so that noise has shown
        return is_level or (rise > CLEAR_RISE * noise and is_long)


def best_round(losses: Sequence[float]) -> int:
    """The last round, counted from 1, that lowered the loss by a margin worth having."""
    best = 0
    for place, loss in enumerate(losses):
        if loss < losses[best] - _margin(losses[0], losses[best]):
            best = place
    return best + 1


def lowest_level(losses: Sequence[float]) -> float:
    """The lowest mean loss over a few rounds in a row, which one lucky round cannot decide."""
    width = min(SMOOTHING, max(len(losses) // SMOOTHING, 1))
    return min(fmean(losses[end - width : end]) for end in range(width, len(losses) + 1))


def extrapolated(losses: Sequence[float]) -> float:
    """The last loss, less its fall in the last third of the rounds. Noise is taken off that fall."""
    late = losses[-(len(losses) // 3 + 1) :]
    return late[-1] - max(late[0] - late[-1] - _highest_bump(losses), 0)


def has_relapsed(losses: Sequence[float], rounds: int) -> bool:
    """Whether the loss has stayed far above its lowest for the last `rounds`."""
    return min(losses[-rounds:]) - min(losses) > max(RELAPSE * abs(min(losses)), LEAST_PROGRESS)


def _margin(first: float, lowest: float) -> float:
    """The least fall that counts as progress: small beside both the loss and its fall so far."""
    return max(LEAST_PROGRESS, LEAST_SHARE * min(lowest, first - lowest))


def _highest_bump(losses: Sequence[float]) -> float:
    """The most by which the loss rose and then fell again. It is 0 for a U-shaped curve."""
    curve = np.array(losses)
    before, after = np.minimum.accumulate(curve), np.minimum.accumulate(curve[::-1])[::-1]
    return float((curve - np.maximum(before, after)).max())


def _at_chance(losses: Sequence[float], chance_loss: float) -> bool:
    return all(abs(loss - chance_loss) < NEAR_CHANCE * chance_loss for loss in losses)


def is_falling(losses: Sequence[float]) -> bool:
    """Whether the last fifth of the curve took a real share of its fall. One point cannot deny it."""
    if len(losses) < 2:
        return True
    late = max(len(losses) // 5, 1)
    fall = median(losses[-2 * late : -late]) - median(losses[-late:])
    return fall > max(LEAST_PROGRESS, LATE_SHARE * (losses[0] - min(losses)))


def is_unstarted(lines: Sequence[Mapping[str, Any]], chance_loss: float) -> bool:
    """Whether the training loss never left that of guessing. A slow start looks like a plateau."""
    losses = [line["train_loss"] for line in lines if line["train_loss"] is not None]
    return bool(losses) and _at_chance(losses, chance_loss)


def loss_curve(lines: Sequence[Mapping[str, Any]]) -> list[float]:
    """From `metrics.jsonl`: the validation loss where it was measured, else the training loss."""
    validation, training = (
        [line[key] for line in lines if line.get(key) is not None]
        for key in ("validation_loss", "train_loss")
    )
    return validation if len(validation) >= min(max(len(training), 1), 5) else training
