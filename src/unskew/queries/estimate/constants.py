"""The queries behind a formula's knots and centres.

Each is about the arguments of those functions that leave a constant to the data, such as `age` in
bs(age, df=4). Missing and undefined values are left out.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from unskew.core.errors import Refusal
from unskew.core.moments import ColumnStats
from unskew.core.tree import Tree, record
from unskew.data.formulas.formula import parse_formula
from unskew.data.formulas.interpreter import Interpreter
from unskew.data.formulas.transforms import Polynomial, Spline, Transform
from unskew.data.splits.holdout import SiteSplit
from unskew.data.variables import Frame
from unskew.learners.rare import is_rare, usual_value
from unskew.privacy.cells import Moments, Pooled, count_people
from unskew.privacy.releases import Release
from unskew.queries.base import Answers, Computed, RowsQuery
from unskew.queries.describe.histograms import (
    COARSE_CELLS,
    FineGrid,
    blurred,
    coarse_histogram,
    fine_histogram,
)
from unskew.queries.estimate.model import Model, model_frame
from unskew.queries.selection import MASKS_NEEDED


@record
class ArgumentCounts:
    """How many people are behind the arguments.

    Attributes:
        rows: All those of the model.
        people: Likewise.
        behind: By function, each up to the threshold: the people who have a value, those whose
            value is not 0, not 1 and not their site's usual one, and those on each side of a kink.
    """

    rows: int
    people: int
    behind: dict[str, np.ndarray]


ARGUMENT_COUNTS = Release(
    "people behind centres",
    "Whether enough people have, and differ in, each column that a formula centres or gives a spline",
    Pooled,
    ArgumentCounts,
    summed=True,
)
ARGUMENT_MOMENTS = Release(
    "centres",
    "The count, mean and sum of squares of each column in a formula's center(), scale() or poly()",
    Pooled,
    ColumnStats,
    summed=True,
)
POWER_SUMS = Release(
    "power sums",
    "Sums of the powers of each column in a formula's poly(), up to twice its degree",
    Pooled,
    dict[str, np.ndarray],
    summed=True,
)
KNOT_HISTOGRAMS = Release(
    "histograms for knots",
    "Counts of the rounded values of each column in a formula's splines, to place their knots",
    Pooled,
    dict[str, np.ndarray],
    summed=True,
)


def open_transforms(model: Model) -> dict[str, Transform]:
    """Return the formula's functions that leave a constant to the data, by their text."""
    return {t.text: t for t in parse_formula(model.formula).transforms if not t.is_written_out}


@record
class CountArguments(RowsQuery[ArgumentCounts]):
    """Count up to `enough` of the people behind each argument, before any of its values leave."""

    model: Model
    enough: int

    releases = (ARGUMENT_COUNTS,)

    def compute(self, site: SiteSplit) -> Computed:
        frame, arguments = model_frame(site, self.model), _arguments(site, self.model)
        counts = ArgumentCounts(
            frame.size,
            count_people(frame.people, np.ones(frame.size, bool)),
            {text: argument.headcounts(self.enough) for text, argument in arguments.items()},
        )

        def alone(min_cell: int) -> ArgumentCounts:
            if is_rare(counts.people, min_cell):
                raise Refusal(f"The analysis would use fewer than {min_cell} of its people.")
            for argument in arguments.values():
                argument.alone(min_cell)
            cap = max(min_cell, 1)
            behind = {text: argument.headcounts(cap) for text, argument in arguments.items()}
            return ArgumentCounts(counts.rows, counts.people, behind)

        return {ARGUMENT_COUNTS: Pooled(counts, alone)}

    def combine(self, answers: Answers) -> ArgumentCounts:
        return answers.total(ARGUMENT_COUNTS)

    def check(self, released: Mapping[str, Tree]) -> None:
        if (counts := released.get(ARGUMENT_COUNTS.name)) is None:
            return
        frame = Frame.empty(self.model.selection.variables)
        shapes = {
            text: _Argument.of(transform, frame).headcounts(1).shape
            for text, transform in open_transforms(self.model).items()
        }
        _check_shapes(counts.behind, shapes)
        if not 0 <= counts.people <= counts.rows:
            raise ValueError("more people than rows")


@record
class MeasureArguments(RowsQuery[tuple[ColumnStats | None, dict[str, np.ndarray]]]):
    """Sum the moments for scalings and polynomials, and a coarse histogram for each spline.

    `origins` has, for each spline, what is subtracted from its values.
    """

    model: Model
    origins: dict[str, float]

    releases = (ARGUMENT_MOMENTS, KNOT_HISTOGRAMS)

    def compute(self, site: SiteSplit) -> Computed:
        arguments = _arguments(site, self.model)
        splines = _of_kind(arguments, self.origins, Spline)
        others = {text: a for text, a in arguments.items() if not isinstance(a.transform, Spline)}
        computed: Computed = {}
        if others:
            computed[ARGUMENT_MOMENTS] = _pooled(
                others, lambda values: Moments.of(list(values.values()), None).stats
            )
        if splines:
            computed[KNOT_HISTOGRAMS] = _pooled(
                splines,
                lambda values: {t: coarse_histogram(v, self.origins[t]) for t, v in values.items()},
            )
        return computed

    def combine(self, answers: Answers) -> tuple[ColumnStats | None, dict[str, np.ndarray]]:
        return answers.total(ARGUMENT_MOMENTS), _totals(answers, KNOT_HISTOGRAMS)

    def check(self, released: Mapping[str, Tree]) -> None:
        shapes = dict.fromkeys(self.origins, (COARSE_CELLS,))
        _check_shapes(released.get(KNOT_HISTOGRAMS.name), shapes)
        if (moments := released.get(ARGUMENT_MOMENTS.name)) is not None:
            shape = (len(open_transforms(self.model)) - len(self.origins),)
            _check_shapes(vars(moments), dict.fromkeys(vars(moments), shape))


