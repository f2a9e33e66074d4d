"""The queries that check a design: its cross-products, and then whether a few people decide it."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from unskew.core.tree import Tree, record
from unskew.data.formulas.design import Design
from unskew.data.splits.holdout import SiteSplit
from unskew.outcomes.cox import EVENT
from unskew.privacy.cells import Pooled
from unskew.privacy.releases import Release
from unskew.queries.base import Answers, Computed, RowsQuery
from unskew.queries.estimate.leverage import cross_products, dominated_columns
from unskew.queries.estimate.model import Model, model_rows
from unskew.queries.estimate.residuals import LeastSquares, misfits, outcome_products
from unskew.queries.forms import check_sums


@record
class Products:
    """Summed over the sites.

    Attributes:
        terms: XᵀX.
        outcome: Xᵀy, and then yᵀy.
        levels: For each of the `levels_with_effects`: the sites at which somebody there has no
            event, and those at which somebody has one. A site without masks always counts.
    """

    terms: np.ndarray
    outcome: np.ndarray
    levels: np.ndarray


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
    "For a regression: the summed products of each pair of terms, the outcome among them, and "
    "whether anyone in each common level has the event",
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
        has_event = (rows.y[:, EVENT] if self.model.family == "cox" else rows.y) != 0
        levels = levels_with_effects(self.model, rows.design)
        seen = np.zeros((len(levels), 2), np.int64)
        for place, (text, level) in enumerate(levels):
            factor = rows.design.factors[text]
            events = has_event[factor.codes == factor.levels.index(level)]
            seen[place] = not events.all(), events.any()
        products = Products(terms, outcome_products(rows, self.model), seen)

        def alone(min_cell: int) -> Products:
            rows.check_alone(min_cell)
            return replace(products, levels=np.ones_like(seen))

        return {CROSS_PRODUCTS: Pooled(products, alone)}

    def combine(self, answers: Answers) -> Products:
        return answers.total(CROSS_PRODUCTS)

    def check(self, released: Mapping[str, Tree]) -> None:
        design = self.model.outline()
        size, levels = len(design.names), len(levels_with_effects(self.model, design))
        zeros = Products(np.zeros((size, size)), np.zeros(size + 1), np.zeros((levels, 2)))
        check_sums(released, CROSS_PRODUCTS, zeros)


def levels_with_effects(model: Model, design: Design) -> list[tuple[str, str]]:
    """List the factor and the level of each group whose risk the model fits freely."""
    if model.family == "gaussian":
        return []
    main_effects = (text for text in design.factors if (text,) in design.term_factors.values())
    return [(text, level) for text in main_effects for level in design.factors[text].levels]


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
