"""A regression model as the sites are told it, and a site's rows under that model."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Literal

import numpy as np

from unskew.core.codec import encode
from unskew.core.tree import Tree, record
from unskew.data.formulas.design import Design, design_of
from unskew.data.formulas.formula import parse_formula
from unskew.data.splits.holdout import SiteSplit
from unskew.data.variables import Frame, Variable
from unskew.outcomes.cox import EVENT
from unskew.privacy.cells import Pooled
from unskew.queries.estimate.unmasked import check_unmasked
from unskew.queries.selection import Selection, selected

Family = Literal["gaussian", "binomial", "poisson", "quasipoisson", "cox"]
SiteEffect = Literal["fixed", "random", "none"]


@record
class Model:
    """All that a site needs to build its rows of the design matrix.

    Attributes:
        selection: The columns and the rows.
        formula: As the user wrote it. Each site parses it anew.
        family: The outcome's distribution, or Cox's partial likelihood.
        site_effect: For Cox, `fixed` means stratified.
        merged: Those of the variables that have lost a rare level.
        constants: The knots and centres of the formula's functions, by the function's text.
        centres: What is subtracted from each column, to keep the sums well conditioned.
        imputation: How each site fills its missing values, or None for complete cases.
    """

    selection: Selection
    formula: str
    family: Family
    site_effect: SiteEffect
    merged: tuple[Variable, ...] = ()
    constants: Mapping[str, Any] | None = None
    centres: np.ndarray | None = None
    imputation: Any = None

    @property
    def has_offset(self) -> bool:
        return bool(parse_formula(self.formula).offsets)

    @property
    def has_intercept(self) -> bool:
        """Whether the first coefficient is an intercept that the sites share."""
        return parse_formula(self.formula).has_intercept and not self.is_within_sites

    @property
    def is_within_sites(self) -> bool:
        """Whether each site has its own intercept or baseline hazard, which never leaves it."""
        return self.family == "cox" or self.site_effect == "fixed"

    def outline(self) -> Design:
        """Return the design without rows, which names the coefficients and the terms."""
        return self.design(Frame.empty(self.selection.variables).with_levels_of(self.merged))

    def design(self, frame: Frame) -> Design:
        formula, constants = parse_formula(self.formula), self.constants or {}
        return design_of(formula, frame, constants, keep_intercept=not self.is_within_sites)


@dataclass(frozen=True)
class ModelRows:
    """One site's rows under a model. There may be none.

    Attributes:
        x: A column for each coefficient, less the model's `centres`.
        y: The outcome or, for Cox, two columns: the time, and 1 for an event.
        offset: What is added to each row's linear predictor.
        groups: A number for each row's cluster, or None without `--group`.
        people: A number for each row's person, or None where each row is one.
        design: The design before it was centred.
    """

    x: np.ndarray
    y: np.ndarray
    offset: np.ndarray
    groups: np.ndarray | None
    people: np.ndarray | None
    design: Design

    def centred(self, centres: np.ndarray | None) -> "ModelRows":
        return self if centres is None else replace(self, x=self.design.x - centres)

    def sums(self, value: Tree) -> Pooled:
        """Wrap sums over these rows for the gate. Unmasked, the site checks its own small cells."""
        return Pooled(value, partial(self._alone, value))

    def check_alone(self, min_cell: int) -> None:
        """Refuse to send sums over these rows without masks, if they could show a few people."""
        if min_cell not in self._checked:
            outcome = self.y if self.y.ndim == 1 else self.y[:, EVENT]
            check_unmasked(self.design, outcome, self.people, min_cell)
            self._checked.add(min_cell)

    def _alone(self, value: Tree, min_cell: int) -> Tree:
        self.check_alone(min_cell)
        return value

    @cached_property
    def _checked(self) -> set[int]:
        return set()


def model_frame(site: SiteSplit, model: Model) -> Frame:
    """Return the site's selected rows, with rare levels merged and any missing values imputed."""
    frame = selected(site, model.selection).with_levels_of(model.merged)
    return frame if model.imputation is None else model.imputation.completed(site, frame)


def model_rows(site: SiteSplit, model: Model) -> ModelRows:
    """Return the site's rows under `model`. They are built once for all of a fit's queries."""
    # The census comes before the family and the centres are settled, which leave the design alone.
    key = encode(
        replace(model, centres=None, family="cox" if model.family == "cox" else "gaussian")
    )
    rows = site.remembered(
        "design", key, lambda: rows_of(model_frame(site, model), replace(model, centres=None))
    )
    return site.remembered("model rows", encode(model), lambda: rows.centred(model.centres))


def rows_of(frame: Frame, model: Model) -> ModelRows:
    """Build a model's rows from a frame that is ready for it."""
    design, selection = model.design(frame), model.selection
    y = design.outcome
    if model.family == "cox":
        y = np.column_stack([frame.columns[n or ""] for n in (selection.time, selection.event)])
    rows = ModelRows(design.x, y, design.offset, frame.groups, frame.people, design)
    return rows.centred(model.centres)
