"""One site's rows under an imputation's plan: their gaps, and the predictors of those."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from unskew.core.streams import Key, stream
from unskew.data.names import is_number, value_key
from unskew.data.variables import Frame, Variable
from unskew.privacy.cells import count_people
from unskew.queries.estimate.imputation_inputs import Layout
from unskew.queries.estimate.imputation_plan import NUMBER, Plan, Target
from unskew.queries.estimate.imputation_regression import Regression

Values = list[np.ndarray]  # each input's, on the scale of the regressions and without gaps
Fills = tuple[np.ndarray, ...]  # each imputed variable's, only in the rows that lack it
DONORS = 5  # the people with the nearest outcomes, of whom one gives a copied value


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

    def __len__(self) -> int:
        return len(self.first_row)

    def means(self, by_row: np.ndarray) -> np.ndarray:
        """Average each column of a table over each unit's rows."""
        if len(self) == len(self.of_row):
            return by_row
        sums = np.zeros((len(self), by_row.shape[1]))
        np.add.at(sums, self.of_row, by_row)
        return sums / np.bincount(self.of_row)[:, None]

    def known(self, by_row: np.ndarray) -> np.ndarray:
        """Return a value that each unit has in some row, or NaN."""
        values, is_known = np.full(len(self), np.nan), ~np.isnan(by_row)
        values[self.of_row[is_known]] = by_row[is_known]
        return values


class Gaps:
    """What all the imputations at one site have in common.

    Attributes:
        plan: What is imputed, and from what.
        layout: That of its model.
        units: By the place of each variable with missing values.
        frame: The rows, with all that is the same in every imputation filled in.
        inputs: The layout's, in those rows.
        lacking: By the place of each imputed variable, the rows that still lack it.
    """

    def __init__(self, site: str, frame: Frame, plan: Plan) -> None:
        self.plan, self.layout = plan, Layout.of(plan.model)
        # With a digest of the rows in its key, the coordinator cannot work out the noise.
        digest = hashlib.sha256()
        for variable in self.layout.variables:
            digest.update((np.nan_to_num(frame.columns[variable.name]) + 0.0).tobytes())
        digest.update((self._outcome(frame)[:, 0].astype(np.float32) + 0.0).tobytes())
        self._key = plan.seed, "imputation", site, digest.hexdigest()
        self.units = {t.place: Units.of(frame, t) for t in (*plan.copied, *plan.imputed)}
        self.frame = self._with_copies(frame)
        self.inputs = self.layout.values_in(self.frame)
        self.lacking = {t.place: np.isnan(self.inputs[t.place]) for t in plan.imputed}
        self._scaled = [self.on_scale(place, values) for place, values in enumerate(self.inputs)]

    def stream(self, *key: Key) -> np.random.Generator:
        return stream(*self._key, *key)

    def on_scale(self, place: int, values: np.ndarray) -> np.ndarray:
        """Bring an input to the scale of the regressions, with 0 for what is not finite there."""
        if place < len(self.plan.scales):
            values = self.plan.scales[place].applied(values)
        return np.where(np.isfinite(values), values, 0)

    def in_own_units(self, place: int, values: np.ndarray) -> np.ndarray:
        """Turn a variable's values on the scale of the regressions into what a frame holds."""
        return _numbers_for(self.layout.variables[place], self.plan.scales[place].undone(values))

    def filled(self, fills: Fills) -> Values:
        values = list(self._scaled)
        for (place, lacking), drawn in zip(self.lacking.items(), fills, strict=True):
            values[place] = values[place].copy()
            values[place][lacking] = drawn
        return values

    def fills_in(self, values: Values) -> Fills:
        return tuple(values[place][lacking] for place, lacking in self.lacking.items())

    def frame_with(self, values: Values) -> Frame:
        """Return the rows with their gaps filled from `values`."""
        columns = dict(self.frame.columns)
        for place, lacking in self.lacking.items():
            name = self.layout.variables[place].name
            columns[name] = columns[name].copy()
            columns[name][lacking] = self.in_own_units(place, values[place][lacking])
        return replace(self.frame, columns=columns)

    def is_observed(self, target: Target) -> np.ndarray:
        """Mark the units with a value that the variable's regression can take."""
        values = self.inputs[target.place][self.units[target.place].first_row]
        if target.levels:
            return np.isin(values, target.levels)
        return np.isfinite(self.plan.scales[target.place].applied(values))

    def people_in(self, target: Target, units: np.ndarray) -> int:
        """Count the people in those of a variable's units that are marked."""
        return count_people(self.frame.people, units[self.units[target.place].of_row])

    def regression(
        self, target: Target, values: Sequence[np.ndarray], weights: np.ndarray
    ) -> tuple[Regression, np.ndarray]:
        """Return the regression on the units with a weight, and the predictors of all the units."""
        x = np.ones((self.frame.size, len(target.predictors)), order="F")
        for column, predictor in zip(x.T, target.predictors, strict=True):
            for place, level in predictor:
                own = values[place]
                column *= own - self._centres[place] if level == NUMBER else own == level
        units, is_used = self.units[target.place], weights > 0
        x = units.means(x)
        first = x[:1].sum(0)  # taken off first, so that rounding leaves nothing of a constant
        x -= first
        means = x.sum(0) / max(len(x), 1)
        x -= means
        y = values[target.place][units.first_row[is_used], None]
        if target.levels:
            y = 1.0 * (y == target.levels[1:])
        return Regression(x[is_used], first + means, y, weights[is_used]), x

    @cached_property
    def _centres(self) -> np.ndarray:
        """What a number loses before it is multiplied. The outcome is relative to the site's level."""
        centres = np.zeros(len(self._scaled))
        for place, variable in enumerate(self.layout.variables):
            if variable.centre is not None:
                centres[place] = self.on_scale(place, np.array(variable.centre))
        if self.frame.size and self.plan.model.site_effect != "none":
            for place in self.layout.outcome:
                centres[place] = self._scaled[place].mean()
        return centres

    def _outcome(self, frame: Frame) -> np.ndarray:
        inputs = self.layout.values_in(frame)
        return np.column_stack([inputs[place] for place in self.layout.outcome])

    def _with_copies(self, frame: Frame) -> Frame:
        """Give a group's known value to all its rows, and copy the values that only a few lack."""
        plan, columns = self.plan, dict(frame.columns)
        for target in (*plan.copied, *plan.imputed):
            variable, units = self.layout.variables[target.place], self.units[target.place]
            known = units.known(columns[variable.name])
            people = count_people(frame.people, np.isnan(known)[units.of_row])
            is_few = not plan.is_masked and people < plan.min_cell
            if people and (target in plan.copied or is_few):
                usual = _numbers_for(variable, np.array([target.usual]))[0]
                rng = self.stream("copy", target.place)
                _copy_into(known, units.means(self._outcome(frame)), usual, rng)
            columns[variable.name] = known[units.of_row]
        return replace(frame, columns=columns)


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


def _numbers_for(variable: Variable, values: np.ndarray) -> np.ndarray:
    """Turn the places of a number's levels into numbers. Other values stay as they are."""
    if variable.kind == "category" or not variable.levels:
        return values
    keys = map(value_key, variable.levels)
    numbers = np.array([float(key) if is_number(key) else np.nan for key in keys])
    unlisted = np.fmax.reduce(numbers, initial=0) + 1  # which falls in the level for other values
    return np.nan_to_num(numbers, nan=unlisted)[values.astype(np.int64)]
