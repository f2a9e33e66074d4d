"""From the text of cells to numbers, a column at a time."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from unskew.core.errors import InputError
from unskew.core.notes import Note, NoteKind
from unskew.data.missing_words import LEVEL_WORDS, MISSING
from unskew.data.names import tidy, value_key
from unskew.data.originals import Original, Originals
from unskew.data.table import Column, join_columns

MARKS = {"point": ".", "comma": ","}

_SPACE = " \t\r\n\u00a0\u202f\u2009\u200b\ufeff"
_COMMON_GAPS = pa.array(["", "?", "NA", "N/A", "NaN", "nan", "NULL", "null"])
_GROUPING = " '’\u00a0\u202f\u2009"
_ORNAMENTS = r"[$€£¥₹%\s\x{a0}\x{202f}]"
_EITHER_MARK = r"^[+-]?[1-9]\d{0,2}[.,]\d{3}$"
# Numbers that may be codes: 0389, 250.0, 250.00, 1E5, and those with more digits than a float has.
_CODE_LIKE = r"^(0\d+(\.\d+)?|\d{1,4}\.\d?0|\d+[eE]\d{1,3}|-?\d{16,})$"
JUDGED_CELLS = 200
FEWEST_TO_SHOW_A_MARK = 5  # different cells, against a greater number that could have either mark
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


class _Evidence(NamedTuple):
    """What a column's different cells say of its decimal mark."""

    mark: str | None = None
    shown: int = 0  # how many cells show that mark
    doubtful: Sequence[str] = ()  # the cells that could have either, such as 1.234


def decimal_marks(
    columns: Iterable[tuple[str, Sequence[str]]],
    stated: str | None,
    source: str,
    commas_likely: bool = False,
) -> list[str]:
    """Each column's mark: the one that its cells show, or the stated one, or that of the others.

    A few cells never decide how a greater number of doubtful ones are read, since they may be slips.
    """
    evidence = {name: _evidence(cells) for name, cells in columns}
    shown = {m: sum(e.shown for e in evidence.values() if e.mark == m) for m in ".,"}
    marks = []
    for name, (mark, count, doubtful) in evidence.items():
        enough = max(min(FEWEST_TO_SHOW_A_MARK, len(doubtful)), 1)
        is_grouping = mark and doubtful and mark not in doubtful[0]
        if mark and count >= (len(doubtful) if is_grouping else enough):
            marks.append(mark)
            continue
        usual = [MARKS[stated]] if stated else [m for m in shown if shown[m] >= enough]
        if doubtful and len(usual) != 1 and (commas_likely or "," in doubtful[0]):
            raise InputError(
                f"In {source}, column '{name}' has {doubtful[0]}, where the mark may set off "
                "decimals or thousands. Say which mark is the decimal one: --decimal point or "
                "--decimal comma."
            )
        marks.append("," if usual == [","] else ".")
    return marks


def _evidence(column: Sequence[str]) -> _Evidence:
    cells = [cell for cell in dict.fromkeys(column) if "," in cell or "." in cell]
    if not cells:
        return _Evidence()
    first = cells[:FEWEST_TO_SHOW_A_MARK]
    is_plain = len(cells) > len(first) and all(map(_SURELY_POINT.fullmatch, first))
    if is_plain and not any("," in cell for cell in cells):
        return _Evidence(".", len(first))
    bare = _bare(pc.utf8_trim(pa.array(cells, pa.string()), _SPACE))
    point, comma = (_matches(bare, _NUMBER[mark]) for mark in ".,")
    if 2 * (point | comma).sum() < len(cells):
        return _Evidence()
    doubtful = [cells[place].strip() for place in np.flatnonzero(_matches(bare, _EITHER_MARK))]
    points, commas = int((point & ~comma).sum()), int((comma & ~point).sum())
    mark = None if not points + commas else "." if points >= commas else ","
    return _Evidence(mark, max(points, commas), doubtful)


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
        usual = np.median(np.abs(numbers[signed]))
        if not bare.any() or np.median(np.abs(numbers[bare])) <= (10 * usual or 1):
            return column, []
        if bare.sum() >= len(rows):
            numbers[signed], how = np.round(numbers[signed] * 100, 12), "45"
        else:
            numbers[bare], how = numbers[bare] / 100, "0.45"
        text = (
            f"In {place} has a percent sign in only some cells. Both 45% and 45 are read as {how}."
        )
        return replace(column, numbers=numbers), [Note(text, NoteKind.DOUBT)]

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
        if not meanings or 4 * blanked(mended, MISSING).is_text.sum() > len(column.numbers):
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
        return Column(plain, originals=_originals(cells, plain)), none, None
    cells = pc.utf8_trim(cells.fill_null(""), _SPACE)
    if quick and (plain := _plain_numbers(cells, mark)) is not None:
        return Column(plain, originals=_originals(cells, plain)), none, None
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
    originals = _originals(pc.if_else(is_text, "", distinct), values)
    column = replace(_with_texts(values, distinct, is_text), originals=originals)[index]
    return column, np.flatnonzero(percent[index]), doubts[0].as_py() if len(doubts) else None


def _originals(cells: Any, numbers: np.ndarray) -> Originals | None:
    """Keep the spelling of the numbers that may be codes, and of the words read as missing."""
    fractions = np.modf(numbers[:JUDGED_CELLS])[0]
    if 2 * (np.abs(fractions - fractions.round(2)) > 1e-6).sum() > JUDGED_CELLS:
        return None  # most have three decimals or more, as measurements do and codes do not
    coded = cells.fill_null("").dictionary_encode()
    texts, index = coded.dictionary, coded.indices.to_numpy()
    is_word = np.zeros(len(texts), bool)
    is_word[index[np.isnan(numbers)]] = True
    if not (kept := _matches(texts, _CODE_LIKE) | (is_word & _matches(texts, "."))).any():
        return None
    pairs = zip(texts.filter(kept).to_pylist(), is_word[kept].tolist(), strict=True)
    values = [Original(text, is_level=not word) for text, word in pairs]
    return Originals.of(np.where(kept, np.cumsum(kept) - 1, -1), values)[index]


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


def blanked(column: Column, words: frozenset[str], extra: Sequence[str] = ()) -> Column:
    """Make the cells with one of `words` blank. They keep their word, in case it is a category."""
    words |= set(map(value_key, extra))
    gaps = {text: place for place, text in enumerate(column.texts) if value_key(text) in words}
    if column.codes is None or not gaps:
        return column
    places = np.full(len(column.texts) + 1, -1)
    places[list(gaps.values())] = range(len(gaps))
    names = [Original(text, value_key(text) in LEVEL_WORDS) for text in gaps]
    written = Originals.of(places[column.codes], names)
    originals = column.originals.over(written) if column.originals else written
    return replace(column.resolved(dict.fromkeys(gaps, np.nan)), originals=originals)
