"""Finding the header and the first row of data among a file's opening rows."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median_low

import numpy as np

from unskew.core.errors import InputError
from unskew.data import limits
from unskew.data.names import header_key, tidy, value_key
from unskew.data.read_options import ReadOptions
from unskew.data.readers.tables.cells import MISSING, look_numeric
from unskew.data.readers.tables.edits import with_old_names

MOST_TITLE_ROWS = 50
JUDGED_ROWS = 200
JUDGED_COLUMNS = 200

Row = Sequence[str]


@dataclass(frozen=True)
class TableLayout:
    header: Row | None
    start: int  # the first row that may hold data, from 0
    width: int
    titles: list[int]  # the rows above that are neither blank nor the header, from 1


def filled(row: Row) -> int:
    return sum(bool(cell.strip()) for cell in row)


def is_comment(row: Row) -> bool:
    return bool(row) and row[0].startswith(("# ", "##", "//"))


def find_layout(rows: Sequence[Row], reading: ReadOptions, source: str) -> TableLayout:
    used = [index for index, row in enumerate(rows[: JUDGED_ROWS + MOST_TITLE_ROWS]) if filled(row)]
    if not used:
        raise InputError(f"{source} is empty. Give a table with a row for each example.")
    limits.check(
        max(len(rows[i]) for i in used), limits.COLUMNS, f"{source} has {{}} columns", "Keep fewer."
    )
    if reading.header not in (None, "none"):
        first, headed = int(reading.header or 0) - 1, True
        if first >= len(rows) or not filled(rows[first]):
            raise InputError(f"Row {first + 1} of {source} is blank. Correct --header.")
    else:
        named = None if reading.header else _naming_row(rows, used, reading)
        first = _first_full_row(rows, used) if named is None else named
        below = [rows[index] for index in used if index > first]
        headed = named is not None or (
            reading.header is None and _is_header(rows[first], below, first, reading, source)
        )
    body = [rows[index] for index in used if index >= first + headed and filled(rows[index]) > 1]
    widths = Counter(map(len, body))
    width = widths.most_common(1)[0][0] if widths else len(rows[first])
    header = _fitted(rows[first], body, width, source) if headed else None
    titles = [index + 1 for index in used if index < first]
    return TableLayout(header, first + headed, len(header) if header else width, titles)


def _naming_row(rows: Sequence[Row], used: Sequence[int], reading: ReadOptions) -> int | None:
    """The row that has the label's name, and is about as full as those below."""
    if (label := reading.label or reading.time) is None or label.isdecimal():
        return None
    key, usual = header_key(label), median_low(filled(rows[index]) for index in used)
    for index in used[:MOST_TITLE_ROWS]:
        row = rows[index]
        if 2 * filled(row) > usual and key in (header_key(c.lstrip("# ")) for c in row):
            return index
    return None


def _first_full_row(rows: Sequence[Row], used: Sequence[int]) -> int:
    lower = used[len(used) // 2 :]
    usual = median_low(filled(rows[index]) for index in lower)
    width = median_low(len(rows[index]) for index in lower)
    for index in used:
        row = rows[index]
        sparse_data = len(row) == width and filled(row) > 1 and not row[0].strip()
        if is_comment(row) and len(row) != width:
            continue
        if 2 * filled(row) > usual or sparse_data or _starts_with_number(row, width):
            return index
    return used[0]


def _starts_with_number(row: Row, width: int) -> bool:
    return len(row) == width and filled(row) > 1 and bool(look_numeric(row[:1])[0])


def _is_header(
    row: Row, below: Sequence[Row], index: int, reading: ReadOptions, source: str
) -> bool:
    gaps = MISSING | {value_key(word) for word in reading.missing}
    known = {
        header_key(name) for name in with_old_names([*reading.columns, *reading.expected], reading)
    }
    if 2 * sum(header_key(cell) in known for cell in row) > (min(len(row), len(known)) or len(row)):
        return True
    cells = [cell.strip() for cell in row if cell.strip()]
    if len(cells) > 3 and cells[:-1] == [str(number) for number in range(len(cells) - 1)]:
        return True  # as pandas names the columns of an array
    over_numbers, repeated = [], []
    for place, cell in enumerate(row[:JUDGED_COLUMNS]):
        if value_key(cell) in gaps:
            continue
        own = [r[place] for r in below if place < len(r) and value_key(r[place]) not in gaps]
        numeric = look_numeric([cell, *own])
        if numeric[0] or (own and numeric[1:].mean() > 0.5):
            over_numbers.append(not numeric[0])
        elif own and len(set(own)) < len(own):
            repeated.append(value_key(cell) in map(value_key, own))
    if not over_numbers:
        headed = 2 * sum(repeated) < len(repeated) if repeated else not reading.expected
    elif not any(over_numbers):
        headed = False
    elif all(over_numbers) or (np.mean(over_numbers) > 0.5 and not any(repeated)):
        headed = True
    else:
        raise _header_or_data(index, source, "has both words and numbers above columns of numbers")
    if headed and _holds_a_label(row, below, reading):
        raise _header_or_data(index, source, "has one of the labels in the label's column")
    return headed


def _holds_a_label(row: Row, below: Sequence[Row], reading: ReadOptions) -> bool:
    """Tell whether `row` looks like an example, in the column that `--label` gives by its number.

    Column names leave a site and go into the model file, so a patient's row must not pass for them.
    """
    label = reading.label or reading.event or ""
    if not label.isdecimal() or not 0 <= (place := int(label) - 1) < len(row):
        return False
    others = (other[place] for other in below if place < len(other) and list(other) != list(row))
    return bool(row[place].strip()) and value_key(row[place]) in map(value_key, others)


def _header_or_data(index: int, source: str, sign: str) -> InputError:
    return InputError(
        f"Row {index + 1} of {source} {sign}, so it may be a header or data. Say which: "
        f"--header {index + 1} or --header none."
    )


def _fitted(header: Row, body: Sequence[Row], width: int, source: str) -> list[str]:
    names = [tidy(cell) for cell in header]
    names[0] = names[0].removeprefix("# ")
    while len(names) > width and not names[-1]:
        names.pop()
    if 2 * sum(bool(filled(row[len(names) :])) for row in body) <= len(body):
        return names + [""] * (width - len(names))
    if len(names) == width - 1 and len({row[0] for row in body}) == len(body):
        return ["", *names]  # as R writes it, with no name above the rows' own names
    raise InputError(
        f"The header of {source} has {len(names)} names, and the rows have {width} cells. Name "
        "every column; or give --header or --separator."
    )
