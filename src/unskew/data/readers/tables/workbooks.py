"""Excel workbooks."""

import warnings
import zipfile
from collections.abc import Iterator
from contextlib import closing
from datetime import date
from decimal import Decimal
from itertools import chain, islice
from pathlib import Path
from typing import IO, Any

import openpyxl

from unskew.core.errors import InputError, listed, unknown
from unskew.data import limits
from unskew.data.names import header_key
from unskew.data.read_options import ReadOptions
from unskew.data.readers.tables.compression import NAME_IT, check_unpacked
from unskew.data.readers.tables.grid import Grid, Sheet
from unskew.data.readers.tables.layout import filled, find_layout

OPENING_ROWS = 2000
BLOCK_ROWS = 20_000


def read_workbook(file: IO[bytes], path: Path, reading: ReadOptions) -> Sheet:
    archive = zipfile.ZipFile(file)
    if "mimetype" in archive.namelist():
        raise InputError(f"{path} is an OpenDocument file. Save it as .xlsx or CSV.")
    check_unpacked(sum(part.file_size for part in archive.infolist()), path, limits.WORKBOOK_BYTES)
    try:
        with (
            warnings.catch_warnings(action="ignore"),  # about styles and extensions
            closing(openpyxl.load_workbook(file, read_only=True, data_only=True)) as book,
        ):
            return _read_sheet(_chosen(book, path, reading), path, reading)
    except (KeyError, ValueError, TypeError, IndexError, SyntaxError) as error:
        raise InputError(
            f"{path} is not a workbook that can be read ({error}). Save it again. {NAME_IT}"
        ) from None


def _chosen(book: Any, path: Path, reading: ReadOptions) -> Any:
    sheets = {sheet.title: sheet for sheet in book.worksheets}
    if reading.sheet is not None:
        by_key = {str(number): sheet for number, sheet in enumerate(sheets.values(), 1)}
        by_key |= {header_key(title): sheet for title, sheet in sheets.items()}
        if header_key(reading.sheet) not in by_key:
            raise unknown(f"sheet of {path}:", reading.sheet, sheets)
        return by_key[header_key(reading.sheet)]
    openings = {
        title: [row for row in islice(_rows(sheet), 60) if filled(row) > 1]
        for title, sheet in sheets.items()
        if sheet.sheet_state == "visible"
    }
    tables = [title for title, rows in openings.items() if len(rows) > 1]
    label = header_key(reading.label or reading.time or "")
    labelled = [t for t in tables if any(label in map(header_key, row) for row in openings[t][:5])]
    if len(tables := (labelled if label and not label.isdecimal() else []) or tables) > 1:
        raise InputError(f"{path} has tables on the sheets {listed(tables)}. Choose with --sheet.")
    return sheets[tables[0]] if tables else book.worksheets[0]


def _read_sheet(sheet: Any, path: Path, reading: ReadOptions) -> Sheet:
    values = _values(sheet)
    first = list(islice(values, OPENING_ROWS))
    opening = [_texts(row) for row in first]
    width = max(map(len, opening), default=0)
    layout = find_layout([_padded(row, width) for row in opening], reading, str(path))
    grid = Grid(layout, reading, str(path))
    typed = [[v if isinstance(v, str) else "" for v in row] for row in first[layout.start :]]
    grid.learn_marks(typed, commas_likely=False)
    rows = (_padded(_texts(row), width) for row in chain(first, values))
    numbered = islice(enumerate(rows, 1), layout.start, None)
    while block := list(islice(numbered, BLOCK_ROWS)):
        grid.add_rows(block)
    return grid.sheet([f"sheet '{sheet.title}'"])


def _values(sheet: Any) -> Iterator[tuple[Any, ...]]:
    sheet.reset_dimensions()  # some programs state too few rows
    return sheet.iter_rows(values_only=True)


def _rows(sheet: Any) -> Iterator[list[str]]:
    return map(_texts, _values(sheet))


def _texts(values: tuple[Any, ...]) -> list[str]:
    row = list(map(_text, values))
    while row and not row[-1]:
        row.pop()
    return row


def _text(value: Any) -> str:
    if isinstance(value, float) and value % 1:
        sign, digits, exponent = Decimal(repr(value)).as_tuple()
        return f"{'-' * sign}{''.join(map(str, digits))}e{exponent}"  # right for any decimal mark
    if isinstance(value, date):
        return value.isoformat().removesuffix("T00:00:00")
    return "" if value is None else str(value)


def _padded(row: list[str], width: int) -> list[str]:
    return row + [""] * (width - len(row))
