"""What a curve of losses says about training on."""

from collections.abc import Mapping, Sequence
from statistics import median
from typing import Any

LEAST_PROGRESS = 1e-3  # in loss; every outcome's is of the order of 1
LEAST_SHARE = 0.005
LATE_SHARE = 0.05  # of the whole fall, where a straight line has 0.2


def rounds_since_progress(losses: Sequence[float]) -> int:
    """Progress is a new low, by a margin that is small beside both the loss and its fall so far."""
    lowest, since = losses[0], 0
    for loss in losses[1:]:
        margin = max(LEAST_PROGRESS, LEAST_SHARE * min(lowest, losses[0] - lowest))
        lowest, since = (loss, 0) if loss < lowest - margin else (lowest, since + 1)
    return since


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
    return bool(losses) and all(abs(loss - chance_loss) < 0.02 * chance_loss for loss in losses)


def loss_curve(lines: Sequence[Mapping[str, Any]]) -> list[float]:
    """From `metrics.jsonl`: the validation loss where it was measured, else the training loss."""
    validation, training = (
        [line[key] for line in lines if line.get(key) is not None]
        for key in ("validation_loss", "train_loss")
    )
    return validation if len(validation) >= min(max(len(training), 1), 5) else training
