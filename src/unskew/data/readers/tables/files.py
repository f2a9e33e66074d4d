"""Reading a table from a file of any format, or from a data frame."""

import io
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

from unskew.core.errors import InputError, listed
from unskew.core.files import existing_file
from unskew.data.names import gaps_of
from unskew.data.read_options import ReadOptions
from unskew.data.readers.tables.compression import unpacked
from unskew.data.readers.tables.dates import has_short_years, with_dates
from unskew.data.readers.tables.delimited import read_delimited
from unskew.data.readers.tables.durations import holds_durations, with_durations
from unskew.data.readers.tables.grid import Sheet, named_columns
from unskew.data.readers.tables.libsvm import is_libsvm
from unskew.data.readers.tables.missing_values import without_gaps
from unskew.data.readers.tables.statistics_files import read_statistics_file, statistics_format
from unskew.data.readers.tables.typed import read_frame, read_parquet

_DATE_OR_TIME = re.compile(r"\d+(:\d|[-/. ]?[^\W\d]{3}|[-/.]\d+[-/.]\d)")
_OTHER_FORMATS = {
    b"\xd0\xcf\x11\xe0": "an old or password-protected Excel file",
    b"RDX": "a file of R",
    b"X\n\x00\x00\x00": "a file of R",
    b"%PDF": "a PDF",
    b"\x93NUMPY": "a single NumPy array",
    b"SQLite format": "an SQLite database",
    b"ARROW1": "an Arrow file",
    b"\x89PNG": "a single image",
    b"\xff\xd8\xff": "a single image",
    b"[{": "JSON",
    b"[\n": "JSON",
    b'{"': "JSON",
    b"{\n": "JSON",
    b"<?xml": "XML",
    b"<!DOCTYPE": "a web page",
    b"<html": "a web page",
}


def holds_libsvm(path: Path) -> bool:
    with unpacked(existing_file(path, "data file")) as file:
        return is_libsvm(file.read(2**16))


def read_sheet(content: Any, name: str, reading: ReadOptions) -> Sheet:
    """`content` is a path or a data frame."""
    is_path = isinstance(content, str | Path)
    sheet = _read_file(Path(content), reading) if is_path else read_frame(content, name, reading)
    table = sheet.table
    spared = named_columns(table.headers, reading)
    others = {key: column for key, column in table.columns.items() if key not in spared}
    if not reading.legacy_values:  # once it is converted, --missing could not find 01/01/1900
        for key, column in others.items():
            gaps = [g for g in gaps_of(key, table.headers, reading) if _DATE_OR_TIME.match(g)]
            others[key] = without_gaps(column, gaps, reading)
    timed = {
        key: with_durations(column, f"{name}, column '{key}'")
        for key, column in others.items()
        if not reading.legacy_values and holds_durations(column, bool(reading.expected))
    }
    columns = table.columns | with_dates(others | timed, reading.dates, name)
    account = [*sheet.account, f"times as days in {listed(timed)}"] if timed else sheet.account
    notes = [
        f"In {name}, the two-digit years of column '{key}' are read as 1969 to 2068."
        for key, column in others.items()
        if columns[key].dated and has_short_years(column)
    ]
    table = replace(table, columns=columns)
    return replace(sheet, table=table, account=account, notes=[*sheet.notes, *notes])


def _read_file(path: Path, reading: ReadOptions) -> Sheet:
    with unpacked(existing_file(path, "data file")) as file:
        start = file.read(16)
        if (program := statistics_format(start)) or start.startswith((b"PK\x03\x04", b"PAR1")):
            whole = file if file.seekable() else io.BytesIO(start + file.read())
            whole.seek(0)
            if program:
                return read_statistics_file(whole, path, program, reading)
            if start.startswith(b"PAR1"):
                return read_parquet(whole, path, reading)
            from unskew.data.readers.tables.workbooks import read_workbook  # slow to import

            return read_workbook(whole, path, reading)
    for magic, kind in _OTHER_FORMATS.items():
        if start.startswith(magic):
            raise InputError(f"{path} is {kind}. Save the table as CSV, xlsx or Parquet.")
    return read_delimited(path, reading)
