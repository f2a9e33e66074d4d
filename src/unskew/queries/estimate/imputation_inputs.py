"""What can predict a missing value: the formula's columns, its other terms, and the outcome."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from math import prod

import numpy as np

from unskew.data.formulas.factors import Factor
from unskew.data.formulas.formula import parse_formula
from unskew.data.formulas.functions import COMPARISONS, LOGARITHMS
from unskew.data.formulas.syntax import Call, calls_of, columns_of
from unskew.data.variables import Frame, Variable
from unskew.queries.estimate.imputation_scales import Scale, columns_used, is_linear_in, scale_of
from unskew.queries.estimate.model import Model

Block = tuple[int, ...]  # the places of the inputs that are multiplied
OUTCOME_INPUTS = {"gaussian": 1, "binomial": 1, "cox": 2, "poisson": 2, "quasipoisson": 2}
OUTCOME = "the outcome"
MOST_CELLS = 500  # of one product


@dataclass(frozen=True)
class Input:
    """One value for each row, from which predictors are made.

    Attributes:
        name: What a message calls it.
        levels: Their number, or 0 for a number.
        sources: The places of the variables from which it is worked out, if it is none of them.
    """

    name: str
    levels: int = 0
    sources: tuple[int, ...] = ()

    @property
    def cells(self) -> int:
        """A number's two cells have the rows below its site's largest, and above the smallest."""
        return self.levels or 2


@dataclass(frozen=True)
class Layout:
    """The inputs of a model's imputation, which every site and the coordinator work out alike.

    Attributes:
        model: The analysis.
        variables: Those on the formula's right side. They are also the first inputs.
        scales: For each, that which its functions in the formula suggest.
        inputs: After the variables come the outcome's, the offset's and the `curve_columns`.
        outcome: The places of the outcome's inputs.
        curve_columns: The design's columns that are no straight line in their one variable.
        curved: The terms that are no straight line in a variable, by its place.
        interactions: The variables of each term that has several.
    """

    model: Model
    variables: tuple[Variable, ...]
    scales: tuple[Scale, ...]
    inputs: tuple[Input, ...]
    outcome: tuple[int, ...]
    curve_columns: tuple[int, ...]
    curved: dict[int, list[str]]
    interactions: dict[str, Block]

    @staticmethod
    def of(model: Model) -> "Layout":
        formula, constants = parse_formula(model.formula), model.constants or {}
        frame = Frame.empty(model.selection.variables).with_levels_of(model.merged)
        factors = (*formula.factors, *formula.offsets)
        names = list(dict.fromkeys(name for f in factors for name in columns_used(f.value, frame)))
        variables = tuple(frame.variables[name] for name in names)
        scales = tuple(
            Scale() if v.levels else scale_of(v.name, factors, frame, constants) for v in variables
        )

        def places_in(used: Sequence[Factor]) -> Block:
            return tuple(
                sorted({names.index(n) for f in used for n in columns_used(f.value, frame)})
            )

        inputs = [Input(variable.name, len(variable.levels)) for variable in variables]
        outcome = tuple(range(len(inputs), len(inputs) + OUTCOME_INPUTS[model.family]))
        inputs += [Input(OUTCOME)] * len(outcome)
        if formula.offsets:
            inputs += [Input("the offset", sources=places_in(formula.offsets))] * 2
        design, curve_columns = model.outline(), []
        curved: dict[int, list[str]] = {}
        for factor in formula.factors:
            for place in (places := places_in([factor])):
                if variables[place].levels:
                    continue
                if not is_linear_in(factor, names[place], scales[place], frame, constants):
                    curved.setdefault(place, []).append(factor.name)
                    for column in design.terms.get(factor.name, ()) if len(places) == 1 else ():
                        curve_columns.append(column)
                        inputs.append(Input(design.names[column], sources=places))
        interactions = {}
        for term in formula.terms:
            used = [formula.factors[number] for number in term]
            is_sum = len(used) == 1 and not any(
                variables[place].levels or used[0].name in curved.get(place, ())
                for place in places_in(used)
            )
            if len(places := places_in(used)) > 1 and (not is_sum or _is_product(used[0])):
                interactions[":".join(factor.name for factor in used)] = places
        return Layout(
            model,
            variables,
            scales,
            tuple(inputs),
            outcome,
            (*curve_columns,),
            curved,
            interactions,
        )

    @property
    def blocks(self) -> list[Block]:
        """All the inputs and products of inputs that any variable's regression may use."""
        variables = range(len(self.variables))
        products = (
            block
            for place in variables
            for block in (*self.products_for(place), *self.hazard_products_for(place))
        )
        return list(dict.fromkeys([*((place,) for place in range(len(self.inputs))), *products]))

    def products_for(self, target: int) -> list[Block]:
        """List the products that a variable's regression needs, to agree with the analysis.

        Where a variable's effect on the outcome depends on others, so does the outcome's on it.
        """
        blocks = []
        for places in self.interactions.values():
            others = tuple(place for place in places if place != target)
            if len(others) > 1:
                blocks.append(others)
            if target in places:
                blocks += [(*others, outcome) for outcome in self.outcome]
        return [block for block in dict.fromkeys(blocks) if self.cells_in(block) <= MOST_CELLS]

    def hazard_products_for(self, target: int) -> list[Block]:
        """For Cox, list the cumulative hazard's products with the event and the other variables.

        The hazard that a person has outlived is the site's times that person's own relative risk.
        """
        if self.model.family != "cox":
            return []
        event, hazard = self.outcome
        return [
            (place, hazard) for place in (*range(len(self.variables)), event) if place != target
        ]

    def non_linear_terms(self, target: int, has_levels: bool) -> list[str]:
        """List the terms in which a variable interacts or, without levels, is curved."""
        curved = [] if has_levels else self.curved.get(target, [])
        interacting = [term for term, places in self.interactions.items() if target in places]
        return list(dict.fromkeys([*curved, *interacting]))

    def comparisons_of(self, target: int) -> list[Call]:
        """List the comparisons in the formula that involve a variable."""
        frame, name = Frame.empty(self.model.selection.variables), self.variables[target].name
        factors = parse_formula(self.model.formula).factors
        calls = (
            call for f in factors for call in calls_of(f.value, (*COMPARISONS, "in", "not in"))
        )
        return [call for call in calls if name in columns_used(call, frame)]

    def cells_in(self, block: Block) -> int:
        return prod(self.inputs[place].cells for place in block)

    def values_in(self, frame: Frame) -> list[np.ndarray]:
        """Return each input's values: a level's place, or a number in the data's own units.

        A missing value is NaN.
        """
        design, model = self.model.design(frame), self.model
        values = [
            np.where((codes := frame.codes(v.name)) < 0, np.nan, codes)
            if v.levels
            else frame.columns[v.name]
            for v in self.variables
        ]
        if model.family == "cox":
            time, event = (
                frame.columns[n or ""] for n in (model.selection.time, model.selection.event)
            )
            values += [event, nelson_aalen(time, event)]
        elif len(self.outcome) == 2:
            values += [design.outcome, np.log(design.outcome.clip(0) + 0.5)]
        else:
            values.append(design.outcome)
        if model.has_offset:
            values += [design.offset, _expected_counts(model, design.outcome, design.offset)]
        return values + [design.x[:, column] for column in self.curve_columns]

    def cells_of(self, values: Sequence[np.ndarray], blocks: Sequence[Block]) -> np.ndarray:
        """Mark the rows in each cell of the `blocks`, in turn. A row that lacks a value is in none.

        An input that is constant at the site drops out of its sums, and so has no rows in its cells.
        """
        used = {place for block in blocks for place in block}
        by_input = {place: _cells(values[place], self.inputs[place].levels) for place in used}
        cells = [
            np.logical_and.reduce(parts)
            for block in blocks
            for parts in product(*(by_input[place] for place in block))
        ]
        return np.array(cells, bool).reshape(len(cells), len(values[0]))


