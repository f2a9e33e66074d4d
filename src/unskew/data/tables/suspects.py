"""Columns that would be taken for something that they are not."""

import re
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from unskew.core.errors import InputError
from unskew.core.notes import Note, NoteKind
from unskew.data.names import matching
from unskew.data.read_options import ReadOptions
from unskew.data.table import Column, Table
from unskew.data.tables.cells import MISSING, blanked

FEW_CATEGORIES = 20
_WITH_UNIT = re.compile(r"-?\d[\d.,]*( [^\s\d]\S{0,7}|[^\s\d.,]{2,6}|[gms°])")
_PERSON = re.compile(
    r"(?i)((pat(ient)?|u?subj(ect)?|person|participant|customer|user|member)"
    r"[ _.-]?(id|no|nr|nbr|num|number|code|key|name)?|mrn|ssn|pid)"
)
_ID = re.compile(r"(?i:(^|[^a-z])(id|uuid)$|^id[^a-z])|[a-z]I[Dd]$")
FEWEST_IDS = 13
MOST_ROWS_AN_ID = 20  # beyond that, a column called "ward_id" is more likely a category
FEWEST_REPEATS = 0.05  # of the rows


def repeated_id_notes(table: Table, names: Sequence[str], site: Column | None) -> list[str]:
    """For those of the columns that look like a patient's id with repeats, dropped or not."""
    notes: list[str] = []
    for name in (name for name in names if _PERSON.fullmatch(name) or _ID.search(name)):
        column = table.columns[name]
        if column.dated or (column.numbers % 1 > 0).any():
            continue
        keys = [column] if site is None else [column, site]  # each site may count from 1
        cells = [a for key in keys for a in (key.numbers, key.codes) if a is not None]
        filled = np.nan_to_num(np.stack(cells, 1)[~blanked(column, MISSING, ()).is_blank])
        rows, ids = len(filled), len(pd.DataFrame(filled).drop_duplicates())
        fewest = max(FEWEST_IDS, 0 if _PERSON.fullmatch(name) else rows / MOST_ROWS_AN_ID)
        if fewest <= ids <= (1 - FEWEST_REPEATS) * rows:
            text = (
                f"Column '{name}' looks like an id that repeats: {ids:,} values in {rows:,} rows of "
                f"{table.sources[0]}. If it names the patient, give --group '{name}'. Otherwise one "
                "patient is both trained and tested on, and every score flatters."
            )
            notes.append(Note(text, NoteKind.DOUBT, f"column {name}"))
    return notes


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
                f"--categorical '{name}' or --drop '{name}'."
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
                f"in both, or leave it out with --drop '{name}'."
            )
