"""From the text of cells to numbers, a column at a time."""

import re
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from unskew.core.errors import InputError
from unskew.core.notes import Note, NoteKind
from unskew.data.names import tidy, value_key
from unskew.data.table import Column, join_columns

# As `value_key` writes them. The second kind could be the name of a class.
SURELY_MISSING = frozenset(
    {"", "?", "??", ".", "..", "na", "n/a", "n.a", "nan", "-nan", "nat", "null", "(null)", "\\n"}
    | {"<na>", "#na", "#n/a", "#null!", "#div/0!", "#value!", "#ref!", "#num!", "#name?", "#nv"}
    | {"missing", "(blank)", "k.a"}
)
MISSING = SURELY_MISSING | {"-", "--", "---", "none", "nil", "unknown", "not available"}
MARKS = {"point": ".", "comma": ","}

_SPACE = " \t\r\n\u00a0\u202f\u2009\u200b\ufeff"
_COMMON_GAPS = pa.array(["", "?", "NA", "N/A", "NaN", "nan", "NULL", "null"])
_GROUPING = " '’\u00a0\u202f\u2009"
_ORNAMENTS = r"[$€£¥₹%\s\x{a0}\x{202f}]"
_EITHER_MARK = r"^[+-]?[1-9]\d{0,2}[.,]\d{3}$"
_SURELY_POINT = re.compile(r" ?-?(0\.\d+|\d+\.(\d\d?|\d{4,}))")


def _number_pattern(mark: str) -> str:
    group = re.escape("," if mark == "." else ".")
    whole = rf"(\d+|[1-9]\d{{0,2}}([{group}{_GROUPING}]\d{{3}})+|[1-9]\d?(,\d\d)+,\d{{3}})"
    return rf"^[+-]?({whole}([{mark}]\d*)?|[{mark}]\d+)([eE][+-]?\d+)?$"


_NUMBER = {mark: _number_pattern(mark) for mark in ".,"}


def _bare(cells: Any) -> Any:
    """Without currency and percent signs, and with a plain minus in front."""
    for pattern, replacement in (
        (r"^[−–]", "-"),
        (r'^="(.*)"$|^\'(.*)$', r"\1\2"),
        (r"^\((.*)\)$", r"-\1"),
        (rf"^([+-]?){_ORNAMENTS}+|{_ORNAMENTS}+$", r"\1"),
        (r"^([\d.,]+)-$", r"-\1"),
    ):
        cells = pc.replace_substring_regex(cells, pattern, replacement)
    return cells


def _matches(cells: Any, pattern: str) -> np.ndarray:
    return pc.match_substring_regex(cells, pattern).to_numpy(zero_copy_only=False)


def look_numeric(cells: Sequence[str]) -> np.ndarray:
    """Whether each cell is a number with either decimal mark, or a date."""
    bare = _bare(pc.utf8_trim(pa.array(cells, pa.string()), _SPACE))
    return _matches(bare, rf"{_NUMBER['.']}|{_NUMBER[',']}|^\d{{1,4}}[-/.]\d\d?[-/.]\d{{1,4}}")


def decimal_marks(
    columns: Iterable[tuple[str, Sequence[str]]],
    stated: str | None,
    source: str,
    commas_likely: bool = False,
) -> list[str]:
    """Each column's mark: the one that its cells show, or the stated one, or that of the others."""
    evidence = {name: _evidence(cells) for name, cells in columns}
    marks = {MARKS[stated]} if stated else {mark for mark, _ in evidence.values() if mark}
    for name, (mark, doubt) in evidence.items():
        if doubt and not mark and len(marks) != 1 and (commas_likely or "," in doubt):
            raise InputError(
                f"In {source}, column '{name}' has {doubt}, where the mark may set off decimals or "
                "thousands. Say which mark is the decimal one: --decimal point or --decimal comma."
            )
    usual = "," if marks == {","} else "."
    return [mark or usual for mark, _ in evidence.values()]


