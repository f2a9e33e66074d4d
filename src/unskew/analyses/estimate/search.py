"""The search for a regression's maximum likelihood across the sites, in few exchanges."""

from dataclasses import dataclass, replace

import numpy as np

from unskew.analyses.consortium import Consortium
from unskew.analyses.estimate.failures import collinear, no_convergence, separated, too_large
from unskew.learners.glm.bending import bent_step
from unskew.learners.glm.clusters import Information
from unskew.learners.glm.collinear import dependent_terms
from unskew.learners.glm.newton import ROUNDING, Iterate, Newton
from unskew.learners.glm.sums import GlmSums
from unskew.queries.estimate.model import Model
from unskew.queries.estimate.newton import Derivatives, FirstGuess, Totals

MOST_EXCHANGES = 60
STEPS_BY_FILES = 3  # which with the check and the first guess make five exchanges
TOLERANCE_BY_FILES = 0.01  # from then on, since each further exchange would take days
SLACK = 1e-7  # a fall in the log likelihood that may be rounding error
LAST_STEP = 1e5  # a step whose decrement is within this many tolerances may well be the last
LEAST_DISPERSION = 1e-6
FADING = 1.5  # a fall in the curvature along the step, since the last, that shows a runaway
FIRST_LEAP = 1e-2  # the decrement from which a runaway is put to the test
LEAP = 100  # in steps, after which the rows that they fit ever better have no curvature left
LEAST_PIVOT = 1e-11  # as a share of a term's curvature
FADED = 1e-36  # likewise, as a share of its curvature before a leap


@dataclass(frozen=True)
class Maximum:
    """The estimates, and the sites' `totals` one small step before them.

    `loss` is at the estimates. `residual_freedom` is the rows less the coefficients and intercepts.
    """

    beta: np.ndarray
    loss: float
    totals: Totals
    residual_freedom: int


def maximise(
    consortium: Consortium, model: Model, start: np.ndarray | None, tolerance: float
) -> Maximum:
    """Take Newton steps until one is within `tolerance` standard errors, or raise InputError.

    From its third step on, a study by files without groups is content with `TOLERANCE_BY_FILES`.
    """
    return _Search(consortium, model, tolerance).run(start)


