"""Finding the column and the level that a formula or a condition names."""

from collections.abc import Sequence

from unskew.core.errors import listed
from unskew.data.formulas.syntax import Column, Node, Number, Text
from unskew.data.formulas.tokens import cannot_use
from unskew.data.names import header_key, no_column, number_text, value_key
from unskew.data.spellings import name_places
from unskew.data.table import TRUTHS
from unskew.data.variables import OTHER, Frame, Variable

_ANSWERS = TRUTHS | {"1": 1.0, "0": 0.0}


def variable_of(column: Column, frame: Frame) -> Variable:
    """Find a column by its exact name, or else in spite of case, spaces and underscores."""
    if column.name in frame.variables:
        return frame.variables[column.name]
    key = header_key(column.name)
    same = [variable for name, variable in frame.variables.items() if header_key(name) == key]
    if len(same) > 1:
        names = " or ".join(f"'{variable.name}'" for variable in same)
        raise cannot_use(column.text, f"it may mean {names}. Write the name exactly.")
    if not same:
        fix = "Correct the name, or put it in quotes if it is a level."
        raise no_column(column.name, list(frame.variables), "The data", fix)
    return same[0]


def place_of_level(literal: Node, name: str, levels: Sequence[str], whole: str) -> int:
    """Find a level of the column `name`. Yes, true and 1 are one, as are no, false and 0."""
    spellings = []
    if isinstance(literal, Text):
        spellings = [literal.value]
    elif isinstance(literal, Number):
        spellings = [literal.text, number_text(literal.value)]
    places = [place for place in name_places(levels, spellings) if place >= 0]
    if spellings and (answers := answers_of(levels)):
        wanted = _ANSWERS.get(value_key(spellings[-1]))
        places += [place for place, answer in enumerate(answers) if answer == wanted]
    if not places:
        fix = f"Choose from these, in quotes: {listed(levels, 20)}."
        if OTHER in levels:
            fix += (
                f" Values too rare for a site to name are all '{OTHER}'. To tell them apart, list "
                "the column's categories in a --schema file."
            )
        raise cannot_use(whole, f"'{name}' has no level {literal.text}. {fix}")
    return places[0]


def answers_of(levels: Sequence[str]) -> list[float] | None:
    """Return 1 or 0 for each level if the levels are just a yes and a no."""
    answers = [_ANSWERS.get(value_key(level), -1.0) for level in levels]
    return answers if sorted(answers) == [0, 1] else None


def place_of_event(levels: Sequence[str]) -> int:
    """Say which of an outcome's two levels is the event: the yes, or else the second."""
    first, second = (value_key(level) for level in levels)
    return 0 if TRUTHS.get(first) == 1 or _ANSWERS.get(second) == 0 else 1
