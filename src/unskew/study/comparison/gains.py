"""What one site gains over training alone, from nothing but its own labels and predictions.

Each score is a mean over groups of rows (the classes, or all rows as one group) of a value for each
row: whether it is right or, for AUC, the share of the other class that it outranks (DeLong et al.,
1988). Both models are scored on the same rows, so the interval comes from the rows' differences.
"""

from collections.abc import Sequence
from typing import Literal

import numpy as np
import scipy  # its parts load on first use

from unskew.core.tree import record
from unskew.training.scores import placements

Metric = Literal["accuracy", "balanced_accuracy", "auc"]
Answer = Literal["helps", "hurts", "unclear"]

LEVEL = 0.95
DOMINANT = 0.6  # a class with more of the rows than this makes accuracy flatter
FEWEST_ROWS = 20
# Rows on which the models happen to agree do not prove that they always do. So the squared
# differences start from that of one imagined disagreement, as in Agresti and Min (2005).
IMAGINED: dict[Metric, float] = {"accuracy": 1, "balanced_accuracy": 1, "auc": 0.25}


@record
class Paired:
    """One site's test rows in one split: their labels, and the logits of two models."""

    labels: np.ndarray
    alone: np.ndarray
    other: np.ndarray


@record
class Gain:
    """All that leaves the site. `rows` were tested under each seed."""

    metric: Metric
    alone: float
    score: float
    low: float
    high: float
    rows: int
    caveat: str = ""

    @property
    def gain(self) -> float:
        return self.score - self.alone

    @property
    def verdict(self) -> Answer:
        return "helps" if self.low > 0 else "hurts" if self.high < 0 else "unclear"


def metric_for(counts: np.ndarray) -> Metric:
    """The score that suits rows with these counts by class."""
    if np.count_nonzero(counts) < 2 or counts.max() <= DOMINANT * counts.sum():
        return "accuracy"
    return "auc" if len(counts) == 2 else "balanced_accuracy"


def site_gain(
    seeds: Sequence[Sequence[Paired]], wanted: Metric | None = None, overlap: float = 1
) -> Gain | None:
    """The gain over some seeds, each a list of folds with distinct rows. None without rows.

    `overlap` is the share of one seed's test rows that another seed tests too.
    """
    seeds = [kept for folds in seeds if (kept := [fold for fold in folds if len(fold.labels)])]
    if not seeds:
        return None
    metric, caveat = _metric(seeds, wanted)
    alone, score, errors, freedom = np.array([_estimate(folds, metric) for folds in seeds]).T
    gains = score - alone
    # Only new rows shrink the rows' error. What else differs between seeds is due to training.
    shared, fresh = errors.mean() ** 2 * np.array([overlap, 1 - overlap])
    parts = [(shared + fresh / len(seeds), freedom.mean())]
    if len(seeds) > 1:
        parts.append((max(gains.var(ddof=1) - fresh, 0) / len(seeds), len(seeds) - 1))
    variance, degrees = _summed(parts)
    margin = scipy.special.stdtrit(degrees, (1 + LEVEL) / 2) * variance**0.5
    low, high = max(gains.mean() - margin, -1), min(gains.mean() + margin, 1)
    rows = round(sum(len(fold.labels) for folds in seeds for fold in folds) / len(seeds))
    if rows < FEWEST_ROWS:
        low, high, caveat = min(low, 0), max(high, 0), "too few test rows to tell"
    means = float(alone.mean()), float(score.mean())
    return Gain(metric, *means, float(low), float(high), rows, caveat)


def _metric(seeds: Sequence[Sequence[Paired]], wanted: Metric | None) -> tuple[Metric, str]:
    labels = np.concatenate([fold.labels for folds in seeds for fold in folds])
    counts = np.bincount(labels, minlength=seeds[0][0].alone.shape[1])
    if np.count_nonzero(counts) == 1:
        return "accuracy", "its test rows have one class, so accuracy flatters and AUC is undefined"
    metric = wanted or metric_for(counts)
    if metric == "auc" and not all(any(map(_has_two_classes, folds)) for folds in seeds):
        return "balanced_accuracy", "AUC is undefined where a split's test rows have one class"
    return metric, ""


def _has_two_classes(fold: Paired) -> bool:
    return bool((fold.labels != fold.labels[0]).any())


def _estimate(folds: Sequence[Paired], metric: Metric) -> tuple[float, float, float, float]:
    """Under one seed: both scores, their difference's standard error and its degrees of freedom."""
    if metric == "auc":
        return _estimate_auc([fold for fold in folds if _has_two_classes(fold)])
    labels = np.concatenate([fold.labels for fold in folds])
    right = np.concatenate(
        [np.stack([f.alone.argmax(1), f.other.argmax(1)], 1) == f.labels[:, None] for f in folds]
    ).astype(float)
    groups = [right] if metric == "accuracy" else [right[labels == c] for c in np.unique(labels)]
    alone, other = np.mean([group.mean(0) for group in groups], 0)
    imagined = IMAGINED[metric] / len(groups)
    variance, degrees = _summed([_variance_of_mean(group, imagined) for group in groups])
    return alone, other, variance**0.5 / len(groups), degrees


def _estimate_auc(folds: Sequence[Paired]) -> tuple[float, float, float, float]:
    """Rows are ranked within their fold, since the folds' models need not share a scale."""
    present = np.unique(np.concatenate([fold.labels for fold in folds]))
    estimates = []
    for label in [1] if folds[0].alone.shape[1] == 2 else present:
        ranked = [_placed(fold, label) for fold in folds if label in fold.labels]
        sides = [np.concatenate(side) for side in zip(*ranked, strict=True)]
        variance, degrees = _summed([_variance_of_mean(side, IMAGINED["auc"]) for side in sides])
        estimates.append([*sides[0].mean(0), variance**0.5, degrees])
    # With more than two classes, the mean of their errors bounds the error of their mean.
    return tuple(np.mean(estimates, 0))


def _placed(fold: Paired, label: int) -> list[np.ndarray]:
    def evidence(logits: np.ndarray) -> np.ndarray:
        logits = logits.astype(float)
        two = logits.shape[1] == 2
        return (
            logits[:, 1] - logits[:, 0] if two else scipy.special.log_softmax(logits, 1)[:, label]
        )

    models = [placements(evidence(m), fold.labels == label) for m in (fold.alone, fold.other)]
    return [np.stack(side, 1) for side in zip(*models, strict=True)]


def _variance_of_mean(pairs: np.ndarray, imagined: float) -> tuple[float, float]:
    """Of the difference between the two columns, with its degrees of freedom."""
    rows, differences = len(pairs), pairs[:, 1] - pairs[:, 0]
    squares = np.square(differences - differences.mean()).sum() + imagined
    return squares / rows / max(rows - 1, 1), max(rows - 1, 1)


def _summed(parts: Sequence[tuple[float, float]]) -> tuple[float, float]:
    """A sum of variances, with Welch and Satterthwaite's degrees of freedom."""
    total = sum(variance for variance, _ in parts)
    return total, total**2 / sum(variance**2 / degrees for variance, degrees in parts)
