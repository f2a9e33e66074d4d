"""Numbers that seem to stand for "not measured", such as 9999 and -99."""

import re
from collections.abc import Iterator, Sequence

import numpy as np

from unskew.core.errors import listed
from unskew.core.notes import Note, NoteKind
from unskew.data.names import matching, missing_option, number_text
from unskew.data.read_options import ReadOptions
from unskew.data.table import Table

SAMPLE_ROWS = 20_000
FEWEST_ROWS = 15
FEW_VALUES = 12
MOST_CODES = 3  # at one end of a column, as in 997, 998 and 999
LARGEST_PERCENTAGE = 100
_NINES = re.compile(r"-?(9+(\.9+)?|9+[678])")


def gap_code_notes(tables: Sequence[Table], reading: ReadOptions) -> list[str]:
    found: dict[tuple[str, str], str] = {}
    for table in tables:
        named = {name for wanted in reading.categorical for name in matching(wanted, table.headers)}
        for name, column in table.columns.items():
            if name not in named and not column.dated:
                for code in gap_codes(column.numbers):
                    found.setdefault((name, number_text(code)), table.sources[0])
    if not found:
        return []
    options = " ".join(missing_option(*entry) for entry in list(found)[:5])
    codes = listed(map("=".join, found))
    text = (
        f"In {listed(dict.fromkeys(found.values()))}, these numbers lie apart from all others of "
        f"their column, as a code for a missing value does: {codes}. They are used as "
        f"they stand. If they are codes, add {options}"
    )
    return [Note(text, NoteKind.DOUBT)]


def is_written_as_code(text: str) -> bool:
    """Tell whether a value is one of the usual codes for missing, such as 99, 998 and −9."""
    return bool(_NINES.fullmatch(text)) and not 0 < float(text) < 97


def sure_gap_codes(numbers: np.ndarray) -> list[float]:
    """List the numbers that are both written as codes and far from all the others."""
    values, counts = np.unique(numbers[~np.isnan(numbers)], return_counts=True)
    ends = {*values[:MOST_CODES].tolist(), *values[-MOST_CODES:].tolist()}
    if not (suspects := {end for end in ends if is_written_as_code(number_text(end))}):
        return []
    is_suspect = np.isin(values, list(suspects))
    if counts[~is_suspect].sum() < FEWEST_ROWS:
        return []
    reach = max(2 * np.abs(values[~is_suspect]).max(), LARGEST_PERCENTAGE)
    recurring = values[is_suspect & (counts > 1) & (np.abs(values) > reach)].tolist()
    return sorted(suspects & {*gap_codes(numbers), *recurring})


def gap_codes(numbers: np.ndarray) -> Iterator[float]:
    """A code is at one end of the column, far from the rest, and recurs or is written like one."""
    sample = numbers[:: len(numbers) // SAMPLE_ROWS + 1]
    values, counts = np.unique(sample[~np.isnan(sample)], return_counts=True)
    if counts.sum() < FEWEST_ROWS:
        return
    for order in (slice(None), slice(None, None, -1)):
        for many in range(min(MOST_CODES, len(values) - 2), 0, -1):
            if _are_codes(values[order], counts[order], many):
                yield from values[order][:many].tolist()
                break


def _are_codes(values: np.ndarray, counts: np.ndarray, many: int) -> bool:
    """Whether the first `many` of the distinct values are."""
    codes, rest, rows = values[:many], values[many:], counts[:many]
    gap, share = abs(codes[-1] - rest[0]), rows.sum() / counts.sum()
    nines = all(_NINES.fullmatch(number_text(code)) for code in codes.tolist())
    if not (nines or (codes % 1 == 0).all()):
        return False
    with np.errstate(over="ignore", invalid="ignore"):
        span = abs(rest[-1] - rest[0])
        negative = codes.max() < 0 <= rest.min()
        if len(rest) <= FEW_VALUES:  # the others may be codes themselves, as 3, 6 and 7 are
            return (nines or negative) and gap >= max(3, 0.75 * span) and rows.min() > 1
        if gap > 3 * span:
            return nines or rows.min() > 2
        if rows.min() < 3 or share < 0.02:
            return False
        mean = np.average(rest, weights=counts[many:])
        deviation = np.sqrt(np.average((rest - mean) ** 2, weights=counts[many:]))
        far = (
            many == 1 and gap > deviation and abs(codes[0] - mean) > (3 if nines else 4) * deviation
        )
        # A heap of zeros is often real, and so is one at the top of a scale.
        heap = far and share < 0.5 and (nines or codes[0] == 0)
        return heap or (negative and (nines or gap > deviation))
