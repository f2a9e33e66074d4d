"""`--min-cell`: what is left of a site's statistics and scores once small counts are withheld.

With `--group` a threshold is as many rows as are sure to come from that many groups.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from unskew.core.errors import Refusal
from unskew.core.small_cells import fewest_rows, withheld
from unskew.data.federated import FederatedDataset
from unskew.data.holdout import SiteSplit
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
from unskew.data.sparse import is_sparse
from unskew.data.table import Table
from unskew.deployment.run_messages import ScoreAnswer
from unskew.experiment.comparison.verdicts import Pairing
from unskew.experiment.predictions import Predictions
from unskew.outcomes.base import Outcome
from unskew.outcomes.cox import EVENT
from unskew.outcomes.risks import CALLS, without_clinical
from unskew.outcomes.scores import Scores

BY_CLASS = ("balanced_accuracy", "auc", "c_index")  # they rest on each class, or on the events


def check_size(rows: int, groups: np.ndarray | None, min_cell: int) -> None:
    if rows < fewest_rows(groups, min_cell):
        unit = "rows" if groups is None else "groups"
        raise Refusal(f"It has fewer training {unit} than its --min-cell {min_cell}.")


def usable_rows(data: FederatedDataset, min_cell: int) -> FederatedDataset:
    """Without validation rows that are too few, since a method's task may send their loss."""
    train, held = data.train, data.validation
    check_size(len(train.rows), train.groups_of(train.rows), min_cell)
    if len(held.rows) >= fewest_rows(held.groups_of(held.rows), min_cell):
        return data
    return replace(data, validation=replace(held, rows=held.rows[:0], starts=0 * held.starts))


def reported_sizes(data: FederatedDataset, min_cell: int) -> tuple[int, int, int, list[int | None]]:
    """The rows of each part, where too few held-out ones count as none; then those of each class."""
    parts = data.train, data.validation, data.test
    least = [fewest_rows(part.groups_of(part.rows), min_cell) for part in parts]
    sizes = (len(part.rows) for part in parts)
    train, validation, test = (n * (n >= few) for n, few in zip(sizes, least, strict=True))
    return train, validation, test, reported_counts(data.label_counts()[0], least[0])


def reported_counts(counts: np.ndarray, least: int) -> list[int | None]:
    return [
        None if hide else int(n) for n, hide in zip(counts, withheld(counts, least), strict=True)
    ]


def reported_answer(question: Question, site: SiteSplit, min_cell: int) -> SiteOutline | RowSummary:
    train = site.dataset.train
    groups = None if train.group is None else train.group[site.train]
    check_size(len(site.train), groups, min_cell)
    if isinstance(question, OutlineRequest) and question.layout_only:
        return site.answer(question)
    least = fewest_rows(groups, min_cell)
    outline, y = site.answer(OutlineRequest()), train.y[site.train]
    assert isinstance(outline, SiteOutline)
    if isinstance(question, SummaryRequest):
        return _summary(question, site, outline, least)
    counts = reported_counts(np.array(list(outline.classes.values())), least)
    label = outline.label_stats
    if label is not None:
        values = y[:, EVENT] if outline.outcome == "survival" else y
        label = _without(label, np.array([not _has_moments(values, least)]))
    return replace(
        outline,
        classes={name: n or 0 for name, n in zip(outline.classes, counts, strict=True)},
        columns=tuple(_folded(column, least) for column in outline.columns),
        label_stats=label,
    )


def reported_scores(
    answer: ScoreAnswer, outcome: Outcome, y: np.ndarray, groups: np.ndarray | None, min_cell: int
) -> ScoreAnswer:
    """The counts by predicted risk never leave, as nearly all of them are small."""
    least, scores = fewest_rows(groups, min_cell), answer.scores
    if len(y) < least:
        return ScoreAnswer(Scores(0, {}), {})
    hidden = BY_CLASS if has_small_class(outcome, y, least) else ()
    if hidden or any(0 < (scores[call] or 0) < least for call in CALLS):
        scores = without_clinical(scores)
    values = {name: None if name in hidden else value for name, value in scores.values.items()}
    summaries = {name: summary for name, summary in answer.summaries.items() if name not in hidden}
    return ScoreAnswer(Scores(scores.rows, values), summaries)