def _evidence(column: Sequence[str]) -> tuple[str | None, str | None]:
    """The mark that the cells show, and a cell that could have either."""
    cells = [cell for cell in dict.fromkeys(column) if "," in cell or "." in cell]
    if not cells:
        return None, None
    if _SURELY_POINT.fullmatch(cells[0]) and not any("," in cell for cell in cells):
        return ".", None
    bare = _bare(pc.utf8_trim(pa.array(cells, pa.string()), _SPACE))
    point, comma = (_matches(bare, _NUMBER[mark]) for mark in ".,")
    if 2 * (point | comma).sum() < len(cells):
        return None, None
    either = np.flatnonzero(_matches(bare, _EITHER_MARK))
    points, commas = (point & ~comma).sum(), (comma & ~point).sum()
    mark = None if not points + commas else "." if points >= commas else ","
    return mark, cells[either[0]].strip() if either.size else None


class ColumnParser:
    """Takes a column's cells block by block, and then settles those that are written unlike most.

    `keep_codes` leaves the likes of 007 as text.
    """

    def __init__(self, mark: str, keep_codes: bool = False) -> None:
        self._mark, self._keep_codes = mark, keep_codes
        self._parts: list[Column] = []
        self._percents: list[np.ndarray] = []
        self._doubt: str | None = None  # a cell whose mark was taken to set off thousands

    def add(self, cells: Any) -> None:
        """`cells` is an Arrow array of strings."""
        start = sum(len(part.numbers) for part in self._parts)
        column, percents, doubt = _parse(cells, self._mark, self._keep_codes)
        self._parts.append(column)
        self._percents.append(start + percents)
        self._doubt = self._doubt or doubt

    def finish(self, place: str, as_written: bool = False) -> tuple[Column, list[str]]:
        """The column, which `place` names, and notes on it."""
        column, self._parts = join_columns(self._parts), []
        if as_written or self._keep_codes:
            return column, []
        column, notes = self._with_one_scale(column, place)
        column, more = self._with_either_mark(column, place)
        return column, notes + more

    def _with_one_scale(self, column: Column, place: str) -> tuple[Column, list[str]]:
        """45% and 45 are one value. So are 45% and 0.45, and the sizes tell which is meant."""
        if not (rows := np.concatenate(self._percents)).size:
            return column, []
        numbers, signed = column.numbers.copy(), np.zeros(len(column.numbers), bool)
        signed[rows] = True
        bare = ~signed & ~np.isnan(numbers) & (numbers != 0)
        usual = np.abs(numbers[signed]).mean()
        if not bare.any() or np.abs(numbers[bare]).mean() <= (10 * usual or 1):
            return column, []
        if bare.sum() >= len(rows):
            numbers[signed], how = np.round(numbers[signed] * 100, 12), "45"
        else:
            numbers[bare], how = numbers[bare] / 100, "0.45"
        text = (
            f"In {place} has a percent sign in only some cells. Both 45% and 45 are read as {how}."
        )
        return Column(numbers, column.codes, column.texts), [Note(text, NoteKind.DOUBT)]

    def _with_either_mark(self, column: Column, place: str) -> tuple[Column, list[str]]:
        """2,5 among the likes of 2.5 is a number, and the other way round."""
        other = "," if self._mark == "." else "."
        texts = [text for text in column.texts if other in text and re.search(r"\d", text[-3:])]
        if not texts or np.isnan(column.numbers).all():
            return column, []
        values = parse_cells(pa.array(texts, pa.string()), other).numbers.tolist()
        meanings = {
            text: value for text, value in zip(texts, values, strict=True) if value == value
        }
        mended = column.resolved(meanings)
        if not meanings or 4 * mended.without(MISSING).is_text.sum() > len(column.numbers):
            return column, []
        if self._doubt:
            raise InputError(
                f"In {place} has both decimal marks, so {self._doubt} may have decimals or "
                "thousands. Write the column with one mark."
            )
        text = f"In {place} has both decimal marks, as in {next(iter(meanings))}. Both are read."
        return mended, [text]


def parse_cells(cells: Any, mark: str) -> Column:
    """An Arrow array of strings as a column, each cell by itself."""
    return _parse(cells, mark, False)[0]


def each_text(cells: Any) -> Column:
    """Keep each cell as it is written."""
    coded = pc.utf8_trim(cells.fill_null(""), _SPACE).dictionary_encode()
    texts = coded.dictionary
    column = _with_texts(np.full(len(texts), np.nan), texts, _matches(texts, r"(?s)."))
    return column[coded.indices.to_numpy()]


