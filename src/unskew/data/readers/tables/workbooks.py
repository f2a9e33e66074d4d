"""Excel workbooks."""

import warnings
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from datetime import date
from decimal import Decimal
from itertools import chain, islice, pairwise
from pathlib import Path
from typing import IO, Any

import openpyxl

from unskew.core.errors import InputError, listed, unknown
from unskew.data import limits
from unskew.data.names import header_key
from unskew.data.read_options import ReadOptions
from unskew.data.readers.tables.compression import NAME_IT, check_growth, check_unpacked
from unskew.data.readers.tables.grid import Grid, Sheet
from unskew.data.readers.tables.layout import filled, find_layout
from unskew.data.readers.tables.merged_cells import Cells, filled_down, merged_rows

OPENING_ROWS = 2000
BLOCK_CELLS, FEWEST_BLOCK_ROWS = 10**6, 1000
WIDEST_GAP = 100  # empty columns within a table


def read_workbook(file: IO[bytes], path: Path, reading: ReadOptions) -> Sheet:
    archive = zipfile.ZipFile(file)
    if "mimetype" in archive.namelist():
        raise InputError(f"{path} is an OpenDocument file. Save it as .xlsx or CSV.")
    size = sum(part.file_size for part in archive.infolist())
    check_unpacked(size, path, limits.WORKBOOK_BYTES)
    check_growth(size, path.stat().st_size, path)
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
        title: [row for row in _first_rows(sheet, path) if filled(row) > 1]
        for title, sheet in sheets.items()
        if sheet.sheet_state == "visible"
    }
    tables = [title for title, rows in openings.items() if len(rows) > 1]
    label = header_key(reading.label or reading.time or "")
    labelled = [t for t in tables if any(label in map(header_key, row) for row in openings[t][:5])]
    if len(tables := (labelled if label and not label.isdecimal() else []) or tables) > 1:
        raise InputError(f"{path} has tables on the sheets {listed(tables)}. Choose with --sheet.")
    return sheets[tables[0]] if tables else book.worksheets[0]


def _first_rows(sheet: Any, path: Path) -> list[list[str]]:
    return [list(map(_text, cells.values())) for cells in islice(_filled_cells(sheet, path), 60)]


def _read_sheet(sheet: Any, path: Path, reading: ReadOptions) -> Sheet:
    rows = _filled_cells(sheet, path)
    first = list(islice(rows, OPENING_ROWS))
    places = _table_columns(first)
    opening = [_texts(cells, places) for cells in first]
    layout = find_layout(opening, reading, str(path))
    grid = Grid(layout, reading, str(path))
    typed = (
        {c: v for c, v in cells.items() if isinstance(v, str)} for cells in first[layout.start :]
    )
    grid.learn_marks([_texts(cells, places) for cells in typed], commas_likely=False)
    below = islice(enumerate(chain(first, rows), 1), layout.start, None)
    body: Iterator[tuple[int, Cells]] = ((number, cells) for number, cells in below if cells)
    if not (reading.formats or reading.legacy_values):  # a private study reads each row by itself
        with sheet._get_source() as sheet_xml:
            if last_rows := merged_rows(sheet_xml):
                body = filled_down(body, last_rows)
    span = filled_count = characters = 0
    while block := list(islice(body, max(BLOCK_CELLS // len(places), FEWEST_BLOCK_ROWS))):
        span += len(block) * len(places)
        filled_count += sum(len(cells) for _, cells in block)
        _check_span(span, filled_count, path)
        texts = [(number, _texts(cells, places)) for number, cells in block]
        characters += sum(sum(map(len, row)) for _, row in texts)
        check_growth(characters, path.stat().st_size, path)  # many cells may share one stored text
        grid.add_rows(texts)
    return grid.sheet([f"sheet '{sheet.title}'"])


def _filled_cells(sheet: Any, path: Path) -> Iterator[Cells]:
    """Yield the cells that hold something, for each row of the sheet."""
    sheet.reset_dimensions()  # some programs state too few rows, or far too many
    too_long = f"{path} has a sheet of at least {{}} rows"
    span = filled_count = 0
    for number, values in enumerate(sheet.iter_rows(values_only=True), 1):
        limits.check(number, limits.SHEET_ROWS, too_long, "Save the table as CSV.")
        cells = {column: value for column, value in enumerate(values) if value not in (None, "")}
        if values:
            span, filled_count = span + len(values), filled_count + len(cells)
            _check_span(span, filled_count, path)
        yield cells


def _check_span(span: int, filled_count: int, path: Path) -> None:
    limits.check(
        span,
        limits.SMALL_SHEET_CELLS + limits.SPAN_PER_FILLED_CELL * filled_count,
        f"{path} has a sheet that is nearly all empty: {filled_count:,} values span {{}} cells",
        "Copy the table alone to a new workbook.",
    )


def _table_columns(opening: Sequence[Cells]) -> dict[int, int]:
    """Map the sheet's columns to the table's. A wide gap before a stray cell is left out."""
    columns: list[int] = []
    for previous, column in pairwise([-1, *sorted(set().union(*opening))]):
        columns += range(previous + 1, column + 1) if column - previous <= WIDEST_GAP else [column]
    return {column: place for place, column in enumerate(columns)}


def _texts(cells: Cells, places: Mapping[int, int]) -> list[str]:
    """Return a row as wide as the table, followed by any cells that lie outside its columns."""
    row = [""] * len(places) if cells else []
    for column, value in cells.items():
        if column in places:
            row[places[column]] = _text(value)
        else:
            row.append(_text(value))
    return row


def _text(value: Any) -> str:
    if isinstance(value, float) and value % 1:
        sign, digits, exponent = Decimal(repr(value)).as_tuple()
        return f"{'-' * sign}{''.join(map(str, digits))}e{exponent}"  # right for any decimal mark
    if isinstance(value, date):
        return value.isoformat().removesuffix("T00:00:00")
    return str(value)