def nelson_aalen(time: np.ndarray, event: np.ndarray) -> np.ndarray:
    """Return the cumulative hazard of these rows at each one's own time."""
    _, places, leaving = np.unique(time, return_inverse=True, return_counts=True)
    at_risk = leaving[::-1].cumsum()[::-1]
    return (np.bincount(places, event, len(leaving)) / at_risk).cumsum()[places]


def _is_product(factor: Factor) -> bool:
    """Tell whether a factor multiplies columns, other than under a logarithm."""
    products = calls_of(factor.value, ("*", "/"))
    is_logged = factor.value in calls_of(factor.value, LOGARITHMS)
    return not is_logged and any(all(map(columns_of, call.arguments)) for call in products)


def _expected_counts(model: Model, outcome: np.ndarray, offset: np.ndarray) -> np.ndarray:
    """Share out a site's total count by the offset. Other families get zeros."""
    if "poisson" not in model.family or not (len(offset) and np.isfinite(offset).all()):
        return np.zeros(len(offset))
    exposure = np.exp(offset - offset.max())
    return exposure * outcome.sum() / exposure.sum()


def _cells(values: np.ndarray, levels: int) -> list[np.ndarray]:
    lowest, highest = (
        np.fmin.reduce(values, initial=np.inf),
        np.fmax.reduce(values, initial=-np.inf),
    )
    if levels:
        return [(values == level) & (lowest < highest) for level in range(levels)]
    return [values < highest, values > lowest]
