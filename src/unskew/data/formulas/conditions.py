"""Inclusion criteria, as --where gives them. They are parsed and interpreted, and never run."""

from functools import lru_cache
from itertools import compress

import numpy as np

from unskew.data.formulas.functions import SCALINGS
from unskew.data.formulas.grammar import check_condition
from unskew.data.formulas.interpreter import Interpreter
from unskew.data.formulas.syntax import Call, Node, calls_of, columns_of, parse_expression
from unskew.data.formulas.tokens import cannot_use
from unskew.data.names import header_key, is_number, value_key
from unskew.data.variables import Frame, Variable


def conditions_of(text: str) -> list[str]:
    """Split criteria at each 'and' that joins the whole. No text gives no conditions."""
    return [part.text for part in _joined(_parsed(text))] if text.strip() else []


def columns_in(text: str) -> tuple[str, ...]:
    """List the columns that criteria name, as they are written."""
    return tuple(dict.fromkeys(columns_of(_parsed(text)))) if text.strip() else ()


def holds(condition: str, frame: Frame) -> np.ndarray:
    """Mark the rows in which a condition is true, and not false or unknown for a missing value.

    A frame without rows raises every error that one with rows would.
    """
    return Interpreter(frame).truth(_parsed(condition)) == 1


def levels_left(text: str, variable: Variable) -> tuple[str, ...]:
    """List the levels that criteria do not rule out by their wording, as `stage != 4` does one."""
    if variable.kind == "category":
        values = np.arange(len(variable.levels), dtype=float)
    else:
        keys = map(value_key, variable.levels)
        values = np.array([float(key) if is_number(key) else np.nan for key in keys])
    frame = Frame({variable.name: variable}, {variable.name: values}, len(values))
    is_left = np.ones(len(values), bool)
    for condition in conditions_of(text):
        if set(map(header_key, columns_in(condition))) == {header_key(variable.name)}:
            is_left &= holds(condition, frame) | np.isnan(values)
    return tuple(compress(variable.levels, is_left))


def comparisons_in(condition: str, frame: Frame) -> dict[str, np.ndarray]:
    """Mark the rows in which each part of a condition is true, the whole included, by its text."""
    interpreter = Interpreter(frame)
    interpreter.truth(_parsed(condition))
    return interpreter.conditions


@lru_cache(maxsize=256)
def _parsed(text: str) -> Node:
    condition = parse_expression(text)
    check_condition(condition)
    for call in calls_of(condition, SCALINGS):
        raise cannot_use(call.text, "it belongs in a formula. Compare the column with a number.")
    return condition


def _joined(node: Node) -> list[Node]:
    if isinstance(node, Call) and node.function == "and":
        return [part for argument in node.arguments for part in _joined(argument)]
    return [node]
