"""Linear hypotheses about coefficients, from the forms in which statsmodels' users write them."""

import ast
import re
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from unskew.core.errors import InputError, listed

LONGEST_TEXT = 20_000
FORMS = (
    "Give a term, a coefficient, a list of them, constraints such as 'a = b, c = 0', or a matrix "
    "with a column for each coefficient."
)


def hypothesis_of(
    given: Any, names: Sequence[str], terms: Mapping[str, Sequence[int]]
) -> tuple[np.ndarray, np.ndarray]:
    """Return R and q of the hypothesis that R times the coefficients equals q.

    Args:
        given: Text, a list of texts, R, or the pair of R and q. Text is parsed, and never run.
        names: The coefficients', in order.
        terms: The places of each term's coefficients. A term by itself means that all are 0.
    """
    is_list = np.iterable(given) and not hasattr(given, "columns")  # a data frame is a matrix
    texts = [given] if isinstance(given, str) else list(given) if is_list else []
    if texts and all(isinstance(text, str) for text in texts):
        rows = np.vstack([_constraints(text, names, terms) for text in texts])
        matrix, values = rows[:, :-1], -rows[:, -1]
    else:
        matrix, values = _from_numbers(given, len(names))
    if not (np.isfinite(matrix).all() and np.isfinite(values).all() and matrix.any(1).all()):
        raise InputError(f"Each constraint needs a coefficient, and finite numbers. {FORMS}")
    lengths = np.linalg.norm(matrix, axis=1, keepdims=True)
    whole = np.column_stack([matrix, values / max(abs(values).max(), 1)]) / lengths
    if np.linalg.matrix_rank(whole) > np.linalg.matrix_rank(matrix / lengths) and values.any():
        raise InputError("These constraints contradict each other. Leave one of them out.")
    return matrix, values


def _from_numbers(given: Any, count: int) -> tuple[np.ndarray, np.ndarray]:
    is_pair = isinstance(given, tuple) and len(given) == 2 and np.iterable(given[0])
    try:
        matrix = np.atleast_2d(np.asarray(given[0] if is_pair else given, float))
        values = np.broadcast_to(np.ravel(given[1] if is_pair else 0).astype(float), len(matrix))
    except (TypeError, ValueError):
        raise InputError(f"That is no hypothesis, or q does not match R. {FORMS}") from None
    if matrix.ndim != 2 or matrix.shape[1] != count or not len(matrix):
        raise InputError(f"The matrix has shape {matrix.shape}, for {count} coefficients. {FORMS}")
    return matrix, values


def _constraints(text: str, names: Sequence[str], terms: Mapping[str, Sequence[int]]) -> np.ndarray:
    """Return a row for each expression that is to be 0: the weights, and last a constant."""
    if len(text) > LONGEST_TEXT:
        raise InputError(f"A hypothesis has at most {LONGEST_TEXT:,} characters. Give a matrix.")
    unit = np.eye(len(names), len(names) + 1)
    known = {name: unit[list(places)] for name, places in terms.items() if len(places)}
    known |= {name: unit[[place]] for place, name in enumerate(names)}
    # Names hold commas, brackets and signs of their own, so each becomes a plain symbol first.
    symbols = {name: f"coefficient_{number}_" for number, name in enumerate(known)}
    longest_first = "|".join(map(re.escape, sorted(known, key=len, reverse=True)))
    plain = re.sub(rf"(?<![\w.])(?:{longest_first})(?![\w.])", lambda m: symbols[m[0]], text)
    meanings = {symbols[name]: rows for name, rows in known.items()}
    rows: list[np.ndarray] = []
    try:
        for constraint in plain.split(","):
            sides = [
                _linear(ast.parse(side.strip(), mode="eval").body, meanings, len(names))
                for side in re.split("==?", constraint)
            ]
            rows += [left - right for left, right in pairwise(sides)] or sides
    except (SyntaxError, ValueError, RecursionError, MemoryError, OverflowError):
        raise InputError(
            f"'{listed([text])}' is no linear hypothesis about this model, whose coefficients are "
            f"{listed(names, 20)}. {FORMS}"
        ) from None
    return np.vstack(rows)


def _linear(node: ast.expr, meanings: Mapping[str, np.ndarray], count: int) -> np.ndarray:
    match node:
        case ast.Name(id=symbol) if symbol in meanings:
            return meanings[symbol]
        case ast.Constant(value=int() | float() as number):
            return np.append(np.zeros(count), float(number))[None]
        case ast.UnaryOp(op=ast.USub() | ast.UAdd() as sign, operand=operand):
            return (-1 if isinstance(sign, ast.USub) else 1) * _linear(operand, meanings, count)
        case ast.BinOp():
            left, right = (_linear(side, meanings, count) for side in (node.left, node.right))
            match node.op:
                case ast.Add():
                    return left + right
                case ast.Sub():
                    return left - right
                case ast.Mult() if not left[:, :-1].any():
                    return left[0, -1] * right
                case ast.Mult() if not right[:, :-1].any():
                    return left * right[0, -1]
                case ast.Div() if not right[:, :-1].any() and right[0, -1]:
                    return left / right[0, -1]
    raise ValueError
