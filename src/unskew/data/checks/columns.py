"""Columns that would be taken for something that they are not."""

import re
from collections.abc import Mapping, Sequence

import numpy as np

from unskew.core.errors import InputError, quoted
from unskew.data.names import matching
from unskew.data.read_options import ReadOptions
from unskew.data.table import Column, Table

FEW_CATEGORIES = 20
_WITH_UNIT = re.compile(r"-?\d[\d.,]*( [^\s\d]\S{0,7}|[^\s\d.,]{2,6}|[gms°])")


def check_no_units(columns: Mapping[str, Column], table: Table, reading: ReadOptions) -> None:
    """Such columns would pass for text. Cutting the unit off could mix one site's kg with lb."""
    named = {name for wanted in reading.categorical for name in matching(wanted, table.headers)}
    for name, column in columns.items():
        texts = column.texts[:200]
        measures = [text for text in texts if _WITH_UNIT.fullmatch(text)]
        if len(measures) > max(FEW_CATEGORIES, 0.9 * len(texts)) and name not in named:
            raise InputError(
                f"In {table.sources[0]}, column '{name}' has numbers with a unit, such as "
                f"'{measures[0]}'. Remove the unit, having made it the same at every site; or give "
                f"--categorical {quoted(name)} or --drop {quoted(name)}."
            )


def saved_index(table: Table) -> str | None:
    """The first column, if it has no name and holds row numbers, as pandas and R write them."""
    name, *others = table.headers
    if name not in ("column 1", "Unnamed: 0") or "column 2" in others:
        return None
    numbers = table.columns[name].numbers
    return name if (numbers % 1 == 0).all() and len(np.unique(numbers)) == len(numbers) else None


def check_dates(tables: Sequence[Table]) -> None:
    for name in tables[0].columns:
        columns = {table.sources[0]: table.column(name) for table in tables}
        dated = [source for source, column in columns.items() if column.dated]
        plain = [
            s for s, c in columns.items() if dated and not c.dated and not np.isnan(c.numbers).all()
        ]
        if plain:
            raise InputError(
                f"Column '{name}' holds dates in {dated[0]} and numbers in {plain[0]}. Write dates "
                f"in both, or leave it out with --drop {quoted(name)}."
            )