@record
class RefineArguments(RowsQuery[tuple[dict[str, np.ndarray], dict[str, np.ndarray]]]):
    """Sum the powers for each polynomial, from the 0th on, and a fine histogram for each spline.

    Attributes:
        model: Whose formula has them.
        standards: For each polynomial, the mean and the deviation that standardise its values.
        grids: For each spline, that of its histogram.
    """

    model: Model
    standards: dict[str, tuple[float, float]]
    grids: dict[str, FineGrid]

    releases = (POWER_SUMS, KNOT_HISTOGRAMS)

    def compute(self, site: SiteSplit) -> Computed:
        arguments = _arguments(site, self.model)
        computed: Computed = {}
        if polynomials := _of_kind(arguments, self.standards, Polynomial):
            computed[POWER_SUMS] = _pooled(
                polynomials, lambda values: {t: self._power_sums(t, v) for t, v in values.items()}
            )
        if splines := _of_kind(arguments, self.grids, Spline):
            computed[KNOT_HISTOGRAMS] = _pooled(
                splines,
                lambda values: {t: fine_histogram(v, self.grids[t]) for t, v in values.items()},
            )
        return computed

    def combine(self, answers: Answers) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
        return _totals(answers, POWER_SUMS), _totals(answers, KNOT_HISTOGRAMS)

    def check(self, released: Mapping[str, Tree]) -> None:
        powers = {text: (self._powers(text),) for text in self.standards}
        _check_shapes(released.get(POWER_SUMS.name), powers)
        sizes = {text: (grid.size,) for text, grid in self.grids.items()}
        _check_shapes(released.get(KNOT_HISTOGRAMS.name), sizes)

    def _powers(self, text: str) -> int:
        polynomial = open_transforms(self.model)[text]
        assert isinstance(polynomial, Polynomial)
        return 2 * polynomial.degree + 1

    def _power_sums(self, text: str, values: np.ndarray) -> np.ndarray:
        mean, deviation = self.standards[text]
        standard = (values[~np.isnan(values)] - mean) / deviation
        return np.vander(standard, self._powers(text), increasing=True).sum(0)


@dataclass(frozen=True)
class _Argument:
    """A function's argument in one site's rows, with the rows on each side of its kinks."""

    transform: Transform
    values: np.ndarray
    sides: list[np.ndarray]
    people: np.ndarray | None

    @staticmethod
    def of(transform: Transform, frame: Frame) -> "_Argument":
        interpreter = Interpreter(frame)
        values = interpreter.numbers(transform.argument)
        values = np.where(np.isfinite(values), values, np.nan)
        return _Argument(transform, values, list(interpreter.conditions.values()), frame.people)

    def headcounts(self, enough: int) -> np.ndarray:
        known = ~np.isnan(self.values)
        marks = [known, known & (self.values != 0), known & (self.values != 1), *self.sides]
        owners = None if self.people is None else self.people[known]
        _, unusual = usual_value(self.values[known], owners, max(enough, 1))
        return np.minimum([*(count_people(self.people, rows) for rows in marks), unusual], enough)

    def alone(self, min_cell: int) -> np.ndarray:
        """Return the values whose sums may leave this site without masks, or refuse."""
        transform, values, known = self.transform, self.values, ~np.isnan(self.values)
        # As many power sums as people would give all their values.
        fewest = min_cell + 2 * transform.degree if isinstance(transform, Polynomial) else min_cell
        is_small = min_cell > 1 and is_rare(count_people(self.people, known), fewest)
        if is_small or is_rare(self.headcounts(min_cell), min_cell).any():
            raise Refusal(
                f"There {transform.text} rests on so few people that its unmasked sums would show "
                f"their values. Change the formula, or {MASKS_NEEDED}"
            )
        if is_rare(count_people(self.people, ~known), min_cell) and known.any():
            values = np.where(known, values, np.nanmedian(values))  # lest a total count the few
        return blurred(values, self.people, min_cell) if isinstance(transform, Spline) else values


def _arguments(site: SiteSplit, model: Model) -> dict[str, _Argument]:
    frame = model_frame(site, model)
    return {text: _Argument.of(t, frame) for text, t in open_transforms(model).items()}


def _of_kind(
    arguments: Mapping[str, _Argument], wanted: Mapping[str, Any], kind: type[Transform]
) -> dict[str, _Argument]:
    if not all(t in arguments and isinstance(arguments[t].transform, kind) for t in wanted):
        raise Refusal("It was asked about a function that the formula does not have.")
    return {text: arguments[text] for text in wanted}


def _pooled(
    arguments: Mapping[str, _Argument], sums: Callable[[dict[str, np.ndarray]], Tree]
) -> Pooled:
    return Pooled(
        sums({text: argument.values for text, argument in arguments.items()}),
        lambda min_cell: sums({text: a.alone(min_cell) for text, a in arguments.items()}),
    )


def _totals(answers: Answers, release: Release) -> dict[str, np.ndarray]:
    return answers.total(release) or {}


def _check_shapes(
    arrays: Mapping[str, np.ndarray] | None, shapes: Mapping[str, tuple[int, ...]]
) -> None:
    if arrays is None:
        return
    if {name: values.shape for name, values in arrays.items()} != shapes:
        raise ValueError("sums of the wrong shape")
    if not all(np.isfinite(values).all() for values in arrays.values()):
        raise ValueError("sums that are not finite")
