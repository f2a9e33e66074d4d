"""One site's side of chained equations: its regressions, and the values that it draws."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from unskew.core.streams import Key, stream
from unskew.core.tree import leaves_of
from unskew.data.formulas.formula import parse_formula
from unskew.data.formulas.interpreter import Interpreter
from unskew.data.names import is_number, value_key
from unskew.data.variables import Frame, Variable
from unskew.learners.census import SiteRows
from unskew.learners.rare import is_rare
from unskew.privacy.cells import count_people
from unskew.queries.estimate.imputation_counts import LARGE_SITE, people_in
from unskew.queries.estimate.imputation_inputs import Layout
from unskew.queries.estimate.imputation_plan import NUMBER, Plan, Target
from unskew.queries.estimate.imputation_regression import Draw, Regression, RegressionSums
from unskew.queries.estimate.imputation_scales import can_be_undefined, columns_used

History = tuple[tuple[Draw, ...], ...]  # by cycle, and then by imputed variable
Fills = tuple[np.ndarray, ...]  # for each imputed variable, its values in the rows that lack it
DONORS = 5  # the people with the nearest outcomes, of whom one gives a copied value
LARGEST_WEIGHT = 1.5  # uniform weights up to it have equal sums and sums of squares
MOST_REDRAWS = 50


@dataclass(frozen=True)
class Units:
    """What a variable has one value for: the rows, or the groups.

    Attributes:
        of_row: Each row's unit.
        first_row: Each unit's.
    """

    of_row: np.ndarray
    first_row: np.ndarray

    @staticmethod
    def of(frame: Frame, target: Target) -> "Units":
        if not target.by_group or frame.groups is None:
            return Units(np.arange(frame.size), np.arange(frame.size))
        _, first_rows, groups = np.unique(frame.groups, return_index=True, return_inverse=True)
        order = first_rows.argsort()  # a group's own number depends on who else was read with it
        return Units(order.argsort()[groups], first_rows[order])

    def means(self, by_row: np.ndarray) -> np.ndarray:
        if len(self.first_row) == len(self.of_row):
            return by_row
        sums = np.zeros((len(self.first_row), by_row.shape[1]))
        np.add.at(sums, self.of_row, by_row)
        return sums / np.bincount(self.of_row)[:, None]

    def known(self, by_row: np.ndarray) -> np.ndarray:
        """Return a value that each unit has in some row, or NaN."""
        values, is_known = np.full(len(self.first_row), np.nan), ~np.isnan(by_row)
        values[self.of_row[is_known]] = by_row[is_known]
        return values


class SiteChains:
    """A site's rows under a plan. All its methods are pure functions of their arguments."""

    def __init__(self, name: str, frame: Frame, plan: Plan) -> None:
        self._plan, self._layout = plan, Layout.of(plan.model)
        # With a digest of the rows in its key, the coordinator cannot work out the noise.
        columns = (np.nan_to_num(frame.columns[name]) + 0.0 for name in sorted(frame.columns))
        digest = hashlib.sha256(b"".join(column.tobytes() for column in columns)).hexdigest()
        self._key = plan.seed, "imputation", name, digest
        self._units = {t.place: Units.of(frame, t) for t in (*plan.copied, *plan.imputed)}
        self._frame = self._with_copies(frame)
        self._values = self._layout.values_in(self._frame)
        self._scaled = [self._on_scale(place, values) for place, values in enumerate(self._values)]
        self._lacking = {t.place: np.isnan(self._values[t.place]) for t in plan.imputed}
        self._latest: dict[int, tuple[bytes, Fills]] = {}  # a cache, by imputation

    def sums(
        self, number: int, history: History, slopes: Sequence[np.ndarray]
    ) -> tuple[RegressionSums, ...]:
        """Sum each imputed variable's regression in one imputation, at its `slopes`."""
        plan, values, sums = self._plan, self._filled(self._fills(number, history)), []
        is_pooled = plan.model.site_effect == "none"
        for target, start, weights in zip(plan.imputed, slopes, self._weights, strict=True):
            regression, _ = self._regression(target, values, weights)
            is_large = self._people(target, weights > 0) >= max(LARGE_SITE, plan.min_cell)
            sums.append(
                regression.sums(start, target.log_odds, is_large=is_large, is_pooled=is_pooled)
            )
        return tuple(sums)

    def completed(self, number: int, history: History) -> Frame:
        """Return one imputation's rows with their gaps filled, in the data's own units."""
        columns, fills = dict(self._frame.columns), self._fills(number, history)
        for target, drawn in zip(self._plan.imputed, fills, strict=True):
            variable = self._layout.variables[target.place]
            columns[variable.name] = columns[variable.name].copy()
            columns[variable.name][self._lacking[target.place]] = _in_own_units(
                variable, self._plan.scales[target.place].undone(drawn)
            )
        frame = replace(self._frame, columns=columns)
        self._keep_formula_defined(frame, self._stream(number, "defined"))
        return frame

    def _fills(self, number: int, history: History) -> Fills:
        """Run one imputation's cycles, or those of them that are new since the last call."""
        digests = [b""]
        for draws in history:
            numbers = np.concatenate([np.ravel(leaf) for leaf in leaves_of(draws)])
            digests.append(hashlib.sha256(digests[-1] + numbers.tobytes()).digest())
        digest, fills = self._latest.get(number, (None, ()))
        if digest not in digests:
            digest, fills = b"", self._start(number)
        for cycle in range(digests.index(digest), len(history)):
            fills = self._redrawn(fills, history[cycle], number, cycle)
        self._latest[number] = digests[-1], fills
        return fills

    def _start(self, number: int) -> Fills:
        """Fill the gaps of one imputation with the site's own values, picked at random."""
        fills = []
        for target in self._plan.imputed:
            units, lacking = self._units[target.place], self._lacking[target.place]
            donors = self._scaled[target.place][~lacking]
            if not len(donors):
                donors = self._on_scale(target.place, np.array([target.usual]))
            picked = self._stream(number, "start", target.place).choice(
                donors, len(units.first_row)
            )
            fills.append(picked[units.of_row[lacking]])
        return tuple(fills)

    def _redrawn(self, fills: Fills, draws: Sequence[Draw], number: int, cycle: int) -> Fills:
        """Draw each variable's missing values in turn, given the latest values of the others."""
        values = self._filled(fills)
        for target, draw in zip(self._plan.imputed, draws, strict=True):
            units, lacking = self._units[target.place], self._lacking[target.place]
            if not lacking.any():
                continue
            is_wanted = lacking[units.first_row]
            regression, x = self._regression(target, values, 1.0 * self._is_observed(target))
            drawn = np.zeros(len(is_wanted))
            rng = self._stream(number, cycle, target.place)
            spreads = self._spreads(target, draw)[is_wanted]
            drawn[is_wanted] = regression.drawn_values(draw, x[is_wanted], spreads, rng)
            if target.levels:
                drawn = np.array(target.levels)[drawn.astype(np.int64)]
            values[target.place][lacking] = drawn[units.of_row[lacking]]
        return tuple(values[t.place][self._lacking[t.place]] for t in self._plan.imputed)

    def _spreads(self, target: Target, draw: Draw) -> np.ndarray:
        """Return each unit's residual standard deviation, relative to that of the regression.

        Under a Cox model, outliving a cumulative hazard H adds about β²·H to the precision of a
        number whose log hazard ratio is β. The regression's slope on the event is about β·σ².
        """
        units, event = self._units[target.place], ((self._layout.outcome[0], NUMBER),)
        if (
            self._plan.model.family != "cox"
            or not draw.residual_sd
            or event not in target.predictors
        ):
            return np.ones(len(units.first_row))
        strength = (draw.slopes[0, target.predictors.index(event)] / draw.residual_sd) ** 2
        hazard = units.means(self._values[self._layout.outcome[1]][:, None])[:, 0]
        variances, is_observed = 1 / (1 + strength * hazard), self._is_observed(target)
        return np.sqrt(
            variances / (variances[is_observed] if is_observed.any() else variances).mean()
        )

    def _stream(self, *key: Key) -> np.random.Generator:
        return stream(*self._key, *key)

    def _with_copies(self, frame: Frame) -> Frame:
        """Fill what is the same in every imputation: a group's known value, and copied values."""
        plan, columns = self._plan, dict(frame.columns)
        for target in (*plan.copied, *plan.imputed):
            variable, units = self._layout.variables[target.place], self._units[target.place]
            known = units.known(columns[variable.name])
            people = count_people(frame.people, np.isnan(known)[units.of_row])
            is_few = not plan.is_masked and people < plan.min_cell
            if people and (target in plan.copied or is_few):
                outcome = np.column_stack(
                    [self._layout.values_in(frame)[place] for place in self._layout.outcome]
                )
                usual = _in_own_units(variable, np.array([target.usual]))[0]
                _copy_into(known, units.means(outcome), usual, self._stream("copy", target.place))
            columns[variable.name] = known[units.of_row]
        return replace(frame, columns=columns)

    def _on_scale(self, place: int, values: np.ndarray) -> np.ndarray:
        """Bring an input to the scale of the regressions, with 0 for what is not finite there."""
        if place < len(self._plan.scales):
            values = self._plan.scales[place].applied(values)
        return np.where(np.isfinite(values), values, 0)

    def _filled(self, fills: Fills) -> list[np.ndarray]:
        values = list(self._scaled)
        for target, drawn in zip(self._plan.imputed, fills, strict=True):
            values[target.place] = values[target.place].copy()
            values[target.place][self._lacking[target.place]] = drawn
        return values

    @cached_property
    def _centres(self) -> np.ndarray:
        """What a number loses before it is multiplied. The outcome is relative to the site's level."""
        centres = np.zeros(len(self._scaled))
        for place, variable in enumerate(self._layout.variables):
            if variable.centre is not None:
                centres[place] = self._on_scale(place, np.array(variable.centre))
        for place in self._layout.outcome:
            if self._frame.size and self._plan.model.site_effect != "none":
                centres[place] = self._scaled[place].mean()
        return centres

    def _regression(
        self, target: Target, values: Sequence[np.ndarray], weights: np.ndarray
    ) -> tuple[Regression, np.ndarray]:
        """Return the regression on the units with a weight, and the predictors of all the units."""
        x = np.ones((self._frame.size, len(target.predictors)), order="F")
        for column, predictor in zip(x.T, target.predictors, strict=True):
            for place, level in predictor:
                own = values[place]
                column *= own - self._centres[place] if level == NUMBER else own == level
        units, is_used = self._units[target.place], weights > 0
        x = units.means(x)
        means = x.sum(0) / max(len(x), 1)
        x -= means
        x[:, np.ptp(x, 0) == 0 if len(x) else []] = 0  # not what rounding left of a constant
        y = values[target.place][units.first_row[is_used], None]
        if target.levels:
            y = 1.0 * (y == target.levels[1:])
        return Regression(x[is_used], means, y, weights[is_used]), x

    def _is_observed(self, target: Target) -> np.ndarray:
        """Mark the units with a value that the variable's regression can take."""
        values = self._values[target.place][self._units[target.place].first_row]
        if target.levels:
            return np.isin(values, target.levels)
        return np.isfinite(self._plan.scales[target.place].applied(values))

    def _people(self, target: Target, units: np.ndarray) -> int:
        return count_people(self._frame.people, units[self._units[target.place].of_row])

    @cached_property
    def _weights(self) -> list[np.ndarray]:
        """By imputed variable, each unit's weight in the sums that leave the site."""
        return list(map(self._weighted, self._plan.imputed))

    def _weighted(self, target: Target) -> np.ndarray:
        units, is_blurred = self._units[target.place], target.is_blurred
        is_used = self._is_observed(target)
        for place in target.without:
            is_used[units.of_row[self._lacking[place]]] = False
        if not self._plan.is_masked and self._plan.min_cell > 1:
            is_used, is_blurred = self._safe_alone(target, is_used, self._plan.min_cell)
        if not is_blurred:
            return 1.0 * is_used
        return is_used * self._stream("blur", target.place).uniform(0, LARGEST_WEIGHT, len(is_used))

    def _safe_alone(
        self, target: Target, is_used: np.ndarray, min_cell: int
    ) -> tuple[np.ndarray, bool]:
        """Leave out the units in cells of a few people, and tell whether the rest need blurring."""
        of_row, people = self._units[target.place].of_row, self._frame.people
        blocks = [tuple(place for place, _ in predictor) for predictor in target.predictors]
        blocks = list(dict.fromkeys([(target.place,), *blocks]))
        lacking, is_used = np.array([*self._lacking.values()]), is_used.copy()
        while True:
            rows = is_used[of_row]
            cells = self._layout.cells_of([np.where(rows, v, np.nan) for v in self._values], blocks)
            cells = np.concatenate([cells, lacking & rows])
            if not (rare := is_rare(people_in(cells, people), min_cell)).any():
                break
            is_used[of_row[cells[rare].any(0)]] = False
        needed = max(min_cell, SiteRows.PEOPLE_PER_COEFFICIENT * (len(target.predictors) + 1))
        if self._people(target, is_used) < needed:
            return np.zeros(len(is_used), bool), False
        left_out = people_in(self._layout.cells_of(self._values, blocks) & ~rows, people)
        is_few = is_rare(left_out, min_cell).any() or is_rare(
            self._people(target, ~is_used), needed
        )
        return is_used, bool(is_few)

    def _keep_formula_defined(self, frame: Frame, rng: np.random.Generator) -> None:
        """Replace, in place, the draws that no scale keeps in bounds, as for log(a - b)."""
        formula = parse_formula(self._plan.model.formula)
        lacking = {
            self._layout.variables[place].name: rows for place, rows in self._lacking.items()
        }
        interpreter = Interpreter(frame, self._plan.model.constants)
        factors = list(filter(can_be_undefined, (*formula.factors, *formula.offsets)))
        for _ in range(MOST_REDRAWS if factors else 0):
            is_defined = np.isfinite([interpreter.numbers(factor.value) for factor in factors])
            if (is_sound := is_defined.all(0)).all() or not is_sound.any():
                return
            for factor, defined in zip(factors, is_defined, strict=True):
                for name in (n for n in columns_used(factor.value, frame) if n in lacking):
                    values, rows = frame.columns[name], lacking[name] & ~defined
                    values[rows] = rng.choice(values[is_sound], rows.sum())


def _copy_into(
    values: np.ndarray, outcome: np.ndarray, usual: float, rng: np.random.Generator
) -> None:
    """Give each gap the value of someone with a similar outcome, or else the `usual` one."""
    donors, spread = np.flatnonzero(~np.isnan(values)), outcome.std(0)
    outcome = outcome / np.where(spread > 0, spread, 1)
    for gap in np.flatnonzero(np.isnan(values)):
        shuffled = rng.permutation(donors)
        distances = np.abs(outcome[shuffled] - outcome[gap]).sum(1)
        nearest = shuffled[distances.argsort(kind="stable")[:DONORS]]
        values[gap] = values[rng.choice(nearest)] if len(donors) else usual


def _in_own_units(variable: Variable, values: np.ndarray) -> np.ndarray:
    """Turn the places of a number's levels into numbers. Other values stay as they are."""
    if variable.kind == "category" or not variable.levels:
        return values
    keys = map(value_key, variable.levels)
    numbers = np.array([float(key) if is_number(key) else np.nan for key in keys])
    unlisted = np.fmax.reduce(numbers, initial=0) + 1  # which falls in the level for other values
    return np.nan_to_num(numbers, nan=unlisted)[values.astype(np.int64)]
