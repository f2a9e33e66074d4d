"""Holding a site's table, as it was read, to the columns that a study expects."""

import difflib
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

from unskew.core.errors import listed
from unskew.data.checks.fit.column import findings_in
from unskew.data.checks.fit.constants import missing_everywhere
from unskew.data.checks.fit.expected import Cells, Expected
from unskew.data.checks.fit.findings import Finding, Kind
from unskew.data.checks.fit.levels import SYNONYMS
from unskew.data.checks.fit.quantities import quantity_of
from unskew.data.names import gaps_of, header_key, matching, rename_option, value_key
from unskew.data.read_options import ReadOptions
from unskew.data.readers.tables.missing_values import input_cells, label_cells, without_gaps
from unskew.data.table import TRUTHS, Table

MOST_ABSENT = 100  # columns, beyond which none is looked for under another name
CLOSE_NAME = 0.8  # of difflib's ratio. "age" and "stage" have 0.75
# A column with one of these problems holds something else, whatever it is called.
UNLIKE = {Kind.EMPTY, Kind.NOT_A_NUMBER, Kind.NOT_A_DATE, Kind.EVENT_CODE}
UNLIKE |= {Kind.UNKNOWN_LEVEL, Kind.UNKNOWN_LABEL, Kind.OUT_OF_RANGE}


def findings_in_table(
    table: Table, columns: Sequence[Expected], reading: ReadOptions
) -> Iterator[Finding]:
    """Check each expected column. Of one that `--drop` names, no cell is looked at."""
    dropped = {name for wanted in reading.drop for name in matching(wanted, table.headers)}
    found = {expected.name: matching(expected.name, table.headers) for expected in columns}
    taken = dropped.union(*(found[expected.name] for expected in columns if expected.is_named))
    spare = [name for name in table.headers if name not in taken]
    is_other_table = sum(not names for names in found.values()) > MOST_ABSENT
    for expected in columns:
        names = found[expected.name]
        if not names:
            yield _absent(expected, table, [] if is_other_table else spare, reading)
        elif expected.role == "input" and dropped.issuperset(names):
            text = "The study needs it, and this site's --drop leaves it out."
            advice = "If the study may use it, take it out of --drop."
            yield _missing(expected, table, text, advice, is_meant=True)
        elif len(names) == 1:  # several are one-hot, which the study's own reading checks
            yield from findings_in(cells_of(table, names[0], expected, reading))


def with_stray_rows_named(findings: list[Finding]) -> list[Finding]:
    """Advise deleting a row that alone has words in several columns of numbers, as units would."""
    lone = Counter(f.examples for f in findings if f.kind == Kind.NOT_A_NUMBER and f.rows == 1)
    advice = "Other columns have words in this row too. If it holds units or a note, delete it."
    return [
        replace(finding, advice=advice, options=()) if lone[finding.examples] > 1 else finding
        for finding in findings
    ]


def cells_of(table: Table, name: str, expected: Expected, reading: ReadOptions) -> Cells:
    """Blank a column's missing values, as a study does."""
    column = without_gaps(table.columns[name], gaps_of(name, table.headers, reading), reading)
    is_coded = any(name in matching(wanted, table.headers) for wanted in reading.categorical)
    if expected.role == "event":
        column = label_cells(column.with_codes())
    elif expected.role == "time" or (expected.role == "label" and not expected.is_analysed):
        column = label_cells(column, expected.entry.categories, is_coded)
    else:
        is_listed = reading.formats is not None and expected.kind == "category"
        column = input_cells(column, reading, is_coded or is_listed)
    return Cells(expected, column, table.origin[:, 1])


def _absent(expected: Expected, table: Table, spare: list[str], reading: ReadOptions) -> Finding:
    """Report a column that the file lacks, and offer a spare one if it seems to be the same."""
    text = "The study needs it, and the file has no such column."
    if not table.headed:
        advice = "The file seems to have no header. Add one, or name its columns with --columns."
        return _missing(expected, table, text, advice)
    alike = [name for name in spare if _is_alike(expected.name, name)]
    if not alike and _has_telling_levels(expected):
        alike = spare
    same = [name for name in alike if _could_be(cells_of(table, name, expected, reading))]
    if len(same) == 1:
        spare.remove(same[0])
        option = rename_option(None, same[0], expected.name)
        return _missing(expected, table, text, f"If '{same[0]}' is the same, rename it.", (option,))
    advice = "Add it to the file."
    if expected.role == "input" and not expected.is_analysed:
        advice = "Add it to the file, if only as an empty column."
    if spare:
        advice += (
            f" If it is there under another name, change that name to {expected.name}, or give "
            f"{rename_option(None, 'THAT-NAME', expected.name)}. The file also has "
            f"{listed(spare, 8)}."
        )
    return _missing(expected, table, text, advice)


def _missing(
    expected: Expected,
    table: Table,
    text: str,
    advice: str,
    options: tuple[str, ...] = (),
    is_meant: bool = False,
) -> Finding:
    """Report an absent column. A model needs it, if only empty, but an analysis can do without.

    There it is a mere remark if its absence `is_meant` by the site, or foreseen by the plan.
    """
    is_foreseen = (expected.entry.optional or expected.is_imputed) and not options
    may_lack = expected.is_analysed and expected.role == "input"
    return Finding(
        expected.name,
        Kind.MISSING_COLUMN,
        len(table),
        text,
        advice,
        options,
        is_problem=not (may_lack and (is_meant or is_foreseen)),
        if_allowed=missing_everywhere(expected) if may_lack else "",
    )


def _is_alike(name: str, other: str) -> bool:
    """Tell whether two headers are spelt alike, share all the words of one, or name one quantity."""
    words, others = (set(re.findall(r"[^\W_]+", text.lower())) for text in (name, other))
    is_close = difflib.SequenceMatcher(None, header_key(name), header_key(other)).ratio()
    is_same_quantity = quantity_of(name) is not None and quantity_of(name) == quantity_of(other)
    return is_close >= CLOSE_NAME or words <= others or others <= words or is_same_quantity


def _has_telling_levels(expected: Expected) -> bool:
    """Tell whether the categories are words that identify a column, as yes and no do not."""
    keys = set(map(value_key, expected.entry.categories))
    is_sex = all(keys & group for group in SYNONYMS[:2])
    is_worded = any(len(key) > 1 and key.isalpha() and key not in TRUTHS for key in keys)
    return (is_sex or is_worded) and not expected.entry.other


def _could_be(cells: Cells) -> bool:
    """Tell whether most of a spare column's values fit."""
    filled = (~cells.column.is_blank).sum()
    return not any(f.kind in UNLIKE and 2 * f.rows > filled for f in findings_in(cells))