class _Search:
    """One search. It knows the latest iterate, to tell what else an exchange should ask for."""

    def __init__(self, consortium: Consortium, model: Model, tolerance: float) -> None:
        self._consortium, self._model, self._tolerance = consortium, model, tolerance
        self._size = len(model.outline().names)
        self._newton = Newton(self._sums_at, np.zeros((self._size, self._size)), SLACK)
        self._answers: dict[bytes, Totals] = {}
        self._exchanges = 0
        self._here: Iterate | None = None
        self._scales = np.ones(self._size)  # what makes the terms' steps comparable

    def run(self, start: np.ndarray | None) -> Maximum:
        here = self._here = self._first_iterate(start)
        before, leap_from = None, FIRST_LEAP
        if self._model.family == "gaussian":  # whose loss is quadratic, so one step is exact
            return self._maximum(self._newton.at(here.beta - _step(here)))
        while True:
            step = _step(here)
            # Separated rows lose weight at every step, though the likelihood hardly rises.
            fades = before and step @ before.sums.hessian @ step > FADING * here.decrement
            if not fades and self._is_finished(here, has_stepped=before is not None):
                return self._maximum(here)
            there = None
            if fades and here.decrement <= leap_from:
                there, leap_from = self._leap(here), here.decrement / LEAP
            bent = replace(here, step=bent_step(before, here)) if before else here
            there = there or self._newton.after(bent)
            if there is None or there.step is None:
                raise no_convergence(self._model, step * self._scales)
            before, here, self._here = here, there, there

    def _first_iterate(self, start: np.ndarray | None) -> Iterate:
        """Begin at `start` or at the sites' own fits. Where that fails, do so without slopes."""
        if start is None and self._model.family != "gaussian":
            guess = self._consortium.ask(FirstGuess(self._model))
            sums = GlmSums(0.0, guess.target, guess.hessian, guess.overflows)
            start = _step(self._checked(self._newton.at(np.zeros(self._size), sums)))
        start = np.zeros(self._size) if start is None else np.asarray(start, np.float64)
        here = self._newton.at(start)
        if start.any() and (here.sums.overflows or self._dependent(here.sums.hessian)):
            here = self._newton.at(start * (np.arange(self._size) < self._model.has_intercept))
        return self._checked(here)

    def _checked(self, first: Iterate) -> Iterate:
        if first.sums.overflows:
            raise too_large()
        if dependent := self._dependent(first.sums.hessian):
            raise collinear(self._model, *dependent)
        self._scales = np.sqrt(first.sums.hessian.diagonal())
        return first

    def _leap(self, here: Iterate) -> Iterate | None:
        """Go far along the step, to tell separation from a huge value, which looks the same.

        If the other rows still determine every coefficient there, nothing is separated. None means
        that the leap went past the maximum.
        """
        far = self._newton.at(here.beta - LEAP * _step(here))
        if not self._newton.is_no_worse(far, here):
            return None
        if dependent := self._dependent(far.sums.hessian, FADED * here.sums.hessian.diagonal()):
            failure = no_convergence if self._only_seems_constant(far, *dependent) else separated
            raise failure(self._model, _step(here) * self._scales)
        return far if _step(here) @ here.sums.hessian @ _step(far) > 0 else None

    def _only_seems_constant(self, far: Iterate, term: int, sources: list[int]) -> bool:
        """Tell whether a huge value has pulled a term's centre so far that the rest look alike.

        Their gradient then still shows that they differ.
        """
        if not (self._model.has_intercept and sources == [0]):
            return False
        gradient, hessian = far.sums.gradient, far.sums.hessian
        own = gradient[term] - gradient[0] * hessian[0, term] / hessian[0, 0]
        return abs(own) > ROUNDING * np.sqrt(hessian[term, term] * self._totals(far).sums.rows)

    @staticmethod
    def _dependent(
        hessian: np.ndarray, floors: np.ndarray | float = 0.0
    ) -> tuple[int, list[int]] | None:
        return next(dependent_terms(hessian, floors + LEAST_PIVOT * hessian.diagonal()), None)

    def _sums_at(self, beta: np.ndarray) -> GlmSums:
        """Make one exchange. If it may be the last, it also brings the final statistics."""
        here, family, leverage = self._here, self._model.family, None
        self._exchanges += 1
        if here and self._exchanges > MOST_EXCHANGES:
            raise no_convergence(self._model, _step(here) * self._scales)
        squared_step = self._squared_step(here) if here else 1.0
        may_be_last = (
            family == "gaussian" or squared_step <= LAST_STEP * self._tolerance or self._is_pressed
        )
        if here and may_be_last and (sums := self._totals(here).sums).groups:
            information = sums.row_information if family == "cox" else here.sums.hessian
            leverage = Information(here.beta, information)
        query = Derivatives(self._model, beta, may_be_last and family == "cox", leverage)
        totals = self._answers[beta.tobytes()] = self._consortium.ask(query)
        return totals.sums.derivatives

    @property
    def _is_pressed(self) -> bool:
        """Whether to stop early. Clustered errors cannot: their leverage is a step older still."""
        has_groups = any(totals.sums.groups for totals in self._answers.values())
        return self._consortium.by_files and self._exchanges >= STEPS_BY_FILES and not has_groups

    def _totals(self, iterate: Iterate) -> Totals:
        return self._answers[iterate.beta.tobytes()]

    def _squared_step(self, iterate: Iterate) -> float:
        """Return the squared length of the step from `iterate`, in standard errors."""
        if self._model.family != "quasipoisson":
            return iterate.decrement
        sums = self._totals(iterate).sums
        return iterate.decrement / np.clip(sums.pearson / sums.rows, LEAST_DISPERSION, 1)

    def _is_finished(self, iterate: Iterate, has_stepped: bool) -> bool:
        totals, tolerance = self._totals(iterate), self._tolerance
        if has_stepped and self._is_pressed:  # it takes a step to see a runaway
            tolerance = max(tolerance, TOLERANCE_BY_FILES)
        return (
            self._squared_step(iterate) <= tolerance**2
            and (totals.schoenfeld is not None or self._model.family != "cox")
            and (totals.clusters is not None or not totals.sums.groups)
        )

    def _maximum(self, last: Iterate) -> Maximum:
        totals = self._totals(last)
        intercepts = totals.sums.sites * (self._model.site_effect == "fixed")
        freedom = totals.sums.rows - self._size - intercepts
        return Maximum(
            last.beta - _step(last), last.objective - last.decrement / 2, totals, freedom
        )


def _step(iterate: Iterate) -> np.ndarray:
    assert iterate.step is not None, "the search keeps no iterate whose Hessian is singular"
    return iterate.step
