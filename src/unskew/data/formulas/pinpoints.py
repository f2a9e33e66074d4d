"""The parts of inclusion criteria that could point at single people.

`sex == 'M' or age == 97` keeps many, and differs from `sex == 'M'` by the women aged 97. So each
comparison in it is counted by itself. A plain bound such as `age >= 18` is not, since it often
leaves out only a few.
"""

import numpy as np

from unskew.data.formulas.conditions import comparisons_in, conditions_of
from unskew.data.formulas.syntax import Call, parse_expression, parts_of
from unskew.data.variables import Frame

_BOUNDS = {"<", "<=", ">", ">=", "and", "chain"}


def pinpoints(where: str, frame: Frame) -> dict[str, np.ndarray]:
    """Mark the rows in which each such part is true, by its text."""
    conditions = (text for text in conditions_of(where) if not _is_plain_bound(text))
    return {part: met for text in conditions for part, met in comparisons_in(text, frame).items()}


def _is_plain_bound(condition: str) -> bool:
    parts = parts_of(parse_expression(condition))
    return all(part.function in _BOUNDS for part in parts if isinstance(part, Call))
