"""A site's side: summaries of its training rows. No row and no rare value is in them."""

import math
import re
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from unskew.core.streams import stream
from unskew.data import limits
from unskew.data.dataset import Dataset
from unskew.data.lazy import parts_of
from unskew.data.schema.label import label_stats
from unskew.data.schema.messages import (
    ColumnCounts,
    ColumnStats,
    LeakSigns,
    OutlineRequest,
    Question,
    RowSummary,
    SiteOutline,
    SummaryRequest,
)
from unskew.data.schema.public import layout_of
from unskew.data.sparse import is_sparse
from unskew.data.table import Column, Table
from unskew.outcomes.base import OutcomeKind
from unskew.outcomes.cox import EVENT, TIME

FEW_NUMBERS = 12
JUDGED_ROWS = 2000
FEWEST_JUDGED_ROWS = 10
CHUNK_VALUES = 2**22
_IDENTIFIER_NAME = re.compile(r"(?i:(^|[^a-z])(id|uuid|mrn|ssn)$|^id[^a-z]|^index$)|[a-z]I[Dd]$")


def answer(
    question: Question, site: str, dataset: Dataset, rows: np.ndarray
) -> SiteOutline | RowSummary:
    """`rows` are the site's training rows in `dataset.train`."""
    kind, y = dataset.outcome_kind, dataset.train.y[rows]
    if isinstance(question, OutlineRequest):
        outline = _outline(site, dataset, rows)
        if question.layout_only:
            return layout_of(replace(outline, outcome=kind))
        if kind == "classes":
            return outline
        return replace(outline, outcome=kind, label_stats=label_stats(kind, y))
    x = dataset.at_shape(question.shape).train.x
    if isinstance(x, Table):
        return _table_summary(question, x, rows, _sortings(kind, y))
    return RowSummary(_sparse_moments(x[rows]) if is_sparse(x) else _channel_moments(x, rows))


@np.errstate(over="ignore", invalid="ignore")  # the caller names the column that overflows
def pooled(parts: Iterable[ColumnStats]) -> ColumnStats:
    """The moments of all the parts' values together (Chan, Golub and LeVeque, 1979)."""
    count = mean = squares = np.zeros(())
    for part in parts:
        total, gap = count + part.count, part.mean - mean
        share = part.count / np.maximum(total, 1)
        # An overflow times a weight of 0 is NaN, which would pass for a constant column.
        between = np.where(count * share > 0, gap**2 * count * share, 0)
        squares = squares + part.squares + between
        count, mean = total, mean + gap * share
    return ColumnStats(count, mean, squares)


def _sortings(kind: OutcomeKind, y: np.ndarray) -> list[np.ndarray]:
    """The classes into which a column that gives the label away could sort the rows."""
    if kind == "survival":
        return [y[:, EVENT].astype(np.int64), _halves(y[:, TIME])]
    return [_halves(y) if kind == "regression" else y]


def _halves(y: np.ndarray) -> np.ndarray:
    """A column that gives a number away also sorts the rows into its lower and upper half."""
    return (y > np.median(y)).astype(np.int64)


def _outline(site: str, dataset: Dataset, rows: np.ndarray) -> SiteOutline:
    x = dataset.train.x
    y = dataset.train.y[rows] if dataset.classes else rows[:0]
    counts = np.bincount(y, minlength=len(dataset.classes))
    common = site, dataset.form, len(rows), dict(zip(dataset.classes, counts.tolist(), strict=True))
    if isinstance(x, Table):
        columns = tuple(_census(name, column[rows]) for name, column in x.columns.items())
        return SiteOutline(*common, (), "float32", columns, x.headers, x.headed, x.other_headers)
    from_zero = dataset.form != "libsvm" or bool((x[rows].indices == 0).any())
    return SiteOutline(
        *common,
        tuple(x.shape[1:]),
        x.dtype.name,
        counts_from_zero=from_zero,
        resizable=dataset.reshaped is not None,
        parts=parts_of(x),
    )


def _census(name: str, column: Column) -> ColumnCounts:
    numbers = column.numbers[~np.isnan(column.numbers)]
    spelled = column.as_numbers().text_counts()
    texts, words = int(column.is_text.sum()), sum(spelled.values())
    few = len(set(numbers[:JUDGED_ROWS].tolist())) <= FEW_NUMBERS
    blanks = len(column.numbers) - len(numbers) - texts
    return ColumnCounts(
        name,
        len(numbers),
        texts - words,
        words,
        blanks,
        column.dated,
        few,
        len(spelled) > FEW_NUMBERS,
    )