def each_number(cells: Any, stated: str | None, commas_likely: bool) -> Column:
    """Parse numbers, each by itself: with the stated decimal mark, or else with the other one.

    Where none is stated, a cell whose mark may as well set off thousands stays text.
    """
    mark = MARKS[stated or "point"]
    words = each_text(cells)
    texts = pa.array(words.texts, pa.string())
    own, other = (_parse(texts, m, False, quick=False)[0] for m in (mark, ".,".replace(mark, "")))
    values = np.where(np.isnan(own.numbers), other.numbers, own.numbers)
    if stated is None:
        bare = _bare(texts)
        values[_matches(bare, _EITHER_MARK) & (commas_likely | _matches(bare, ","))] = np.nan
    numbers = zip(words.texts, values.tolist(), strict=True)
    return words.resolved({text: number for text, number in numbers if number == number})


def _parse(
    cells: Any, mark: str, keep_codes: bool, quick: bool = True
) -> tuple[Column, np.ndarray, str | None]:
    """The column, its rows with a percent sign, and any cell such as 1,234 that was read as 1234."""
    none, quick = np.empty(0, np.int64), quick and not keep_codes
    if quick and (plain := _plain_numbers(cells, mark)) is not None:
        return Column(plain), none, None
    cells = pc.utf8_trim(cells.fill_null(""), _SPACE)
    if quick and (plain := _plain_numbers(cells, mark)) is not None:
        return Column(plain), none, None
    coded = cells.dictionary_encode()
    distinct, index = coded.dictionary, coded.indices.to_numpy()
    bare = _bare(distinct)
    numeric = _matches(bare, _NUMBER[mark])
    if keep_codes:
        numeric = numeric & ~_matches(distinct, r"^0\d|^\d{16,}$|[%$€£¥₹(]")
    digits = pc.replace_substring_regex(bare.filter(numeric), rf"[^\deE+\-{mark}]", "")
    values = np.full(len(distinct), np.nan)
    values[numeric] = pc.replace_substring(digits, ",", ".").cast(pa.float64()).to_numpy()
    percent = _matches(distinct, "%$") & numeric
    values[percent] /= 100
    values[np.isinf(values)] = np.nan
    is_text = np.isnan(values) & _matches(distinct, r"(?s).")
    doubts = bare.filter(_matches(bare, _EITHER_MARK) & ~_matches(bare, re.escape(mark)))
    column = _with_texts(values, distinct, is_text)[index]
    return column, np.flatnonzero(percent[index]), doubts[0].as_py() if len(doubts) else None


def _with_texts(values: np.ndarray, cells: Any, is_text: np.ndarray) -> Column:
    place: dict[str, int] = {}
    codes = np.full(len(cells), -1, np.int32)
    texts = map(tidy, cells.filter(is_text).to_pylist())
    codes[is_text] = [place.setdefault(text, len(place)) for text in texts]
    return Column(values, codes if place else None, list(place))


def _plain_numbers(cells: Any, mark: str) -> np.ndarray | None:
    """The quick way, for cells that hold nothing but bare numbers and the commonest gaps."""
    try:
        _cast(cells[:16], mark)  # a cast that fails is slow to do so
        numbers = _cast(cells, mark).to_numpy(zero_copy_only=False)
    except ValueError:
        return None
    return None if np.isinf(numbers).any() else numbers


def _cast(cells: Any, mark: str) -> Any:
    if mark == ",":
        if pc.any(pc.match_substring(cells, ".")).as_py():
            raise ValueError("points among decimal commas")
        cells = pc.replace_substring(cells, ",", ".")
    gaps = pc.is_in(cells, _COMMON_GAPS)
    return (pc.if_else(gaps, None, cells) if gaps.true_count else cells).cast(pa.float64())


def blanked(column: Column, words: frozenset[str], extra: Sequence[str]) -> Column:
    """With the spellings of "missing" made blank. `extra` may hold numbers, such as -999."""
    keys = words | {value_key(word) for word in extra}
    codes = parse_cells(pa.array(extra, pa.string()), ".").numbers if extra else np.empty(0)
    if codes.size and not column.dated and (hit := np.isin(column.numbers, codes)).any():
        column = Column(np.where(hit, np.nan, column.numbers), column.codes, column.texts)
    return column.without(keys)
