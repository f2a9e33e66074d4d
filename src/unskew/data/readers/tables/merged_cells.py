"""Cells that are merged down a column. A workbook stores their value in the top row alone."""

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import IO, Any

from openpyxl.utils import column_index_from_string

Cells = dict[int, Any]  # the filled ones of a row, by their column from 0

_RANGE = re.compile(rb"""mergeCell ref=["']([A-Z]{1,3})(\d{1,7}):[A-Z]{1,3}(\d{1,7})["']""")
_CHUNK_BYTES, _OVERLAP_BYTES = 2**20, 64


def merged_rows(sheet_xml: IO[bytes]) -> dict[tuple[int, int], int]:
    """Return the last row of each range that spans several, by the row and column of its first cell.

    openpyxl gives these only for a sheet that it holds whole, with an object for each merged cell.
    """
    last_rows, text = {}, b""
    while chunk := sheet_xml.read(_CHUNK_BYTES):
        text = text[-_OVERLAP_BYTES:] + chunk
        for letters, first, last in _RANGE.findall(text):
            if first != last:
                last_rows[int(first), column_index_from_string(letters.decode()) - 1] = int(last)
    return last_rows


def filled_down(
    rows: Iterable[tuple[int, Cells]], last_rows: Mapping[tuple[int, int], int]
) -> Iterator[tuple[int, Cells]]:
    """Give each numbered row the values of the merged cells that reach down to it."""
    reaching: dict[int, tuple[Any, int]] = {}
    for number, cells in rows:
        reaching = {column: entry for column, entry in reaching.items() if number <= entry[1]}
        yield number, cells | {column: value for column, (value, _) in reaching.items()}
        for column, value in cells.items():
            if (number, column) in last_rows:
                reaching[column] = value, last_rows[number, column]
