"""Tables whose columns have types already: Parquet files and data frames."""

from collections.abc import Callable
from dataclasses import replace
from decimal import Decimal
from pathlib import Path
from typing import IO, Any

import numpy as np
import pyarrow as pa

from unskew.core.errors import InputError, quoted
from unskew.core.notes import Note, NoteKind
from unskew.data import limits
from unskew.data.names import rows_of, tidy
from unskew.data.originals import Original, Originals
from unskew.data.read_options import ReadOptions, Unlabelled
from unskew.data.readers.tables import by_cell
from unskew.data.readers.tables.cells import ColumnParser, decimal_marks
from unskew.data.readers.tables.compression import check_unpacked
from unskew.data.readers.tables.dates import days_of
from unskew.data.readers.tables.edits import renamed_headers
from unskew.data.readers.tables.grid import (
    Sheet,
    coded_columns,
    distinct_names,
    named_columns,
    unused_columns,
)
from unskew.data.readers.tables.summary_rows import summary_rows
from unskew.data.table import Column, Table

SAMPLE_ROWS = 5000
FRAME = "data frame"


def read_parquet(file: IO[bytes], path: Path, reading: ReadOptions) -> Sheet:
    import pyarrow.parquet

    try:
        parquet = pyarrow.parquet.ParquetFile(file, pre_buffer=False)
        about = parquet.metadata
        groups = map(about.row_group, range(about.num_row_groups))
        check_unpacked(sum(group.total_byte_size for group in groups), path)
        names = [n for n in parquet.schema_arrow.names if not n.startswith("__index_level_")]

        def cells(place: int) -> Any:
            return parquet.read([names[place]], use_threads=False).column(0)

        return _sheet(names, about.num_rows, cells, reading, str(path), "Parquet")
    except pa.ArrowException as error:
        raise InputError(f"{path} is damaged or cut short ({error}). Copy it again.") from None


def read_frame(frame: Any, name: str, reading: ReadOptions) -> Sheet:
    if hasattr(type(frame), "to_pandas"):
        frame = frame.to_pandas()

    def cells(place: int) -> Any:
        series = frame.iloc[:, place]
        try:
            return pa.array(series, from_pandas=True)
        except (pa.ArrowException, OverflowError):  # values of several types
            texts = list(map(_with_any_mark if reading.formats else str, series))
            return pa.array(texts, pa.string(), mask=series.isna().to_numpy())

    return _sheet(list(map(str, frame.columns)), len(frame), cells, reading, name, FRAME)


def _with_any_mark(value: Any) -> str:
    """Write a cell so that a float keeps its value, whichever decimal mark is stated."""
    return f"{Decimal(str(value)):.20e}" if isinstance(value, float) else str(value)


def _sheet(
    header: list[str],
    rows: int,
    cells: Callable[[int], Any],
    reading: ReadOptions,
    source: str,
    kind: str,
) -> Sheet:
    if not rows or not header:
        raise InputError(f"{source} is empty. Give a table with a row for each example.")
    limits.check(len(header), limits.COLUMNS, f"{source} has {{}} columns", "Keep fewer.")
    limits.check(rows * len(header), limits.CELLS, f"{source} has {{}} cells", "Use fewer rows.")
    names, notes = distinct_names(list(map(tidy, header)), source)
    names, renamed = renamed_headers(names, reading, source)
    unused = unused_columns(names, reading)
    coded = coded_columns(names, reading)
    kinds = by_cell.kinds_of(names, reading) if reading.formats else {}
    for_analysis = isinstance(reading, Unlabelled)
    columns, strings, orders = {}, {}, {}
    for place, name in enumerate(names):
        array = pa.nulls(rows) if name in unused else cells(place)
        if isinstance(array, pa.ChunkedArray):
            array = array.combine_chunks()
        if pa.types.is_dictionary(array.type):
            # An unordered dictionary in a file may list its values as the rows have them.
            is_declared = array.type.ordered or (for_analysis and kind == FRAME)
            if is_declared and (for_analysis or name in coded):
                orders[name] = list(map(str, array.dictionary.to_pylist()))
            array = array.dictionary_decode()
        if name in coded and pa.types.is_integer(array.type):
            array = array.cast(pa.string())  # a float cannot tell long codes apart
        if (column := _numeric(array)) is not None:
            columns[name] = column
        elif reading.formats:
            columns[name] = by_cell.parsed(
                _strings(array, name, source), kinds.get(name), reading, False
            )
        else:
            strings[name] = _strings(array, name, source)
    samples = ((n, a[:SAMPLE_ROWS].fill_null("").to_pylist()) for n, a in strings.items())
    named = named_columns(names, reading)
    for name, mark in zip(strings, decimal_marks(samples, reading.decimal, source), strict=True):
        parser = ColumnParser(mark, name in coded)
        parser.add(strings[name])
        columns[name], more = parser.finish(f"{source}, column '{name}'", name in named)
        notes += more
    origin = np.stack([np.zeros(rows, np.int64), np.arange(1, rows + 1)], 1)
    columns = {name: replace(columns[name], order=orders.get(name, ())) for name in names}
    table = Table(columns, tuple(names), (source,), origin, other_headers=renamed)
    # No row is dropped here, since the caller may hold the frame and count on its rows.
    counts = sum((~column.is_blank for column in columns.values()), np.zeros(rows, np.int32))
    if (totals := origin[summary_rows(list(columns.values()), counts) & (counts > 1), 1]).size:
        where = rows_of(totals, source)
        notes.append(Note(f"Like a total, but used as data: {where}. Remove any.", NoteKind.DOUBT))
    return Sheet(table, [kind], notes)


def _numeric(array: Any) -> Column | None:
    kind, types = array.type, pa.types
    if types.is_timestamp(kind) or types.is_date(kind):
        return Column(days_of(array.to_numpy(zero_copy_only=False)), dated=True)
    if types.is_duration(kind):
        return Column(array.to_numpy(zero_copy_only=False) / np.timedelta64(1, "D"))
    if types.is_decimal(kind):
        array = array.cast(pa.string())  # a direct cast is off in the last digit
    elif not (types.is_integer(kind) or types.is_floating(kind) or types.is_null(kind)):
        return None
    numbers = array.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
    if (infinite := np.isinf(numbers)).any():  # kept as text, to be refused with its row
        return Column(np.where(infinite, np.nan, numbers), infinite.astype(np.int32) - 1, ["inf"])
    if types.is_integer(kind) and (is_long := np.abs(numbers) >= 10**15).any():
        written = array.filter(is_long).cast(pa.string()).dictionary_encode()
        places = np.full(len(numbers), -1)
        places[is_long] = written.indices.to_numpy()
        names = list(map(Original, written.dictionary.to_pylist()))
        return Column(numbers, originals=Originals.of(places, names))
    return Column(numbers)


def _strings(array: Any, name: str, source: str) -> Any:
    if pa.types.is_boolean(array.type):
        array = pa.array(["False", "True"]).take(array.cast(pa.int8()))
    if isinstance(array.type, pa.BaseExtensionType):  # such as pandas's periods and intervals
        names = map(str, array.drop_null().to_pandas())
        return pa.array(
            [next(names) if ok else None for ok in array.is_valid().to_pylist()], pa.string()
        )
    try:
        return array.cast(pa.string())
    except pa.ArrowException:
        raise InputError(
            f"In {source}, column '{name}' holds {array.type} values. Spread it over plain "
            f"columns, or leave it out with --drop {quoted(name)}."
        ) from None
