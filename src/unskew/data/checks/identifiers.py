"""Columns that name people rather than describe them: names, record numbers and free text."""

import re
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from unskew.core.errors import quoted
from unskew.core.notes import Note, NoteKind
from unskew.data.readers.tables.cells import MISSING, blanked
from unskew.data.table import Column, Table
from unskew.privacy.cells import Tally

_PERSON_HEADER = re.compile(
    r"(?i)(pat(ient)?|u?subj(ect)?|person|participant|customer|user|member|record)"
    r"[ _.-]?(id|no|nr|nbr|num|number|code|key|name)?"
    r"|(first|last|full|given|family|sur|fore|vor|nach)?[ _.-]?name"
    r"|(case|chart|nhs|insurance)[ _.-]?(no|nr|num|number)|e-?mail|(tele)?phone|mrn|ssn|pid"
)
_ID_HEADER = re.compile(r"(?i:(^|[^a-z])(id|uuid|mrn|ssn)$|^id[^a-z]|^index$)|[a-z]I[Dd]$")
_FULL_NAME = re.compile(r"[^\W\d_a-z][^\W\d_]+,?( [^\W\d_][\w.'-]*){1,2}")
FEWEST_PEOPLE = 5  # different values, in a column whose header says that it names people
FEWEST_IDS = 13  # different values, in any other
MOST_ROWS_AN_ID = 20  # beyond that, a column called "ward_id" is more likely a category
LARGEST_SHARE = 0.1  # of the rows. A category has a commonest value, and no patient has so many
FEWEST_REPEATS = 0.05  # of the rows
FEWEST_JUDGED_ROWS, JUDGED_ROWS = 10, 2000
LONG_NUMBER = 10_000  # years and ages are smaller


def names_people(
    header: str, tally: Tally, codes: np.ndarray, others: Iterable[Column] | None
) -> bool:
    """Tell whether a column of words holds identifiers or free text.

    Without `--group`, one person's rows look like many people's, so weaker signs count. `others`
    are then the other columns, and otherwise None.
    """
    values, rows = len(tally.names), tally.rows.sum()
    if rows >= FEWEST_JUDGED_ROWS and tally.rows[tally.people == 1].sum() > 0.9 * rows:
        return True
    if _PERSON_HEADER.fullmatch(header) and values > 2:
        return True
    if values < FEWEST_IDS or rows > MOST_ROWS_AN_ID * values:
        return False
    if _ID_HEADER.search(header):
        return True
    is_even, mostly_single = _is_even(tally.rows), rows < 2 * values
    if others is None or not (is_even or mostly_single):
        return False
    in_runs = is_even and np.count_nonzero(np.diff(codes[codes >= 0])) < values
    full_names = sum(map(bool, map(_FULL_NAME.fullmatch, tally.names))) > 0.8 * values
    return bool(in_runs or full_names or any(_goes_with(codes, other) for other in others))


def numbers_people(header: str, values: np.ndarray) -> tuple[bool, bool]:
    """Tell whether a column of numbers surely holds identifiers, and whether it may."""
    head = values[:JUDGED_ROWS]
    if len(head) < FEWEST_JUDGED_ROWS or (head % 1 != 0).any():
        return False, False
    distinct = np.unique(head)
    if _PERSON_HEADER.fullmatch(header) or _ID_HEADER.search(header):
        many = len(distinct) >= min(FEWEST_IDS, len(head))
        return many and len(head) <= MOST_ROWS_AN_ID * len(distinct), many
    if len(distinct) < len(head):
        return False, False
    is_serial = np.ptp(head) < 3 * len(values) * np.diff(distinct).min()
    may_be = np.ptp(values) < 3 * len(values) or (np.diff(head) > 0).all()
    return bool(is_serial and distinct[0] >= LONG_NUMBER), bool(may_be)


def repeating_identifiers(
    table: Table, headers: Sequence[str], site: Column | None = None
) -> Iterator[tuple[str, np.ndarray]]:
    """Yield each column that seems to name a person with several rows, and its rows' numbers.

    Either its header says so, or its many values each go with one value of another such column,
    as a name goes with a date of birth. A blank cell has the number −1.
    """
    for header in headers:
        column, is_person = table.columns[header], _PERSON_HEADER.fullmatch(header)
        is_named = is_person or _ID_HEADER.search(header)
        if not (is_named or len(column.texts) >= FEWEST_IDS or _are_long(column.numbers)):
            continue
        if column.dated or (column.numbers % 1 > 0).any():
            continue
        ids = _numbered(blanked(column, MISSING, ()))
        if site is not None:  # each site may count from 1
            ids = np.where(ids < 0, -1, ids + (_numbered(site) + 1) * (ids.max() + 1))
        sizes = np.unique(ids[ids >= 0], return_counts=True)[1]
        fewest = FEWEST_PEOPLE if is_person else max(FEWEST_IDS, sizes.sum() / MOST_ROWS_AN_ID)
        if not fewest <= len(sizes) <= (1 - FEWEST_REPEATS) * sizes.sum():
            continue
        others = (table.columns[other] for other in headers if other != header)
        if is_named or (_is_even(sizes) and any(_goes_with(ids, other) for other in others)):
            yield header, ids


def repeated_id_notes(
    table: Table, headers: Sequence[str], site: Column | None, trains: bool = True
) -> list[str]:
    """Warn of each column that looks like a patient's id with repeats, dropped or not."""
    harm = "one patient is both trained and tested on, and every score flatters"
    if not trains:
        harm = "one patient counts as several people, and intervals are too narrow"
    return [
        Note(
            f"Column '{header}' looks like an id that repeats: {len(np.unique(ids[ids >= 0])):,} "
            f"values in {(ids >= 0).sum():,} rows of {table.sources[0]}. If it names the patient, "
            f"give --group {quoted(header)}. Otherwise {harm}.",
            NoteKind.DOUBT,
            f"column {header}",
        )
        for header, ids in repeating_identifiers(table, headers, site)
    ]


def determines(ids: np.ndarray, values: np.ndarray) -> bool:
    """Tell whether all the rows with one id have one value."""
    pairs = np.unique(np.stack([ids, values])[:, ids >= 0], axis=1)
    return len(np.unique(pairs[0])) == pairs.shape[1]


def _goes_with(ids: np.ndarray, other: Column) -> bool:
    head = ids[:JUDGED_ROWS]
    values = _numbered(other[:JUDGED_ROWS])
    repeats = len(np.unique(head)) <= len(head) - FEWEST_JUDGED_ROWS
    return repeats and len(np.unique(values)) >= FEWEST_IDS and determines(head, values)


def _is_even(sizes: np.ndarray) -> bool:
    return bool(sizes.max() <= LARGEST_SHARE * sizes.sum() and sizes.mean() >= 2)


def _are_long(numbers: np.ndarray) -> bool:
    head = numbers[:JUDGED_ROWS]
    return bool((head >= LONG_NUMBER).any() and not (head < LONG_NUMBER).any())


def _numbered(column: Column) -> np.ndarray:
    numbers = np.unique(column.numbers, return_inverse=True)[1] + len(column.texts)
    return np.where(np.isnan(column.numbers), -1 if column.codes is None else column.codes, numbers)
