"""The schema's statistics under secure aggregation: names in the clear, and numbers only as sums.

A site's clear answer has a count of 1 for each class or common category that it holds, and for each
column that has numbers. The rest of every count is summed. The coordinator then puts each total in
the first answer that has the name, so that the answers merge as open ones do.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from fractions import Fraction
from typing import Any

import numpy as np

from unskew.core.tree import Tree
from unskew.data.names import header_key
from unskew.data.schema.messages import (
    ColumnCounts,
    ColumnStats,
    LeakSigns,
    RowSummary,
    SiteOutline,
)
from unskew.federation.aggregators.words import WIDE_FRACTION

Answer = SiteOutline | RowSummary
NO_MOMENTS = ColumnStats(np.zeros(0), np.zeros(0), np.zeros(0))
CENSUS_WIDTH = 6


def clear_part(answer: Answer) -> Answer:
    """Built field by field, so that a new statistic stays at the site until it is listed here."""
    if isinstance(answer, RowSummary):
        return RowSummary(NO_MOMENTS, tuple(dict.fromkeys(own, 1) for own in answer.categories))
    return SiteOutline(
        site=answer.site,
        form=answer.form,
        rows=answer.rows,
        classes={name: min(rows, 1) for name, rows in answer.classes.items()},
        shape=answer.shape,
        dtype=answer.dtype,
        columns=tuple(
            ColumnCounts(column.name, min(column.numbers, 1), 0, 0, 0, column.dated, True, False)
            for column in answer.columns
        ),
        headers=answer.headers,
        headed=answer.headed,
        other_headers=answer.other_headers,
        resizable=answer.resizable,
        parts=answer.parts,
        counts_from_zero=answer.counts_from_zero,
        outcome=answer.outcome,
    )


def names_in(answers: Sequence[Any]) -> list[list[str]]:
    """The names under which all the sites lay out their counts."""
    if isinstance(answers[0], RowSummary):
        return list(map(_union, zip(*(answer.categories for answer in answers), strict=True)))
    columns = ([header_key(column.name) for column in answer.columns] for answer in answers)
    return [_union(answer.classes for answer in answers), _union(columns)]


def summed_part(answer: Answer, names: list[list[str]], width: int, rows: int) -> Tree:
    """What `clear_part` left out. `rows` are the site's training rows."""
    if isinstance(answer, SiteOutline):
        own = {header_key(column.name): _census(column) for column in answer.columns}
        return {
            "classes": _rest(answer.classes, names[0]),
            "columns": np.array([own.get(key, [0] * CENSUS_WIDTH) for key in names[1]], np.int64),
            "label": answer.label_stats and _powers(answer.label_stats, 1),
        }
    return {
        "rows": rows,
        "moments": _powers(answer.moments, width),
        "categories": [_rest(*pair) for pair in zip(answer.categories, names, strict=True)],
        "signs": [
            signs and replace(signs, identifies=rows * signs.identifies.astype(np.int64))
            for signs in (answer.signs, answer.time_signs)
        ],
    }


def with_totals(answers: Sequence[Any], names: list[list[str]], total: Tree) -> list[Any]:
    """The clear `answers`, changed so that they add up to what the sites hold."""
    if isinstance(answers[0], RowSummary):
        return _summaries(answers, names, total)
    classes = _topped_up([answer.classes for answer in answers], names[0], total["classes"])
    censuses = dict(zip(names[1], total["columns"].tolist(), strict=True))
    numeric = {header_key(c.name) for answer in answers for c in answer.columns if c.numbers}

    def filled(column: ColumnCounts) -> ColumnCounts:
        key = header_key(column.name)
        if key not in censuses or (key in numeric and not column.numbers):
            return column
        numbers, truths, words, blanks, varied, wordy = censuses.pop(key)
        counts = column.numbers + numbers, truths, words, blanks
        return ColumnCounts(column.name, *counts, column.dated, not varied, bool(wordy))

    label = None if total["label"] is None else _moments(total["label"], len(answers))
    return [
        replace(
            answer,
            classes=classes[site],
            columns=tuple(map(filled, answer.columns)),
            label_stats=None if site else label,
        )
        for site, answer in enumerate(answers)
    ]


def _summaries(answers: Sequence[RowSummary], names: list[list[str]], total: Tree) -> list[Any]:
    columns = [
        _topped_up([answer.categories[place] for answer in answers], known, rest)
        for place, (known, rest) in enumerate(zip(names, total["categories"], strict=True))
    ]
    moments, half = _moments(total["moments"], len(answers)), total["rows"] / 2
    signs = [s and replace(s, identifies=s.identifies > half) for s in total["signs"]]
    no_moments = ColumnStats(*np.zeros((3, len(moments.mean))))
    no_changes = [s and LeakSigns(s.identifies, 0 * s.label_changes, 0.0) for s in signs]
    return [
        RowSummary(
            no_moments if site else moments,
            tuple(column[site] for column in columns),
            *(no_changes if site else signs),
        )
        for site in range(len(answers))
    ]


def _union(lists: Iterable[Iterable[str]]) -> list[str]:
    return list(dict.fromkeys(name for names in lists for name in names))


def _census(column: ColumnCounts) -> list[int]:
    counts = max(column.numbers - 1, 0), column.truths, column.words, column.blanks
    return [*counts, not column.few_numbers, column.many_words]


def _rest(counts: Mapping[str, int], names: Sequence[str]) -> np.ndarray:
    return np.array([max(counts.get(name, 0) - 1, 0) for name in names], np.int64)


def _topped_up(
    parts: Sequence[Mapping[str, int]], names: Sequence[str], rest: np.ndarray
) -> list[dict[str, int]]:
    left = dict(zip(names, rest.tolist(), strict=True))
    return [{name: n and n + left.pop(name, 0) for name, n in part.items()} for part in parts]


def _powers(moments: ColumnStats, width: int) -> np.ndarray:
    """By column: n, Σx and Σx², exactly. A LIBSVM file's features beyond its last are zero."""
    if not np.isfinite([moments.mean, moments.squares]).all():
        raise OverflowError
    columns = zip(*(map(Fraction, v.tolist()) for v in vars(moments).values()), strict=True)
    powers = [(n, n * mean, squares + n * mean**2) for n, mean, squares in columns]
    powers += [(powers[-1][0], Fraction(), Fraction()) for _ in range(width - len(powers))]
    return np.array(powers, object).reshape(-1, 3)


def _moments(powers: np.ndarray, sites: int) -> ColumnStats:
    rows = []
    for count, total, squares in powers.tolist():
        mean = total / max(count, 1)
        spread, rounding = squares - mean * total, sites * (1 + 2 * abs(mean)) / 2**WIDE_FRACTION
        rows.append((count, mean, spread if spread > rounding else 0))
    return ColumnStats(*np.array(rows, float).reshape(-1, 3).T)
