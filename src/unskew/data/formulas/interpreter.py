"""Working out a checked expression for each row of a frame, with NumPy."""

import re
from datetime import datetime, timedelta
from functools import reduce

import numpy as np

from unskew.data.formulas.functions import ARITHMETIC, COMPARISONS, KINKED, SCALINGS
from unskew.data.formulas.grammar import is_literal, items_of
from unskew.data.formulas.levels import answers_of, place_of_level, variable_of
from unskew.data.formulas.syntax import Call, Column, Node, Number, Text
from unskew.data.formulas.tokens import cannot_use
from unskew.data.formulas.transforms import Constants, transform_of
from unskew.data.names import is_number, value_key
from unskew.data.spellings import name_places
from unskew.data.table import TRUTHS
from unskew.data.variables import Frame, Variable


class Interpreter:
    """Evaluates expressions on one frame. A missing value gives NaN, and nothing warns.

    Attributes:
        conditions: The rows in which each comparison met so far is true, by its text. The two
            sides of a kink, as in maximum(age, 70), count as a comparison.
    """

    def __init__(self, frame: Frame, constants: Constants | None = None) -> None:
        self.frame, self.constants = frame, constants or {}
        self.conditions: dict[str, np.ndarray] = {}

    def numbers(self, node: Node) -> np.ndarray:
        """Evaluate arithmetic. The result may be the frame's own array."""
        match node:
            case Number(_, value):
                return np.array(value)
            case Column():
                return self._column(node)
            case Call(text, "-", (Column() as column, Text() as day)):
                return self._days_since(day, column, text)
            case Call(text, "-", (Text() as day, Column() as column)):
                return -self._days_since(day, column, text)
            case Call(_, function, (argument, *_)) if function in SCALINGS:
                transform = transform_of(node)
                fitted = transform.constants_in(self.constants, self.frame.size)
                return transform.columns(self.numbers(argument), fitted)[:, 0]
        assert isinstance(node, Call), "The grammar allows nothing else."
        values = [self.numbers(argument) for argument in node.arguments]
        if node.function in KINKED:
            left, right = [*(argument.text for argument in node.arguments), "0"][:2]
            for sign in "<>":
                side = COMPARISONS[sign](*[*values, 0][:2])
                self.conditions[f"{left} {sign} {right} (a side of {node.text})"] = side
        with np.errstate(all="ignore"):
            return ARITHMETIC[node.function](*values)

    def truth(self, node: Node) -> np.ndarray:
        """Evaluate a condition as 1 for true, 0 for false and NaN for unknown."""
        truth = self._truth(node)
        self.conditions[node.text] = truth == 1
        return truth

    def category(self, node: Node) -> Variable | None:
        """Return the variable if the expression is just a categorical column."""
        if not isinstance(node, Column):
            return None
        variable = variable_of(node, self.frame)
        return variable if variable.kind == "category" else None

    def _truth(self, node: Node) -> np.ndarray:
        if isinstance(node, Column):
            return self._answers(node)
        assert isinstance(node, Call), "The grammar allows nothing else."
        first = node.arguments[0]
        match node.function:
            case "and" | "chain":
                return reduce(_both, map(self.truth, node.arguments))
            case "or":
                return 1 - reduce(_both, (1 - self.truth(part) for part in node.arguments))
            case "not":
                return 1 - self.truth(first)
            case "missing":
                variable = self.category(first)
                values = self.frame.columns[variable.name] if variable else self.numbers(first)
                return np.isnan(values).astype(np.float64)
            case "in" | "not in":
                return self._among(first, items_of(node.arguments[1]), node)
        return self._compared(node)

    def _compared(self, comparison: Call) -> np.ndarray:
        left, right = comparison.arguments
        if comparison.function in ("==", "!="):
            for side, other in ((left, right), (right, left)):
                if is_literal(other):
                    return self._among(side, (other,), comparison)
        one, another = self.category(left), self.category(right)
        if one and another and comparison.function in ("==", "!="):
            values = self.frame.columns[one.name]
            others = self._by_level(another, name_places(one.levels, another.levels))
        else:
            values = self._side(left, right, comparison.text)
            others = self._side(right, left, comparison.text)
        is_true = COMPARISONS[comparison.function](values, others)
        return np.where(np.isnan(values) | np.isnan(others), np.nan, is_true)

    def _among(self, node: Node, literals: tuple[Node, ...], test: Call) -> np.ndarray:
        if variable := self.category(node):
            values = self.frame.columns[variable.name]
            wanted = [
                place_of_level(x, variable.name, variable.levels, test.text) for x in literals
            ]
            is_found = np.isin(values, wanted)
        else:
            values = self.numbers(node)
            is_found = np.isin(values, [self._side(x, node, test.text) for x in literals])
        return np.where(np.isnan(values), np.nan, is_found == (test.function in ("==", "in")))

    def _side(self, node: Node, other: Node, whole: str) -> np.ndarray:
        """Evaluate one side of a comparison, in the units of the `other`."""
        if isinstance(node, Text):
            is_date = self._is_date(other)
            if not is_date:
                self.numbers(other)  # A category's own message helps more.
            return np.array(_day(node, whole) if is_date else _number(node, other, whole))
        if self._is_date(other) and not self._is_date(node):
            fix = "Compare it with another, or with one in quotes, as in '2020-01-31'."
            raise cannot_use(whole, f"{other.text} is a date. {fix}")
        return self.numbers(node)

    def _is_date(self, node: Node) -> bool:
        match node:
            case Column():
                return variable_of(node, self.frame).kind == "date"
            case Call(_, "+" | "minimum" | "maximum", arguments):
                return any(map(self._is_date, arguments))
            case Call(_, "-", (left, right)):
                return self._is_date(left) and not (self._is_date(right) or isinstance(right, Text))
        return False

    def _days_since(self, day: Text, column: Column, whole: str) -> np.ndarray:
        if not self._is_date(column):
            raise cannot_use(whole, f"{column.text} holds no dates. Write a number without quotes.")
        return self._column(column) - _day(day, whole)

    def _column(self, column: Column) -> np.ndarray:
        variable = variable_of(column, self.frame)
        if variable.kind != "category":
            return self.frame.columns[variable.name]
        keys = [value_key(level) for level in variable.levels]
        if all(map(is_number, keys)):
            return self._by_level(variable, [float(key) for key in keys])
        raise cannot_use(
            column.text,
            "it is a category, so it has no size or order. Name its levels, as in "
            f"{column.text} == {variable.levels[0]!r} or {column.text} in "
            f"{list(variable.levels[:2])}.",
        )

    def _answers(self, column: Column) -> np.ndarray:
        variable = variable_of(column, self.frame)
        if answers := answers_of(variable.levels):
            return self._by_level(variable, answers)
        example = repr(variable.levels[-1]) if variable.levels else 1
        fix = f"Write a comparison, as in {column.text} == {example}."
        raise cannot_use(column.text, f"a column alone is no condition. {fix}")

    def _by_level(self, variable: Variable, values: list[float] | list[int]) -> np.ndarray:
        return np.array([*values, np.nan])[self.frame.codes(variable.name)]


def _both(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Join two truths with 'and': false and unknown is false, and true and unknown is unknown."""
    return np.where((first == 0) | (second == 0), 0.0, first * second)


def _number(text: Text, other: Node, whole: str) -> float:
    """Read a quoted value that is compared with numbers. A column of yes and no holds 1 and 0."""
    key = value_key(text.value)
    if is_number(key):
        return float(key)
    if key in TRUTHS:
        return TRUTHS[key]
    raise cannot_use(whole, f"{other.text} holds numbers. Compare it with a number.")


def _day(text: Text, whole: str) -> float:
    try:
        if re.match(r"\d{4}-\d\d-\d\d", text.value):
            return (datetime.fromisoformat(text.value) - datetime(1970, 1, 1)) / timedelta(days=1)
    except (ValueError, TypeError):  # no such day, or a time zone
        pass
    fix = "Write the year, the month and the day, as in '2020-01-31' or '2020-01-31 14:30'."
    raise cannot_use(whole, f"{text.text} is no date. {fix}")
