"""CSV and its kin, with any separator and encoding."""

import csv
import io
import json
import re
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import IO, Any

import charset_normalizer
import numpy as np
import pyarrow as pa
import pyarrow.csv

from unskew.core.errors import InputError
from unskew.data import limits
from unskew.data.names import header_key
from unskew.data.read_options import ReadOptions
from unskew.data.readers.tables.cells import look_numeric
from unskew.data.readers.tables.compression import NAME_IT, share_read, unpacked
from unskew.data.readers.tables.grid import Grid, Sheet
from unskew.data.readers.tables.layout import JUDGED_ROWS, MOST_TITLE_ROWS, Row, find_layout

BLOCK_CHARACTERS = 8 * 2**20
SAMPLE_CELLS = 200_000
MOST_LINES_IN_A_CELL = 1000
SEPARATORS = {"tab": "\t", "semicolon": ";", "pipe": "|", "comma": ",", "space": " "}
WESTERN = "cp1252"
SAMPLE_LINES = 1000
_EXCEL_HINT = re.compile(r'"?sep=(.)"?[,;\t]*\n')
_WORD = re.compile(rb"[A-Za-z\x80-\x9f\xa1-\xff]+")  # A0 is the no-break space
_TWO_NON_ASCII = re.compile(rb"([\x80-\xff])(?!\1)[\x80-\xff]")  # not a doubled letter, as in ää


def read_delimited(path: Path, reading: ReadOptions) -> Sheet:
    """Read a table from text: as Unicode, or else in `--encoding`, or else as cp1252."""
    limit = csv.field_size_limit(limits.LINE_CHARACTERS)
    try:
        for encoding in _encodings(path, reading):
            with suppress(UnicodeError):
                return _read(path, reading, encoding)
    except csv.Error:
        raise InputError(
            f"{path} has a cell of over {limits.LINE_CHARACTERS:,} characters. Shorten it, or close "
            "the quote that opens it."
        ) from None
    finally:
        csv.field_size_limit(limit)
    raise InputError(
        f"{path} is not text in {reading.encoding or 'Unicode'}. Save it as UTF-8, or name its "
        "encoding. Excel on Windows writes --encoding cp1252 in Western Europe and the Americas, "
        f"cp1250 in Central Europe, cp1251 for Cyrillic and cp932 in Japan. {NAME_IT}"
    )


def _encodings(path: Path, reading: ReadOptions) -> Iterator[str]:
    """The encodings to try. A table has too few words to tell one code page from another."""
    with unpacked(path) as file:
        unicode = json.detect_encoding(file.read(4))  # UTF-8, unless a mark or NULs say otherwise
    yield unicode
    if reading.encoding or (unicode == "utf-8" and _could_be_western(path)):
        yield reading.encoding or WESTERN


def _could_be_western(path: Path) -> bool:
    """Tell whether the file reads sensibly as cp1252, which Excel writes in the West.

    The detector sees only words with non-ASCII bytes side by side, as all words of other scripts
    have: numbers would dilute them, and it takes a lone ° or é for noise. They are repeated,
    because it passes any very short text.
    """
    with unpacked(path) as file:
        lines = (line for line in iter(partial(file.readline, 2**12), b"") if not line.isascii())
        words = dict.fromkeys(_WORD.findall(b" ".join(islice(lines, SAMPLE_LINES))))
    sample = b"".join(word + b" " for word in words if _TWO_NON_ASCII.search(word))
    return bool(charset_normalizer.from_bytes(sample * 20, cp_isolation=[WESTERN]))


def _read(path: Path, reading: ReadOptions, encoding: str) -> Sheet:
    with unpacked(path) as file, io.TextIOWrapper(file, encoding) as text:
        blocks = _blocks(text, path)
        head = next(blocks, "").lstrip("\ufeff")
        hint = _EXCEL_HINT.match(head)
        if hint:
            head = head[hint.end() - 1 :]
        given = reading.separator or (hint[1] if hint else None)
        separator = SEPARATORS.get(given, given) if given else _separator(head, reading)
        opening, ends = _opening(head, separator)
        layout = find_layout(opening, reading, str(path))
        grid = Grid(layout, reading, str(path))
        grid.learn_marks(opening[layout.start :], commas_likely=separator == ";")
        number = layout.start + 1
        body = head[ends[layout.start - 1] :] if layout.start else head
        cut = ((b, _regular_columns(b, separator, layout.width)) for b in chain([body], blocks))
        with ThreadPoolExecutor(1) as pool:  # cuts the next block while this one is converted
            coming = pool.submit(lambda: next(cut, None))
            while (ready := coming.result()) is not None:
                coming = pool.submit(lambda: next(cut, None))
                number += _add_block(grid, *ready, separator, number, path)
                _check_outlook(number * layout.width, share_read(file, path), path)
    name = {mark: name for name, mark in SEPARATORS.items()}.get(separator, repr(separator))
    account = [f"{name}-separated"]
    if not encoding.startswith("utf-8"):
        account.append(f"encoded as {encoding}")
    return grid.sheet(account)


def _check_outlook(cells: int, share: float, path: Path) -> None:
    """Refuse a file that is far too large without reading it to the limit."""
    if (expected := round(cells / share)) > 2 * limits.CELLS:
        what = f"Judging by its start, {path} has {{}} cells"
        limits.check(expected, limits.CELLS, what, "Use fewer rows or columns.")


