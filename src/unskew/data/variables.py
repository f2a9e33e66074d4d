"""A table's columns as `describe` and `estimate` see them: numbers and categories, unscaled."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from unskew.core.errors import InputError, listed, quoted
from unskew.core.tree import record
from unskew.data.lookup import places_among
from unskew.data.names import is_number, missing_option, value_key
from unskew.data.table import TRUTHS, Column, Table

OTHER = "(other)"  # the level of the values that too few people share for them to be named


@record
class Variable:
    """A column on whose meaning all the sites agree.

    Attributes:
        name: The column's.
        kind: A date is a number of days since 1970.
        levels: A category's values, the reference first. A number has them too if it is used as a
            category, as in `C(stage)` or `--by stage`.
        other: The level that takes every value which is not listed. Without one, such a value is
            an error.
        centre: A public or rounded value near a number's middle, if one is known.
        spread: Likewise, its standard deviation or half of its range.
    """

    name: str
    kind: Literal["number", "date", "category"]
    levels: tuple[str, ...] = ()
    other: str | None = None
    centre: float | None = None
    spread: float | None = None


@dataclass(frozen=True)
class Frame:
    """One site's rows. Every column holds doubles, with NaN where a value is missing.

    Attributes:
        variables: By name.
        columns: By name. A category's column has each row's place among its levels.
        size: The number of rows.
        groups: A number for each row's `--group`, or None without one.
        people: A number for each row's person, or None where each row is one person.
    """

    variables: Mapping[str, Variable]
    columns: Mapping[str, np.ndarray]
    size: int
    groups: np.ndarray | None = None
    people: np.ndarray | None = None

    @staticmethod
    def empty(variables: Sequence[Variable]) -> "Frame":
        """Make a frame without rows, on which the coordinator can try a formula."""
        return Frame({v.name: v for v in variables}, {v.name: np.empty(0) for v in variables}, 0)

    def __getitem__(self, kept: np.ndarray) -> "Frame":
        """Keep the rows that are marked."""
        if kept.all():
            return self
        return replace(
            self,
            columns={name: values[kept] for name, values in self.columns.items()},
            size=int(kept.sum()),
            groups=None if self.groups is None else self.groups[kept],
            people=None if self.people is None else self.people[kept],
        )

    def codes(self, name: str) -> np.ndarray:
        """Return each row's place among a column's levels, or −1 where it is missing."""
        variable, values = self.variables[name], self.columns[name]
        if variable.kind == "category":
            return np.nan_to_num(values, nan=-1).astype(np.int64)
        codes = np.where(np.isnan(values), -1, _place_of_other(variable))
        for place, level in enumerate(variable.levels):
            if is_number(key := value_key(level)):
                codes[values == float(key)] = place
        if (codes == len(variable.levels)).any():
            raise _unlisted(variable, f"{values[codes == len(variable.levels)][0]:g}", "a row")
        return codes

    def with_levels_of(self, variables: Sequence[Variable]) -> "Frame":
        """Take over variables with fewer levels. The rows of a lost level go to its `other`."""
        columns = dict(self.columns)
        for new in variables:
            old = self.variables[new.name]
            if old.kind == "category" and new.levels != old.levels:
                places = [
                    new.levels.index(level) if level in new.levels else _place_of_other(new)
                    for level in old.levels
                ]
                columns[new.name] = np.array([*places, np.nan])[self.codes(new.name)]
        renewed = {**self.variables, **{variable.name: variable for variable in variables}}
        return replace(self, variables=renewed, columns=columns)


def values_of(variable: Variable, column: Column, table: Table) -> np.ndarray:
    """Read a `column` of a `table` as a frame holds it."""
    if variable.kind == "category":
        return _places(variable, column, table)
    column = column.with_codes().as_numbers()
    if (words := np.flatnonzero(column.is_text)).size:
        name, word = variable.name, next(iter(column[words[:1]].text_counts()))
        fix = (
            f"Correct it, or give {missing_option(name, word)} if it stands for a missing value. "
            f"If the values are names, give --categorical {quoted(name)}."
        )
        if is_number(word.replace(",", ".")):
            fix = "Write the column with one decimal mark, and name it with --decimal."
        place = table.place_of(words[0])
        raise InputError(f"Column '{name}' holds {variable.kind}s, but {place} has '{word}'. {fix}")
    if column.dated != (variable.kind == "date") and not column.is_blank.all():
        found = "dates" if column.dated else "plain numbers"
        raise InputError(
            f"Column '{variable.name}' should hold {variable.kind}s, but {table.sources[0]} has "
            f"{found} there. Write it alike at every site and in the codebook."
        )
    return column.numbers.astype(np.float64, copy=False)


def level_places(levels: Sequence[str], column: Column) -> np.ndarray:
    """Return each row's place among the `levels`: their count for another value, −1 for a blank."""
    places = places_among(column, levels)
    truths = [TRUTHS.get(value_key(level)) for level in levels if level != OTHER]
    if truths in ([0, 1], [1, 0]):  # Y, yes, true and 1 are then one level
        numbers = column.as_numbers().numbers
        places = np.select([numbers == truth for truth in truths], [0, 1], places)
    return places


def _places(variable: Variable, column: Column, table: Table) -> np.ndarray:
    places = level_places(variable.levels, column)
    is_unlisted = places == len(variable.levels)
    if variable.other is None and is_unlisted.any():
        row = int(is_unlisted.argmax())
        value = next(iter(column[row : row + 1].as_names()[0]))
        raise _unlisted(variable, value, table.place_of(row))
    return np.where(places < 0, np.nan, np.where(is_unlisted, _place_of_other(variable), places))


def _place_of_other(variable: Variable) -> int:
    return len(variable.levels) if variable.other is None else variable.levels.index(variable.other)


def _unlisted(variable: Variable, value: str, place: str) -> InputError:
    return InputError(
        f"Column '{variable.name}' has '{value}' in {place}, and the codebook lists only "
        f"{listed(variable.levels, 12)}. Correct the value, translate it with --recode, or add it "
        f"to the codebook. If it means missing, give {missing_option(variable.name, value)}."
    )