def too_few_for_a_verdict(
    read: Callable[[str], Predictions], pairing: Pairing, min_cell: int
) -> bool:
    """A verdict's choice of metric and its caveat tell of the classes, so each needs enough rows."""
    seeds = pairing.seeds
    if pairing.part == "validation":  # the folds share some of those rows
        seeds = [[fold] for folds in seeds for fold in folds]
    for folds in seeds if min_cell else ():
        tested = [read(other) for _, other in folds]
        known = [rows.group for rows in tested if rows.group is not None]
        least = fewest_rows(np.concatenate(known) if known else None, min_cell)
        if has_small_class(pairing.outcome, np.concatenate([t.label for t in tested]), least):
            return True
    return False


def has_small_class(outcome: Outcome, y: np.ndarray, least: int) -> bool:
    """Without classes: whether there are too few rows, events or censored rows."""
    counts = np.bincount(outcome.strata(y))
    return bool(((counts > 0) & (counts < least)).any())


def _summary(
    asked: SummaryRequest, site: SiteSplit, outline: SiteOutline, least: int
) -> RowSummary:
    summary = site.answer(replace(asked, min_category=max(asked.min_category, least)))
    assert isinstance(summary, RowSummary)
    x, rows, moments = site.dataset.train.x, site.train, summary.moments
    if not isinstance(x, Table):
        if is_sparse(x):
            stored = np.bincount(x[rows].indices, minlength=len(moments.mean))
            rarer = np.minimum(stored, len(rows) - stored)
            return RowSummary(_without(moments, (rarer > 0) & (rarer < least)))
        if x.ndim != 2:
            return summary
        return RowSummary(_without(moments, ~np.array([_has_moments(c, least) for c in x[rows].T])))

    def filled(name: str) -> int:
        own = next((c for c in outline.columns if x.column(c.name) is x.column(name)), None)
        return 0 if own is None else len(rows) - _folded(own, least).blanks

    columns = (x.column(name)[rows].as_numbers().numbers for name in asked.numbers)
    usable = np.array([_has_moments(values[~np.isnan(values)], least) for values in columns], bool)
    counts = np.array(list(map(filled, asked.numbers)), float)  # the true ones would tell the gaps
    squares = moments.squares * counts / np.maximum(moments.count, 1)
    categories = zip(summary.categories, map(filled, asked.categories), strict=True)
    signs = [summary.signs, summary.time_signs]
    if has_small_class(site.dataset.outcome, site.dataset.train.y[rows], least):
        # The changes that chance would give follow from the counts of the classes.
        signs = [s and LeakSigns(s.identifies, 0 * s.label_changes, 0.0) for s in signs]
    return RowSummary(
        _without(ColumnStats(counts, moments.mean, squares), ~usable | (counts == 0)),
        tuple(_categories(common, total, least) for common, total in categories),
        *signs,
    )


def _folded(column: ColumnCounts, least: int) -> ColumnCounts:
    """Small counts join the largest. Withholding two of them would hide the column's kind."""
    counts = np.array([column.numbers, column.truths, column.words, column.blanks])
    small, largest = counts < least, counts.argmax()
    folded = np.where(small, 0, counts)
    folded[largest] += counts[small].sum()
    numbers, truths, words, blanks = folded.tolist()
    return replace(column, numbers=numbers, truths=truths, words=words, blanks=blanks)


def _categories(common: dict[str, int], total: int, least: int) -> dict[str, int]:
    """Common values keep their names. Counts go until the rest of `total` is no small cell."""
    counts = dict(common)
    for name in sorted(common, key=common.__getitem__):
        if 0 < total - sum(counts.values()) < least:
            counts[name] = 0
    return counts


def _has_moments(values: np.ndarray, least: int) -> bool:
    """The mean of a column with two values gives the count of each."""
    counts = np.unique(values, return_counts=True)[1]
    return len(values) >= least and (len(counts) != 2 or counts.min() >= least)


def _without(moments: ColumnStats, hidden: np.ndarray) -> ColumnStats:
    return ColumnStats(*(np.where(hidden, 0.0, part) for part in vars(moments).values()))
