"""From the text of cells to numbers, a column at a time."""

import re
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from unskew.core.errors import InputError
from unskew.data.names import tidy, value_key
from unskew.data.table import Column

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


def parse_cells(cells: Any, mark: str, keep_codes: bool = False) -> Column:
    """An Arrow array of strings as a column. `keep_codes` leaves the likes of 007 as text."""
    if not keep_codes and (plain := _plain_numbers(cells, mark)) is not None:
        return Column(plain)
    cells = pc.utf8_trim(cells.fill_null(""), _SPACE)
    if not keep_codes and (plain := _plain_numbers(cells, mark)) is not None:
        return Column(plain)
    coded = cells.dictionary_encode()
    distinct, index = coded.dictionary, coded.indices.to_numpy()
    bare = _bare(distinct)
    numeric = _matches(bare, _NUMBER[mark])
    if keep_codes:
        numeric = numeric & ~_matches(distinct, r"^0\d|^\d{16,}$|[%$€£¥₹(]")
    digits = pc.replace_substring_regex(bare.filter(numeric), rf"[^\deE+\-{mark}]", "")
    values = np.full(len(distinct), np.nan)
    values[numeric] = pc.replace_substring(digits, ",", ".").cast(pa.float64()).to_numpy()
    values[_matches(distinct, "%$")] /= 100
    values[np.isinf(values)] = np.nan
    is_text = np.isnan(values) & _matches(distinct, r"(?s).")
    place: dict[str, int] = {}
    codes = np.full(len(distinct), -1, np.int32)
    codes[is_text] = [
        place.setdefault(tidy(text), len(place)) for text in distinct.filter(is_text).to_pylist()
    ]
    return Column(values[index], codes[index] if place else None, list(place))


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
