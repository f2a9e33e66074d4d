"""A site's side: summaries of its training rows. No row and no rare value is in them."""

import re
from collections.abc import Iterable
from typing import Any

import numpy as np

from unskew.core.streams import stream
from unskew.data import limits
from unskew.data.dataset import Dataset
from unskew.data.schema.messages import (
    Census,
    Measure,
    Moments,
    Outline,
    Question,
    Signs,
    Summary,
    Survey,
)
from unskew.data.sparse import is_sparse
from unskew.data.table import Column, Table

FEW_NUMBERS = 12
JUDGED_ROWS = 2000
FEWEST_JUDGED_ROWS = 10
CHUNK_VALUES = 2**22
_IDENTIFIER_NAME = re.compile(r"(?i:(^|[^a-z])(id|uuid|mrn|ssn)$|^id[^a-z]|^index$)|[a-z]I[Dd]$")


def answer(question: Question, site: str, dataset: Dataset, rows: np.ndarray) -> Outline | Summary:
    """`rows` are the site's training rows in `dataset.train`."""
    if isinstance(question, Survey):
        return _outline(site, dataset, rows)
    x = dataset.at_shape(question.shape).train.x
    if isinstance(x, Table):
        return _table_summary(question, x, rows, dataset.train.y[rows])
    return Summary(_sparse_moments(x[rows]) if is_sparse(x) else _channel_moments(x, rows))


def pooled(parts: Iterable[Moments]) -> Moments:
    """The moments of all the parts' values together (Chan, Golub and LeVeque, 1979)."""
    count = mean = squares = np.zeros(())
    for part in parts:
        total, gap = count + part.count, part.mean - mean
        share = part.count / np.maximum(total, 1)
        squares = squares + part.squares + gap**2 * count * share
        count, mean = total, mean + gap * share
    return Moments(count, mean, squares)


def _outline(site: str, dataset: Dataset, rows: np.ndarray) -> Outline:
    x = dataset.train.x
    counts = np.bincount(dataset.train.y[rows], minlength=len(dataset.classes))
    common = site, dataset.form, len(rows), dict(zip(dataset.classes, counts.tolist(), strict=True))
    if isinstance(x, Table):
        columns = tuple(_census(name, column[rows]) for name, column in x.columns.items())
        return Outline(*common, (), "float32", columns, x.headers, x.headed, x.other_headers)
    from_zero = dataset.form != "libsvm" or bool((x[rows].indices == 0).any())
    return Outline(
        *common,
        tuple(x.shape[1:]),
        x.dtype.name,
        counts_from_zero=from_zero,
        resizable=dataset.reshaped is not None,
    )


def _census(name: str, column: Column) -> Census:
    numbers = column.numbers[~np.isnan(column.numbers)]
    spelled = column.as_numbers().text_counts()
    texts, words = int(column.is_text.sum()), sum(spelled.values())
    few = len(set(numbers[:JUDGED_ROWS].tolist())) <= FEW_NUMBERS
    blanks = len(column.numbers) - len(numbers) - texts
    return Census(
        name,
        len(numbers),
        texts - words,
        words,
        blanks,
        column.dated,
        few,
        len(spelled) > FEW_NUMBERS,
    )


def _table_summary(asked: Measure, table: Table, rows: np.ndarray, y: np.ndarray) -> Summary:
    sample = stream("judged rows").choice(len(rows), min(len(rows), JUDGED_ROWS), replace=False)
    moments = np.zeros((3, len(asked.numbers)))
    categories, identifies, changes = [], [], []
    for place, name in enumerate(asked.numbers):
        column = table.column(name)[rows].as_numbers()
        present = column.numbers[~np.isnan(column.numbers)]
        if len(present):
            mean = present[0] + (present - present[0]).sum() / len(
                present
            )  # exact for a constant column
            moments[:, place] = len(present), mean, np.square(present - mean).sum()
        identifies.append(not column.dated and _numbers_rows(name, present))
        changes.append(_label_changes(column.numbers[sample], y[sample]))
    for name in asked.categories:
        counts, codes = table.column(name)[rows].as_names()
        shared = {value: n for value, n in counts.items() if n >= asked.min_category}
        what, fix = f"Column '{name}' has {{}} categories", f"Leave it out with --drop '{name}'."
        limits.check(len(shared), limits.CATEGORIES, what, fix)
        categories.append(shared)
        filled = sum(counts.values())
        distinct = filled >= FEWEST_JUDGED_ROWS and len(counts) > 0.9 * filled
        identifies.append(distinct or (len(counts) > FEW_NUMBERS and _named_as_identifier(name)))
        changes.append(_label_changes(codes[sample], y[sample]))
    shares = np.bincount(y[sample]) / len(sample)
    fewest = np.count_nonzero(shares) - 1
    chance = len(sample) * (1 - np.square(shares).sum()) - fewest
    signs = Signs(np.array(identifies, bool), np.array(changes, np.int64) - fewest, float(chance))
    return Summary(Moments(*moments), tuple(categories), signs)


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


def _label_changes(values: np.ndarray, y: np.ndarray) -> int:
    """Ties stay in the sample's random order."""
    ordered = y[values.argsort(kind="stable")]
    return int(np.count_nonzero(ordered[1:] != ordered[:-1]))


def _channel_moments(x: np.ndarray, rows: np.ndarray) -> Moments:
    def of(chunk: np.ndarray) -> Moments:
        values = x[chunk].swapaxes(0, 1).reshape(x.shape[1], -1).astype(np.float64)
        mean = values.mean(1)
        squares = np.square(values - mean[:, None]).sum(1)
        return Moments(np.full(len(mean), values.shape[1]), mean, squares)

    chunks = min(len(rows), 1 + len(rows) * x[0].size // CHUNK_VALUES)
    return pooled(map(of, np.array_split(rows, chunks)))


def _sparse_moments(x: Any) -> Moments:
    count, width = x.shape
    mean = np.bincount(x.indices, x.data, width) / count
    stored = np.bincount(x.indices, np.square(x.data - mean[x.indices]), width)
    zeros = count - np.bincount(x.indices, minlength=width)
    return Moments(np.full(width, count), mean, stored + zeros * mean**2)
