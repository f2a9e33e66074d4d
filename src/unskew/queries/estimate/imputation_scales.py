"""The scale on which a number is imputed, and whether the formula is linear on that scale."""

from collections.abc import Iterator, Sequence

import numpy as np

from unskew.core.tree import record
from unskew.data.formulas.factors import Factor
from unskew.data.formulas.functions import KINKED, LOGARITHMS
from unskew.data.formulas.grammar import is_condition
from unskew.data.formulas.interpreter import Interpreter
from unskew.data.formulas.levels import variable_of
from unskew.data.formulas.syntax import Call, Column, Node, Number, calls_of, parts_of
from unskew.data.formulas.transforms import Constants
from unskew.data.variables import Frame

LARGEST_EXPONENT = 100
STEPS = np.array([1.0, 2.0, 3.0])  # at which an expression is tried


@record
class Scale:
    """`function(factor · x + shift)`, where `function` is "log", "sqrt", or "" for x itself.

    With `is_rounded`, x is a whole number that the formula compares with a limit.
    """

    function: str = ""
    factor: float = 1.0
    shift: float = 0.0
    is_rounded: bool = False

    @np.errstate(all="ignore")
    def applied(self, values: np.ndarray) -> np.ndarray:
        if not self.function:
            return values
        return (np.log if self.function == "log" else np.sqrt)(self.factor * values + self.shift)

    def undone(self, values: np.ndarray) -> np.ndarray:
        if self.function == "sqrt":
            values = values**2
        elif self.function == "log":
            values = np.exp(values.clip(-LARGEST_EXPONENT, LARGEST_EXPONENT))
        values = (values - self.shift) / self.factor
        return values.round() if self.is_rounded else values


def columns_used(node: Node, frame: Frame) -> tuple[str, ...]:
    """List the variables in an expression, by their agreed names."""
    columns = (part for part in parts_of(node) if isinstance(part, Column))
    return tuple(dict.fromkeys(variable_of(column, frame).name for column in columns))


def scale_of(name: str, factors: Sequence[Factor], frame: Frame, constants: Constants) -> Scale:
    """Choose a scale on which every value keeps the formula's logarithms, roots and ratios finite."""
    scales = []
    for function, argument, shift in (part for f in factors for part in _must_be_positive(f.value)):
        if name not in (used := columns_used(argument, frame)):
            continue
        values = _tried(argument, name, STEPS, frame, constants) + shift
        if len(used) == 1 and _is_straight(values) and not calls_of(argument, KINKED):
            slope = float(values[1] - values[0])
            scales.append(Scale(function, slope, float(values[0]) - slope))
        elif not shift and not calls_of(argument, ("+", "-", *KINKED)):
            scales.append(Scale(function))
    # The highest lower bound serves all the functions.
    return max(scales, key=lambda s: (-s.shift / s.factor, s.function == "log"), default=Scale())


def is_linear_in(
    factor: Factor, name: str, scale: Scale, frame: Frame, constants: Constants
) -> bool:
    """Tell whether a factor is a straight line in a number's `scale`."""
    if factor.basis or is_condition(factor.value) or calls_of(factor.value, KINKED):
        return False
    return _is_straight(_tried(factor.value, name, scale.undone(STEPS), frame, constants))


def can_be_undefined(factor: Factor) -> bool:
    """Tell whether some finite values of its columns would make a factor infinite or undefined."""
    return not is_condition(factor.value) and any(_must_be_positive(factor.value))


def _must_be_positive(node: Node) -> Iterator[tuple[str, Node, int]]:
    """Give a suitable scale, the argument, and what the function adds to that, for each such call."""
    for part in parts_of(node):
        match part:
            case Call(_, function, (argument,)) if function in LOGARITHMS:
                yield "log", argument, int(function == "log1p")
            case Call(_, "sqrt", (argument,)):
                yield "sqrt", argument, 0
            case Call(_, "/", (_, divisor)) if not isinstance(divisor, Number):
                yield "log", divisor, 0
            case Call(_, "**", (base, Number(_, power))) if power < 0 or power % 1:
                yield "log" if power < 0 else "sqrt", base, 0


def _tried(
    node: Node, name: str, values: np.ndarray, frame: Frame, constants: Constants
) -> np.ndarray:
    """Evaluate an expression for some `values` of one column, with 1 in the others."""
    columns = dict.fromkeys(frame.columns, np.ones(len(values))) | {name: values}
    return Interpreter(Frame(frame.variables, columns, len(values)), constants).numbers(node)


def _is_straight(values: np.ndarray) -> bool:
    if not np.isfinite(values).all():
        return False
    first, second = np.diff(values)
    return bool(abs(second - first) < 1e-6 * abs(first))
