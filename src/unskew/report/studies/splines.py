"""What a spline's coefficients mean together: the effect of each value against a middle one."""

from dataclasses import dataclass, replace

import numpy as np

from unskew.analyses.estimate import inference
from unskew.analyses.estimate.results import Estimates, Fitted
from unskew.data.formulas.formula import parse_formula
from unskew.data.formulas.transforms import Spline


@dataclass(frozen=True)
class SplineTerm:
    """A term that is one spline, with its agreed `constants` and its coefficients' `places`."""

    spline: Spline
    constants: dict[str, np.ndarray]
    places: list[int]

    @property
    def landmarks(self) -> np.ndarray:
        """The knots or, without inner ones, the bounds and the value halfway."""
        knots = self.constants["knots"]
        return knots if len(knots) > 2 else np.linspace(knots[0], knots[-1], 3)

    @property
    def reference(self) -> float:
        return float(self.landmarks[(len(self.landmarks) - 1) // 2])

    @property
    def is_dated(self) -> bool:
        return bool(self.constants.get("dated", [False])[0])

    def value_text(self, value: float) -> str:
        if self.is_dated:
            return str(np.datetime64(round(value), "D"))
        return f"{value:z.10g}".replace("-", "−")

    def effects(self, fitted: Fitted, values: np.ndarray) -> np.ndarray:
        """Return a row for each value: its effect against the reference, and the interval's ends."""
        basis = self.spline.columns(np.append(values, self.reference), self.constants)
        weights = (basis[:-1] - basis[-1])[:, -len(self.places) :]  # a design may drop the first
        contrasts = replace(
            fitted,
            beta=weights @ fitted.beta[self.places],
            covariance=weights @ fitted.covariance[np.ix_(self.places, self.places)] @ weights.T,
            freedom=np.full(len(values), fitted.freedom[self.places].min()),
        )
        return np.column_stack([contrasts.beta, inference.intervals(contrasts)])


def spline_terms(estimates: Estimates) -> dict[str, SplineTerm]:
    """Find the splines that are terms by themselves, by name."""
    terms, constants = estimates.design.terms, estimates.model.constants or {}
    return {
        f.name: SplineTerm(f.basis, dict(f.basis.constants_in(constants, 1)), list(terms[f.name]))
        for f in parse_formula(estimates.model.formula).factors
        if isinstance(f.basis, Spline) and terms.get(f.name)
    }
