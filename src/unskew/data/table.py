"""A table in memory. What each column means is left open until the sites agree on a schema."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from unskew.data.names import header_key, merge_spellings, number_text, value_key

TRUTHS = {"true": 1.0, "false": 0.0, "yes": 1.0, "no": 0.0, "y": 1.0, "n": 0.0}


@dataclass(frozen=True)
class Column:
    """A cell is a number, a text (its code is its place in `texts`) or neither: NaN and -1."""

    numbers: np.ndarray
    codes: np.ndarray | None = None
    texts: Sequence[str] = ()
    dated: bool = False  # the numbers are days since 1970

    def __getitem__(self, rows: np.ndarray | slice) -> "Column":
        codes = None if self.codes is None else self.codes[rows]
        return Column(self.numbers[rows], codes, self.texts, self.dated)

    @property
    def is_text(self) -> np.ndarray:
        return np.zeros(len(self.numbers), bool) if self.codes is None else self.codes >= 0

    @property
    def is_blank(self) -> np.ndarray:
        return np.isnan(self.numbers) & ~self.is_text

    def text_counts(self) -> dict[str, int]:
        if self.codes is None:
            return {}
        codes, counts = np.unique(self.codes[self.codes >= 0], return_counts=True)
        return {self.texts[c]: n for c, n in zip(codes.tolist(), counts.tolist(), strict=True)}

    def resolved(self, meanings: dict[str, float]) -> "Column":
        """With some texts turned into numbers, or into blanks by NaN."""
        if self.codes is None or not meanings:
            return self
        stays = np.array([*(text not in meanings for text in self.texts), False])
        values = np.array([*(meanings.get(text, np.nan) for text in self.texts), np.nan])
        numbers = np.where(self.codes >= 0, values[self.codes], self.numbers)
        codes = np.where(stays, np.cumsum(stays) - 1, -1).astype(np.int32)[self.codes]
        texts = [text for text in self.texts if text not in meanings]
        return Column(numbers, codes if texts else None, texts, self.dated)

    def pruned(self) -> "Column":
        """Without the texts that no row has."""
        used = self.text_counts()
        return self.resolved({text: np.nan for text in self.texts if text not in used})

    def without(self, keys: Collection[str]) -> "Column":
        return self.resolved({text: np.nan for text in self.texts if value_key(text) in keys})

    def as_numbers(self) -> "Column":
        """Yes and no count as 1 and 0. Other texts remain."""
        used = self.text_counts()
        return self.resolved({t: TRUTHS[k] for t in used if (k := value_key(t)) in TRUTHS})

    def as_names(self) -> tuple[dict[str, int], np.ndarray]:
        """The distinct values in order, with their counts; and each row's place there, or -1."""
        numeric = ~np.isnan(self.numbers)
        values, inverse, counts = np.unique(
            self.numbers[numeric], return_inverse=True, return_counts=True
        )
        written = list(map(_date_text if self.dated else number_text, values.tolist()))
        texts = self.text_counts()
        names = merge_spellings([texts, dict(zip(written, counts.tolist(), strict=True))])
        place = {value_key(name): index for index, name in enumerate(names)}
        codes = np.full(len(numeric), -1, np.int64)
        if self.codes is not None:
            own = [place[value_key(text)] if text in texts else -1 for text in self.texts]
            codes = np.array([*own, -1])[self.codes]
        codes[numeric] = np.array([place[value_key(text)] for text in written], np.int64)[inverse]
        return names, codes


def _date_text(days: float) -> str:
    return str(np.datetime64(round(days * 86400), "s")).removesuffix("T00:00:00")


def join_columns(parts: Sequence[Column]) -> Column:
    if len(parts) == 1:
        return parts[0]
    numbers, dated = np.concatenate([p.numbers for p in parts]), any(p.dated for p in parts)
    place: dict[str, int] = {}
    codes = []
    for part in parts:
        own = np.array([*(place.setdefault(t, len(place)) for t in part.texts), -1], np.int32)
        codes.append(own[-1:].repeat(len(part.numbers)) if part.codes is None else own[part.codes])
    return Column(numbers, np.concatenate(codes) if place else None, list(place), dated)


@dataclass(frozen=True)
class Table:
    columns: dict[str, Column]
    headers: tuple[str, ...]  # all that the file has, in its order, whatever `columns` keeps
    sources: tuple[str, ...]
    origin: np.ndarray  # for each row: its place in `sources`, and its row number there
    headed: bool = True
    other_headers: tuple[str, ...] = ()  # of the files joined to it, and the targets of edits

    def __len__(self) -> int:
        return len(self.origin)

    def __getitem__(self, rows: np.ndarray) -> "Table":
        columns = {name: column[rows] for name, column in self.columns.items()}
        return replace(self, columns=columns, origin=self.origin[rows])

    @property
    def shape(self) -> tuple[int, int]:
        return len(self), len(self.columns)

    @cached_property
    def _by_key(self) -> dict[str, Column]:
        return {header_key(name): column for name, column in self.columns.items()}

    def column(self, name: str) -> Column:
        """It is blank if the table lacks it, as one site's may."""
        return self._by_key.get(header_key(name)) or Column(np.full(len(self), np.nan))

    def has(self, name: str) -> bool:
        return header_key(name) in self._by_key

    def place_of(self, row: int) -> str:
        source, number = self.origin[row]
        return f"row {number} of {self.sources[source]}"

    def contents(self) -> Iterator[np.ndarray]:
        """All that the table holds, for a digest."""
        for name, column in self.columns.items():
            yield np.frombuffer(repr((name, list(column.texts))).encode(), np.uint8)
            yield from (part for part in (column.numbers, column.codes) if part is not None)


def join_tables(parts: Sequence[Table], usual: Table) -> Table:
    """Tables with the same columns, one below the other, in the form of `usual`."""
    order, known = list(usual.columns), set(usual.headers)
    if len(parts) == 1 and parts[0] is usual:
        return usual
    first = np.cumsum([0, *(len(part.sources) for part in parts)])
    return replace(
        parts[0],
        columns={name: join_columns([part.column(name) for part in parts]) for name in order},
        headers=usual.headers,
        headed=usual.headed,
        other_headers=tuple({h: None for p in parts for h in p.headers if h not in known}),
        sources=tuple(source for part in parts for source in part.sources),
        origin=np.concatenate([p.origin + np.array([first[i], 0]) for i, p in enumerate(parts)]),
    )
