"""The queries that check a design: its cross-products, and then whether a few people decide it."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from unskew.core.tree import Tree, record
from unskew.data.splits.holdout import SiteSplit
from unskew.privacy.cells import Pooled
from unskew.privacy.releases import Release
from unskew.queries.base import Answers, Computed, RowsQuery
from unskew.queries.estimate.leverage import cross_products, dominated_columns
from unskew.queries.estimate.model import Model, model_rows
from unskew.queries.estimate.residuals import LeastSquares, misfits, outcome_products


@record
class Products:
    """XᵀX of the `terms`, and for the `outcome` Xᵀy and then yᵀy."""

    terms: np.ndarray
    outcome: np.ndarray


@record
class Influence:
    """Summed over the sites.

    Attributes:
        terms: By coefficient, the sites at which one person decides it.
        offsets: The sites with an offset out of bounds.
        outcomes: The sites at which one person has nearly all of the residuals.
        misfits: For an outcome of 0 and 1, the people in whom it does not follow from the terms.
    """

    terms: np.ndarray
    offsets: int
    outcomes: int
    misfits: int


CROSS_PRODUCTS = Release(
    "cross-products",
    "For a regression: the summed products of each pair of terms, the outcome among them",
    Pooled,
    Products,
    summed=True,
)
LEVERAGE = Release(
    "leverage",
    "For a regression: whether one person would decide a coefficient",
    Pooled,
    Influence,
    summed=True,
)


@record
class CrossProducts(RowsQuery[Products]):
    """Sum the products, within sites if each has its own intercept."""

    model: Model

    releases = (CROSS_PRODUCTS,)

    def compute(self, site: SiteSplit) -> Computed:
        rows = model_rows(site, self.model)
        terms = cross_products(rows.x, self.model.is_within_sites)
        return {CROSS_PRODUCTS: rows.sums(Products(terms, outcome_products(rows, self.model)))}

    def combine(self, answers: Answers) -> Products:
        return answers.total(CROSS_PRODUCTS)

    def check(self, released: Mapping[str, Tree]) -> None:
        sums, size = released.get(CROSS_PRODUCTS.name), len(self.model.outline().names)
        if sums and (sums.terms.shape, sums.outcome.shape) != ((size, size), (size + 1,)):
            raise ValueError("sums of the wrong shape")


@record
class Leverage(RowsQuery[Influence]):
    """Look for people who would decide the fit nearly alone.

    Attributes:
        model: The regression.
        whitening: W, for which WWᵀ inverts the total XᵀX.
        offsets: The lowest and the highest that a row may have, if there are bounds.
        fit: That of least squares, unless it is exact.
        enough: Up to how many misfits are counted.
    """

    model: Model
    whitening: np.ndarray
    offsets: tuple[float, float] | None
    fit: LeastSquares | None
    enough: int

    releases = (LEVERAGE,)

    def compute(self, site: SiteSplit) -> Computed:
        rows = model_rows(site, self.model)
        marked = dominated_columns(rows.x, rows.people, self.whitening, self.model.is_within_sites)
        low, high = self.offsets or (-np.inf, np.inf)
        is_alone, people = (
            misfits(rows, self.model, self.fit, self.whitening) if self.fit else (False, 0)
        )
        influence = Influence(
            terms=marked.astype(np.int64),
            offsets=int(((rows.offset < low) | (rows.offset > high)).any()),
            outcomes=int(is_alone),
            misfits=min(people, self.enough),
        )

        def alone(min_cell: int) -> Influence:
            rows.check_alone(min_cell)
            return replace(influence, misfits=0)

        return {LEVERAGE: Pooled(influence, alone)}

    def combine(self, answers: Answers) -> Influence:
        return answers.total(LEVERAGE)

    def check(self, released: Mapping[str, Tree]) -> None:
        counts = released.get(LEVERAGE.name)
        if counts and counts.terms.shape != (len(self.model.outline().names),):
            raise ValueError("counts of the wrong shape")
