"""The queries on a design's columns alone: their cross-products, and then the people's leverage."""

from collections.abc import Mapping

import numpy as np

from unskew.core.tree import Tree, record
from unskew.data.splits.holdout import SiteSplit
from unskew.privacy.cells import Pooled
from unskew.privacy.releases import Release
from unskew.queries.base import Answers, Computed, RowsQuery
from unskew.queries.estimate.leverage import cross_products, dominated_columns
from unskew.queries.estimate.model import Model, model_rows

CROSS_PRODUCTS = Release(
    "cross-products",
    "For a regression: the summed products of each pair of terms",
    Pooled,
    np.ndarray,
    summed=True,
)
LEVERAGE = Release(
    "leverage",
    "For a regression: whether one person would decide a coefficient",
    Pooled,
    np.ndarray,
    summed=True,
)


@record
class CrossProducts(RowsQuery[np.ndarray]):
    """Sum XᵀX, within sites if each has its own intercept."""

    model: Model

    releases = (CROSS_PRODUCTS,)

    def compute(self, site: SiteSplit) -> Computed:
        rows = model_rows(site, self.model)
        return {CROSS_PRODUCTS: rows.sums(cross_products(rows.x, self.model.is_within_sites))}

    def combine(self, answers: Answers) -> np.ndarray:
        return answers.total(CROSS_PRODUCTS)

    def check(self, released: Mapping[str, Tree]) -> None:
        _check_shape(released.get(CROSS_PRODUCTS.name), (len(self.model.outline().names),) * 2)


@record
class Leverage(RowsQuery[np.ndarray]):
    """Count, by coefficient, the sites at which one person decides it. WWᵀ inverts the total XᵀX.

    The last count is of the sites with an offset outside `offsets`, which are its two bounds.
    """

    model: Model
    whitening: np.ndarray
    offsets: tuple[float, float] | None = None

    releases = (LEVERAGE,)

    def compute(self, site: SiteSplit) -> Computed:
        rows = model_rows(site, self.model)
        marked = dominated_columns(rows.x, rows.people, self.whitening, self.model.is_within_sites)
        low, high = self.offsets or (-np.inf, np.inf)
        is_outside = ((rows.offset < low) | (rows.offset > high)).any()
        return {LEVERAGE: rows.sums(np.append(marked, is_outside).astype(np.int64))}

    def combine(self, answers: Answers) -> np.ndarray:
        return answers.total(LEVERAGE)

    def check(self, released: Mapping[str, Tree]) -> None:
        _check_shape(released.get(LEVERAGE.name), (len(self.model.outline().names) + 1,))


def _check_shape(sums: np.ndarray | None, shape: tuple[int, ...]) -> None:
    if sums is not None and sums.shape != shape:
        raise ValueError("sums of the wrong shape")
