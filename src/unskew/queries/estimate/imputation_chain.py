"""One site's side of chained equations: the sums of its regressions, and the values that it draws."""

import hashlib
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from unskew.core.tree import leaves_of, record
from unskew.data.formulas.formula import parse_formula
from unskew.data.formulas.interpreter import Interpreter
from unskew.data.variables import Frame
from unskew.queries.estimate.imputation_compatible import AnalysisDraw, redraw_compatibly
from unskew.queries.estimate.imputation_counts import LARGE_SITE
from unskew.queries.estimate.imputation_gaps import Fills, Gaps, Values
from unskew.queries.estimate.imputation_plan import NUMBER, Target
from unskew.queries.estimate.imputation_regression import Draw, RegressionSums
from unskew.queries.estimate.imputation_scales import can_be_undefined, columns_used
from unskew.queries.estimate.imputation_weights import safe_weights

MOST_REDRAWS = 50


@record
class Cycle:
    """The parameters with which every missing value is drawn once more.

    Attributes:
        draws: One for each of the plan's `imputed` or, with `analysis`, of its `compatible`.
        analysis: If the values are drawn under the analysis model, its parameters.
    """

    draws: tuple[Draw, ...]
    analysis: AnalysisDraw | None = None


History = tuple[Cycle, ...]


class SiteChains:
    """A site's imputations. Each is a pure function of its number and its history."""

    def __init__(self, gaps: Gaps) -> None:
        self._gaps, self._plan = gaps, gaps.plan
        self._latest: dict[int, tuple[bytes, Fills]] = {}  # a cache, by imputation

    def completed(self, number: int, history: History) -> Frame:
        """Return one imputation's rows with their gaps filled."""
        return self._gaps.frame_with(self._values(number, history))

    def sums(
        self, number: int, history: History, slopes: Sequence[np.ndarray], *, compatible: bool
    ) -> tuple[RegressionSums, ...]:
        """Sum the regressions of the plan's `imputed` or its `compatible`, at their `slopes`."""
        gaps, plan, values, sums = self._gaps, self._plan, self._values(number, history), []
        is_pooled = plan.model.site_effect == "none"
        for target, start in zip(plan.targets(compatible), slopes, strict=True):
            regression, _ = gaps.regression(target, values, weights := self._weights[target])
            is_large = gaps.people_in(target, weights > 0) >= max(LARGE_SITE, plan.min_cell)
            sums.append(
                regression.sums(start, target.log_odds, is_large=is_large, is_pooled=is_pooled)
            )
        return tuple(sums)

    @cached_property
    def _weights(self) -> dict[Target, np.ndarray]:
        """By regression, each unit's weight in the sums that leave the site."""
        gaps, every_row = self._gaps, np.ones(self._gaps.frame.size, bool)
        weights = {t: safe_weights(gaps, t, gaps.is_observed(t)) for t in self._plan.imputed}
        return weights | {t: safe_weights(gaps, t, every_row) for t in self._plan.compatible}

    def _values(self, number: int, history: History) -> Values:
        """Run one imputation's cycles, or those of them that are new since the last call."""
        gaps, digests = self._gaps, [b""]
        for cycle in history:
            numbers = np.concatenate([np.ravel(leaf) for leaf in leaves_of(cycle)])
            digests.append(hashlib.sha256(digests[-1] + numbers.tobytes()).digest())
        digest, fills = self._latest.get(number, (None, ()))
        if digest not in digests:
            digest, fills = b"", self._start(gaps.stream(number, "start"))
        values = gaps.filled(fills)
        for step in range(digests.index(digest), len(history)):
            self._run_cycle(values, history[step], gaps.stream(number, step))
        self._latest[number] = digests[-1], gaps.fills_in(values)
        return values

    def _start(self, rng: np.random.Generator) -> Fills:
        """Fill the gaps with the site's own values, picked at random."""
        gaps, fills = self._gaps, []
        for target in self._plan.imputed:
            units, lacking = gaps.units[target.place], gaps.lacking[target.place]
            donors = gaps.inputs[target.place][~lacking]
            picked = rng.choice(donors if len(donors) else [target.usual], len(units))
            fills.append(gaps.on_scale(target.place, picked[units.of_row[lacking]]))
        return tuple(fills)

    def _run_cycle(self, values: Values, cycle: Cycle, rng: np.random.Generator) -> None:
        """Draw each variable's missing values in turn, given the latest of the others, in place."""
        targets = self._plan.targets(compatible=cycle.analysis is not None)
        for target, draw in zip(targets, cycle.draws, strict=True):
            if not self._gaps.lacking[target.place].any():
                continue
            if cycle.analysis is None:
                self._redraw(values, target, draw, rng)
            else:
                redraw_compatibly(self._gaps, values, target, draw, cycle.analysis, rng)
        self._keep_formula_defined(values, rng)

    def _redraw(self, values: Values, target: Target, draw: Draw, rng: np.random.Generator) -> None:
        gaps = self._gaps
        units, lacking = gaps.units[target.place], gaps.lacking[target.place]
        is_wanted, drawn = lacking[units.first_row], np.zeros(len(units))
        regression, x = gaps.regression(target, values, 1.0 * gaps.is_observed(target))
        spreads = self._spreads(target, draw)[is_wanted]
        drawn[is_wanted] = regression.drawn_values(draw, x[is_wanted], spreads, rng)
        if target.levels:
            drawn = np.array(target.levels)[drawn.astype(np.int64)]
        values[target.place][lacking] = drawn[units.of_row[lacking]]

    def _spreads(self, target: Target, draw: Draw) -> np.ndarray:
        """Return each unit's residual standard deviation, relative to that of the regression.

        Under a Cox model, outliving a cumulative hazard H adds about β²·H to the precision of a
        number whose log hazard ratio is β. The regression's slope on the event is about β·σ².
        """
        gaps, units = self._gaps, self._gaps.units[target.place]
        if self._plan.model.family != "cox" or draw.residual_sd is None:
            return np.ones(len(units))
        event, hazard = gaps.layout.outcome
        slope = draw.slopes[0, target.predictors.index(((event, NUMBER),))]
        hazards = units.means(gaps.inputs[hazard][:, None])[:, 0]
        variances = 1 / (1 + (slope / draw.residual_sd) ** 2 * hazards)
        is_observed = gaps.is_observed(target)
        usual = variances[is_observed] if is_observed.any() else variances
        return np.sqrt(variances / usual.mean())

    def _keep_formula_defined(self, values: Values, rng: np.random.Generator) -> None:
        """Replace, in place, the draws that no scale keeps in bounds, as for log(a - b)."""
        gaps, formula = self._gaps, parse_formula(self._plan.model.formula)
        factors = list(filter(can_be_undefined, (*formula.factors, *formula.offsets)))
        for _ in range(MOST_REDRAWS if factors else 0):
            interpreter = Interpreter(gaps.frame_with(values), self._plan.model.constants)
            is_defined = np.isfinite([interpreter.numbers(factor.value) for factor in factors])
            if (is_sound := is_defined.all(0)).all() or not is_sound.any():
                return
            for factor, defined in zip(factors, is_defined, strict=True):
                for place, lacking in gaps.lacking.items():
                    if gaps.layout.variables[place].name in columns_used(factor.value, gaps.frame):
                        rows = lacking & ~defined
                        values[place][rows] = rng.choice(values[place][is_sound], rows.sum())
