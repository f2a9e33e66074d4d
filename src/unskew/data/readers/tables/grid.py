"""From rows of text, as a text file or a worksheet gives them, to columns."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa

from unskew.core.errors import InputError, listed
from unskew.core.notes import Note, NoteKind
from unskew.data import limits
from unskew.data.names import header_key, matching, rows_of
from unskew.data.read_options import ReadOptions
from unskew.data.readers.tables import by_cell
from unskew.data.readers.tables.cells import ColumnParser, decimal_marks
from unskew.data.readers.tables.edits import renamed_headers
from unskew.data.readers.tables.layout import Row, TableLayout, filled, is_comment
from unskew.data.readers.tables.summary_rows import summary_rows, unfit_for_prediction
from unskew.data.table import Column, Table, join_columns


@dataclass(frozen=True)
class Sheet:
    """A table, with phrases on how it was read and sentences on what was left out."""

    table: Table
    account: list[str]
    notes: list[str] = field(default_factory=list)
    first_row: int = 1  # the number of the one below the header


def numbered(width: int) -> list[str]:
    return [f"column {number}" for number in range(1, width + 1)]


def distinct_names(header: Sequence[str], source: str) -> tuple[list[str], list[str]]:
    """A name of its own for each column, and a note on any that repeat."""
    names, repeats, seen = [], [], set()
    for given, fallback in zip(header, numbered(len(header)), strict=True):
        name, copy = given or fallback, 1
        while header_key(name) in seen:
            copy += 1
            name = f"{given or fallback} ({copy})"
        seen.add(header_key(name))
        names.append(name)
        repeats += [f"'{name}'"] * (copy > 1)
    note = f"In {source}, column names repeat. The later ones are called {listed(repeats)}."
    return names, [note] if repeats else []


def coded_columns(names: Sequence[str], reading: ReadOptions) -> set[str]:
    """The columns in which 007 is a name rather than a number."""
    label = (
        reading.label if reading.label_above is None and reading.outcome_kind == "classes" else None
    )
    roles = filter(None, (label, reading.site, reading.domain))
    return {name for role in roles for name in matching(role, names)}


def named_columns(names: Sequence[str], reading: ReadOptions) -> set[str]:
    """The columns whose cells are not to be taken for measurements or dates."""
    if reading.formats is not None:  # which has settled that for every column
        return set(names)
    categorical = {name for wanted in reading.categorical for name in matching(wanted, names)}
    return categorical | coded_columns(names, reading) | unused_columns(names, reading)


def unused_columns(names: Sequence[str], reading: ReadOptions) -> set[str]:
    """Whatever these hold, they are no reason to refuse the file."""
    expected = set(map(header_key, reading.expected))
    others = {name for name in names if header_key(name) not in expected}
    dropped = {name for wanted in reading.drop for name in matching(wanted, names)}
    return others if len(others) < len(names) else dropped


class Grid:
    """Collects a table's rows block by block, so that their text is never all in memory."""

    def __init__(self, layout: TableLayout, reading: ReadOptions, source: str) -> None:
        self.layout, self._reading, self._source = layout, reading, source
        header = layout.header
        if header is None and reading.columns:
            header = reading.columns
            if len(header) != layout.width:
                raise InputError(
                    f"{source} has {layout.width} columns, and --columns names {len(header)}. "
                    "Name each one."
                )
        self._header = header
        names, self._notes = distinct_names(header or numbered(layout.width), source)
        self._names, self._renamed = renamed_headers(names, reading, source)
        self._coded = coded_columns(self._names, reading)
        self._marks = ["."] * layout.width
        self._parsers: dict[str, ColumnParser] = {}
        self._kinds = by_cell.kinds_of(self._names, reading) if reading.formats else {}
        self._blocks: dict[str, list[Column]] = {}  # in place of the parsers, under `formats`
        self._commas_likely = False
        self._numbers: list[np.ndarray] = []
        self._skipped = list(layout.titles)
        self._ragged: list[int] = []
        self._cells = 0

    def learn_marks(self, rows: Sequence[Row], commas_likely: bool) -> None:
        self._commas_likely = commas_likely
        if self._reading.formats:
            return
        unused = unused_columns(self._names, self._reading)
        columns = (
            (name, [] if name in unused else [row[place] for row in rows if place < len(row)])
            for place, name in enumerate(self._names)
        )
        self._marks = decimal_marks(columns, self._reading.decimal, self._source, commas_likely)

    def add_rows(self, rows: Iterable[tuple[int, Row]]) -> None:
        """Numbered rows of any length."""
        width, kept, numbers = self.layout.width, [], []
        for number, row in rows:
            if len(row) != width:
                if filled(row) <= (width > 1) or is_comment(row):
                    self._skipped += [number] * bool(filled(row))
                    continue
                if len(row) < width or filled(row[width:]):
                    if self._reading.formats:
                        self._ragged.append(number)
                        continue
                    raise InputError(
                        f"Row {number} of {self._source} has {len(row)} cells, and the table has "
                        f"{width} columns. Correct the row, with quotes around any cell that holds "
                        "the separator; or give --separator or --header."
                    )
            kept.append(row[:width])
            numbers.append(number)
        if kept:
            columns = [pa.array(cells, pa.string()) for cells in zip(*kept, strict=True)]
            self.add_columns(columns, np.array(numbers))

    def add_columns(self, columns: Sequence[Any], numbers: np.ndarray) -> None:
        self._cells += len(numbers) * len(columns)
        what = f"{self._source} has at least {{}} cells"
        limits.check(self._cells, limits.CELLS, what, "Use fewer rows or columns.")
        for name, mark, cells in zip(self._names, self._marks, columns, strict=True):
            if self._reading.formats:
                column = by_cell.parsed(
                    cells, self._kinds.get(name), self._reading, self._commas_likely
                )
                self._blocks.setdefault(name, []).append(column)
            else:
                self._parsers.setdefault(name, ColumnParser(mark, name in self._coded)).add(cells)
        self._numbers.append(numbers)

    def sheet(self, account: list[str]) -> Sheet:
        if not self._numbers:
            raise InputError(f"{self._source} has no rows below its header. Add the data.")
        columns = {name: join_columns(blocks) for name, blocks in self._blocks.items()}
        named, infers = named_columns(self._names, self._reading), self._reading.formats is None
        for name, parser in self._parsers.items():
            columns[name], notes = parser.finish(f"{self._source}, column '{name}'", name in named)
            self._notes += notes
            pa.default_memory_pool().release_unused()
        numbers = np.concatenate(self._numbers)
        counts = np.zeros(len(numbers), np.int32)
        for column in columns.values():
            counts += ~column.is_blank
        other = self._summaries(columns, counts, numbers) if infers else np.zeros(len(counts), bool)
        if self.layout.header is not None:
            other |= _repeated_headers(columns, self.layout.header)
        if not (kept := (counts > 0) & ~other).any():
            raise InputError(f"{self._source} has no rows below its header. Add the data.")
        if not kept.all():
            for name in columns:  # one at a time, to hold no second copy
                columns[name] = columns[name][kept].pruned()
        if self._header is not None and infers:
            unnamed = [n for n, given in zip(self._names, self._header, strict=True) if not given]
            columns = {n: c for n, c in columns.items() if not (n in unnamed and c.is_blank.all())}
        origin = np.stack([np.zeros_like(numbers), numbers], 1)[kept]
        headed = self._header is not None
        table = Table(columns, tuple(columns), (self._source,), origin, headed, self._renamed)
        layout = self.layout
        account = [*account, *["decimal commas"] * ("," in self._marks)]
        account.append("no header" if layout.header is None else f"header in row {layout.start}")
        if skipped := sorted([*self._skipped, *numbers[other].tolist()]):
            text = f"Skipped as a title, header, note or total: {rows_of(skipped, self._source)}."
            self._notes.append(Note(text, NoteKind.LEFT_OUT))
        if self._ragged:
            rows = rows_of(self._ragged, self._source)
            text = f"Left out for having too few or too many cells: {rows}."
            self._notes.append(Note(text, NoteKind.DOUBT))
        return Sheet(table, account, self._notes, layout.start + 1)

    def _summaries(
        self, columns: dict[str, Column], counts: np.ndarray, numbers: np.ndarray
    ) -> np.ndarray:
        """Mark the totals, means and footnotes to leave out: fewer, among rows to predict."""
        is_summary, reading = summary_rows(list(columns.values()), counts), self._reading
        if not reading.expected:
            return is_summary
        carried = unused_columns(self._names, reading) | coded_columns(self._names, reading)
        categorical = {
            name for wanted in reading.categorical for name in matching(wanted, self._names)
        }
        not_numeric = carried | categorical
        is_unfit = unfit_for_prediction(
            is_summary,
            [column for name, column in columns.items() if name not in not_numeric],
            [columns[name] for name in categorical],
        )
        if (doubted := numbers[is_summary & ~is_unfit & (counts > 1)]).size:
            text = f"Like a total or a mean, but used as data: {rows_of(doubted, self._source)}."
            self._notes.append(Note(text, NoteKind.DOUBT))
        return is_unfit


def _repeated_headers(columns: dict[str, Column], header: Row) -> np.ndarray:
    """As there are in files that were pasted together."""
    rows = np.ones(len(next(iter(columns.values())).numbers), bool)
    for column, name in zip(columns.values(), header, strict=True):
        if name and rows.any():
            rows &= name in column.texts and column.codes == column.texts.index(name)
    return rows