def _blocks(text: IO[str], path: Path) -> Iterator[str]:
    """Runs of whole rows."""
    while block := text.read(BLOCK_CHARACTERS):
        if "\0" in block:
            raise InputError(
                f"{path} is not a table in text. Give CSV, TSV, xlsx, Parquet or LIBSVM, or an "
                f".npz. If it is text, remove the NUL characters from it. {NAME_IT}"
            )
        lines, quotes = [block], block.count('"')
        for _ in range(MOST_LINES_IN_A_CELL):
            lines.append(line := text.readline(limits.LINE_CHARACTERS + 1))
            what = f"{path} has a line of at least {{}} characters"
            limits.check(len(line), limits.LINE_CHARACTERS, what, "Check that it is a table.")
            quotes += line.count('"')
            if not line or quotes % 2 == 0:
                break
        yield "".join(lines).rstrip("\x1a")


def _reader(lines: Any, separator: str, strict: bool = False) -> Any:
    if separator == " ":
        lines = (line.replace("\t", " ").strip() + "\n" for line in lines)
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)


def _separator(head: str, reading: ReadOptions) -> str:
    """The one that brings out known column names, or cuts the most rows to the same width."""
    lines = list(islice(filter(str.strip, io.StringIO(head[: 2**20])), JUDGED_ROWS))
    names = (*reading.label_columns.values(), *reading.expected)
    known = {header_key(name) for name in names if not name.isdecimal()}

    def fit(separator: str) -> tuple[bool, float, float]:
        rows = list(_reader(lines, separator))
        named = any(header_key(cell) in known for row in rows[:5] for cell in row)
        widths = Counter(len(row) for row in rows if len(row) > 1)
        width, count = max(widths.items(), key=lambda item: item[::-1], default=(0, 0))
        if count <= 0.2 * len(rows):
            return False, 0, 0
        # Spaces occur within most text. A tie, as with decimal commas, goes to cleaner numbers.
        cells = [cell for row in rows[-20:] if len(row) == width for cell in row[:50]]
        share = count / len(rows) * (0.5 if separator == " " else 1)
        return named and separator != " ", share, look_numeric(cells or [""]).mean()

    fits = {separator: fit(separator) for separator in SEPARATORS.values()} if lines else {}
    best = max(fits, key=fits.__getitem__, default=",")
    one_column = bool(lines) and header_key(lines[0].strip('"\n')) in known
    return best if fits and fits[best][1] and not one_column else ","


def _opening(head: str, separator: str) -> tuple[list[Row], list[int]]:
    """The first rows, and where in `head` each ends."""
    text, rows, ends, cells = io.StringIO(head), [], [], 0
    for row in _reader(iter(text.readline, ""), separator):
        rows.append(row)
        ends.append(text.tell())
        cells += len(row) + 1
        if cells > SAMPLE_CELLS and len(rows) > MOST_TITLE_ROWS:
            break
    return rows, ends


def _add_block(
    grid: Grid, block: str, columns: list[Any] | None, separator: str, number: int, path: Path
) -> int:
    """Add the rows, the first of which has this number, and count them."""
    if columns is not None:
        grid.add_columns(columns, np.arange(len(columns[0])) + number)
        return len(columns[0])
    rows = list(_reader(io.StringIO(block), separator))
    width = grid.layout.width
    for offset, row in enumerate(rows if '"' in block else ()):
        if lines := _swallowed_rows(row, separator, width):
            raise InputError(
                f"Row {number + offset} of {path} opens a quote that is closed {lines} lines below, "
                "and each of these lines looks like a row. Remove the two stray quotes, or double "
                "each within quotes."
            )
        for cell in row:
            _, broken, rest = cell.partition("\n")
            if broken and rest.count(separator) >= width - 1 and not _well_quoted(block, separator):
                raise InputError(
                    f"Row {number + offset} of {path} opens a quote that swallows the rows below. "
                    "Close it, or double it within quotes."
                )
    grid.add_rows(enumerate(rows, number))
    return len(rows)


def _swallowed_rows(row: Row, separator: str, width: int) -> int:
    """How many lines a cell spans below its row, if without the quotes they would be rows."""
    if not any("\n" in cell for cell in row):
        return 0
    plain = separator.join(cell if "\n" in cell else cell.replace(separator, "_") for cell in row)
    lines = [line.split(separator) for line in plain.split("\n") if line.strip()]
    whole = [line for line in lines if len(line) == width]
    if len(whole) < max(2, 0.8 * len(lines)):
        return 0
    numeric = np.array([look_numeric(line) for line in whole[:JUDGED_ROWS]])
    return plain.count("\n") if not numeric.any() or numeric.sum(0).max() > 1 else 0


def _well_quoted(block: str, separator: str) -> bool:
    try:
        return any(list(_reader(io.StringIO(block), separator, strict=True)))
    except csv.Error:
        return False


def _regular_columns(block: str, separator: str, width: int) -> list[Any] | None:
    """The quick way, for a block in which each line is one whole row."""
    padded_quotes = '"' in block and (
        f'{separator} "' in block or '\n "' in block or block[0] == " "
    )
    if separator == " " or not separator.isascii() or padded_quotes:
        return None
    names = list(map(str, range(width)))
    try:
        table = pyarrow.csv.read_csv(
            pa.BufferReader(block.encode()),
            pyarrow.csv.ReadOptions(
                column_names=names, use_threads=False, block_size=max(2**20, 2**12 * width)
            ),
            pyarrow.csv.ParseOptions(
                delimiter=separator, newlines_in_values=True, ignore_empty_lines=False
            ),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
        )
    except pa.ArrowInvalid:
        return None
    if table.num_rows != block.count("\n") + (not block.endswith("\n")):
        return None
    return [column.combine_chunks() for column in table.columns]
