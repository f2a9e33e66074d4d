import math
from collections.abc import Sequence

import numpy as np
from pydantic import PositiveFloat

from unskew.core.errors import InputError
from unskew.federation.method import Method
from unskew.federation.server import Federation
from unskew.methods.personalised import mixtures
from unskew.methods.personalised.mixtures import mixing_round
from unskew.skew import divergence, features
from unskew.skew.divergence import feature_distances, js_distances, label_counts
from unskew.skew.features import feature_histograms

HALVINGS = 100


class PFedJS(Method):
    """Each site mixes in the models of sites whose labels are distributed like its own."""

    paper = "Li et al., 2024, arXiv:2410.07286"
    personal = True
    sum_only = False
    task_modules = (mixtures, divergence, features)
    sends = (
        "its model, which goes into other sites' mixtures, and once either counts of its labels or "
        "each feature's mean, variance and histogram"
    )

    lam: PositiveFloat | None = None
    """The weight of having few rows against that of distance. Default: 10/√(all rows)."""
    use_feature: bool = False
    """Compare histograms of the features, not the labels."""

    def check(self, fed: Federation) -> None:
        if not (fed.classes or self.use_feature):
            raise InputError(
                f"pfedjs compares classes, and the outcome is {fed.outcome.kind}. Add --param "
                "pfedjs.use_feature=true, or choose another method."
            )

    def start(self, fed: Federation) -> np.ndarray:
        if self.use_feature:
            distances = feature_distances(feature_histograms(fed))
        else:
            distances = js_distances(label_counts(fed))
        return js_weights(distances, fed.sizes, self.lam or 10 / math.sqrt(sum(fed.sizes)))

    def exchanges(self, rounds: int, sites: int, by_files: bool) -> int:
        return 2 * rounds

    def round(self, matrix: np.ndarray, fed: Federation) -> np.ndarray:
        mixing_round(matrix, fed)
        return matrix

    def collaboration(self, matrix: np.ndarray) -> np.ndarray:
        return matrix


def js_weights(distances: np.ndarray, sizes: Sequence[int], lam: float) -> np.ndarray:
    """Row i minimises λ·√(Σⱼ wⱼ²/sⱼ) + Σⱼ wⱼ·Dᵢⱼ over the simplex, for shares s of the rows.

    The answer is wⱼ ∝ sⱼ·max(ζ − Dᵢⱼ, 0), at the level ζ where Σⱼ sⱼ·max(ζ − Dᵢⱼ, 0)² = λ².
    """
    shares = np.array(sizes) / sum(sizes)
    low, high = np.zeros((len(shares), 1)), distances.max(1, keepdims=True) + lam
    for _ in range(HALVINGS):
        level = (low + high) / 2
        above = np.sqrt((level - distances).clip(0) ** 2 @ shares[:, None]) > lam
        low, high = np.where(above, low, level), np.where(above, level, high)
    weights = shares * (high - distances).clip(0)
    return weights / weights.sum(1, keepdims=True)