@np.errstate(over="ignore", invalid="ignore")  # the caller names the column that overflows
def _table_summary(
    asked: SummaryRequest, table: Table, rows: np.ndarray, sortings: list[np.ndarray]
) -> RowSummary:
    sample = stream("judged rows").choice(len(rows), min(len(rows), JUDGED_ROWS), replace=False)
    moments = np.zeros((3, len(asked.numbers)))
    categories, identifies, changes = [], [], []
    judged = np.stack(sortings)[:, sample]
    for place, name in enumerate(asked.numbers):
        column = table.column(name)[rows].as_numbers()
        present = column.numbers[~np.isnan(column.numbers)]
        if len(present):
            mean = present[0] + (present - present[0]).sum() / len(
                present
            )  # exact for a constant column
            moments[:, place] = len(present), mean, np.square(present - mean).sum()
        identifies.append(not column.dated and _numbers_rows(name, present))
        changes.append(_label_changes(column.numbers[sample], judged))
    for name in asked.categories:
        counts, codes = table.column(name)[rows].as_names()
        shared = {value: n for value, n in counts.items() if n >= asked.min_category}
        what, fix = f"Column '{name}' has {{}} categories", f"Leave it out with --drop '{name}'."
        limits.check(len(shared), limits.CATEGORIES, what, fix)
        categories.append(shared)
        filled = sum(counts.values())
        distinct = filled >= FEWEST_JUDGED_ROWS and len(counts) > 0.9 * filled
        identifies.append(distinct or (len(counts) > FEW_NUMBERS and _named_as_identifier(name)))
        changes.append(_label_changes(codes[sample], judged))
    by_sorting = zip(np.array(changes, np.int64).reshape(-1, len(judged)).T, judged, strict=True)
    signs = [_signs(np.array(identifies, bool), own, y) for own, y in by_sorting]
    return RowSummary(ColumnStats(*moments), tuple(categories), *signs)


def _signs(identifies: np.ndarray, changes: np.ndarray, y: np.ndarray) -> LeakSigns:
    shares = np.bincount(y) / len(y)
    fewest = np.count_nonzero(shares) - 1
    chance = len(y) * (1 - np.square(shares).sum()) - fewest
    return LeakSigns(identifies, changes - fewest, float(chance))


def _named_as_identifier(name: str) -> bool:
    return _IDENTIFIER_NAME.search(name) is not None


def _numbers_rows(name: str, values: np.ndarray) -> bool:
    """Whether these look like serial numbers rather than measurements."""
    head = values[:JUDGED_ROWS]
    if len(head) < FEWEST_JUDGED_ROWS or (head % 1 != 0).any():
        return False
    distinct = len(set(head.tolist()))
    if _named_as_identifier(name):
        return distinct > min(FEW_NUMBERS, len(head) - 1)
    if distinct < len(head):
        return False
    return bool((np.diff(head) > 0).all() or np.ptp(values) < 3 * len(values))


def _label_changes(values: np.ndarray, judged: np.ndarray) -> np.ndarray:
    """For each sorting. Ties stay in the sample's random order."""
    return np.count_nonzero(np.diff(judged[:, values.argsort(kind="stable")]), axis=1)


def _channel_moments(x: np.ndarray, rows: np.ndarray) -> ColumnStats:
    def of(chunk: np.ndarray) -> ColumnStats:
        values = x[chunk].swapaxes(0, 1).reshape(x.shape[1], -1).astype(np.float64)
        mean = values.mean(1)
        squares = np.square(values - mean[:, None]).sum(1)
        return ColumnStats(np.full(len(mean), values.shape[1]), mean, squares)

    chunks = min(len(rows), 1 + len(rows) * math.prod(x.shape[1:]) // CHUNK_VALUES)
    return pooled(map(of, np.array_split(rows, chunks)))


def _sparse_moments(x: Any) -> ColumnStats:
    count, width = x.shape
    mean = np.bincount(x.indices, x.data, width) / count
    stored = np.bincount(x.indices, np.square(x.data - mean[x.indices]), width)
    zeros = count - np.bincount(x.indices, minlength=width)
    return ColumnStats(np.full(width, count), mean, stored + zeros * mean**2)
