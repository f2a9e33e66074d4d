"""Scoring predictions. A score that is undefined is None, never NaN."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor


@dataclass(frozen=True)
class Scores:
    """Balanced accuracy and AUC (one class against the rest) average over the classes present."""

    rows: int
    accuracy: float | None = None
    balanced_accuracy: float | None = None
    auc: float | None = None
    loss: float | None = None


@dataclass(frozen=True)
class Evaluation:
    overall: Scores
    sites: list[Scores]
    logits: Tensor | None = None  # of the split's rows, where they may be gathered


def quick_scores(logits: Tensor, y: np.ndarray) -> Scores:
    """Accuracy and loss alone, for every round."""
    if not len(y):
        return Scores(0)
    truth = torch.from_numpy(y)
    loss = float(torch.nn.functional.cross_entropy(logits, truth))
    right = int(((logits.argmax(1) == truth) & ~logits.isnan().any(1)).sum())
    return Scores(len(y), right / len(y), loss=loss if math.isfinite(loss) else None)


def full_scores(logits: Tensor, y: np.ndarray) -> Scores:
    quick = quick_scores(logits, y)
    if quick.loss is None:
        return quick
    log_p = logits.double().log_softmax(1).numpy()
    present = np.unique(y)
    right = log_p.argmax(1) == y
    balanced = float(np.mean([right[y == label].mean() for label in present]))
    if len(present) < 2:
        auc = None
    elif log_p.shape[1] == 2:
        auc = _auc(log_p[:, 1] - log_p[:, 0], y == 1)
    else:
        auc = float(np.mean([_auc(log_p[:, label], y == label) for label in present]))
    return Scores(quick.rows, quick.accuracy, balanced, auc, quick.loss)


def placements(score: np.ndarray, positive: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For the positive rows, then the others: the share of the other side that each is ranked
    rightly against. The mean of either is the AUC.
    """
    positives, negatives = score[positive], score[~positive]
    return _share_beaten(positives, negatives), 1 - _share_beaten(negatives, positives)


def _auc(score: np.ndarray, positive: np.ndarray) -> float:
    """scikit-learn's takes a millisecond a call, too long for thousands of sites and classes."""
    return float(_share_beaten(score[positive], score[~positive]).mean())


def _share_beaten(scores: np.ndarray, rivals: np.ndarray) -> np.ndarray:
    """Ties count as halves."""
    rivals = np.sort(rivals)
    beaten = rivals.searchsorted(scores, "left") + rivals.searchsorted(scores, "right")
    return beaten / (2 * len(rivals))
