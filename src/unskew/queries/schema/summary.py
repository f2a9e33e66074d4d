"""The third query for a schema: each input's scale or categories, and what looks wrong with it."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from unskew.core.errors import quoted
from unskew.core.moments import ColumnStats, pooled
from unskew.core.streams import stream
from unskew.core.tree import record
from unskew.data import limits
from unskew.data.checks.identifiers import names_people, numbers_people
from unskew.data.names import header_key, matching
from unskew.data.read_options import Unlabelled
from unskew.data.readers.tables.class_order import ordered_levels
from unskew.data.sparse import is_sparse
from unskew.data.splits.holdout import SiteSplit
from unskew.data.table import Table
from unskew.outcomes.cox import EVENT, TIME
from unskew.privacy.cells import Figures, Moments, Names, Tally
from unskew.privacy.releases import Release
from unskew.queries.base import Answers, Computed, RowsQuery
from unskew.queries.schema.centres import DENSEST, densest_ranges

JUDGED_ROWS = 2000
CHUNK_VALUES = 2**22

MOMENTS = Release(
    "moments",
    "The mean and standard deviation of each numeric column or channel",
    Moments,
    ColumnStats,
    summed=True,
    result=True,
)
CATEGORY_NAMES = Release(
    "category names",
    "The categories that enough people share, and whether a column has rarer ones",
    Names,
    list[tuple[list[str], bool]],
)
# By column, numbers first: the site's rows if it surely is an identifier, then if it may be.
IDENTIFIERS = Release(
    "identifiers", "Which columns look like identifiers", Figures, np.ndarray, summed=True
)
# For each way to sort the labels: how often they change along each column, then by chance.
GIVEAWAYS = Release(
    "giveaways",
    "How well each column alone sorts the labels",
    Figures,
    np.ndarray,
    summed=True,
    of_labels=True,
)


@record
class Summary(RowsQuery[Answers]):
    """For a table, it names the columns of each kind. Arrays are brought to `shape` first."""

    numbers: tuple[str, ...] = ()
    categories: tuple[str, ...] = ()
    min_category: int = 1
    shape: tuple[int, ...] = ()

    releases = MOMENTS, DENSEST, CATEGORY_NAMES, IDENTIFIERS, GIVEAWAYS

    def compute(self, site: SiteSplit) -> Computed:
        x = site.dataset.at_shape(self.shape).train.x
        if isinstance(x, Table):
            return self._of_table(x, site)
        if is_sparse(x):
            return {MOMENTS: _sparse_moments(x[site.train], self.shape[0], site.people)}
        if x.ndim == 2:
            return _of_numbers(x[site.train].T, site)
        return {MOMENTS: _channel_moments(x, site)}

    def _of_table(self, table: Table, site: SiteSplit) -> Computed:
        rows, people = site.train, site.people
        sample = _judged_rows(site)
        vouched = {
            header_key(h) for name in site.categorical for h in matching(name, table.headers)
        }
        numbers, tallies, signs, sampled = [], [], [], []
        for name in self.numbers:
            column = table.column(name)[rows].as_numbers()
            present = column.numbers[~np.isnan(column.numbers)]
            is_id, may_be = (False, False) if column.dated else numbers_people(name, present)
            is_id &= site.drops_identifiers
            numbers.append(np.full(len(rows), np.nan) if is_id else column.numbers)
            signs.append((is_id, may_be))
            sampled.append(column.numbers[sample])
        for name in self.categories:
            column = table.column(name)[rows]
            counts, codes = column.as_names()
            levels = list(counts)
            if isinstance(site.dataset.reading, Unlabelled):  # the first is then a reference
                place = {level: n for n, level in enumerate(ordered_levels(column))}
                levels, codes = list(place), np.array([*map(place.get, levels), -1])[codes]
            tally = Tally.of(levels, codes, people)
            others = (c[rows] for c in table.columns.values() if c is not table.column(name))
            may_be = header_key(name) not in vouched and names_people(
                name, tally, codes, others if people is None else None
            )
            is_id = may_be and site.drops_identifiers
            tallies.append(replace(tally, people=0 * tally.people) if is_id else tally)
            signs.append((is_id, may_be))
            sampled.append(codes[sample])
            common = int((tallies[-1].people >= self.min_category).sum())
            what = f"Column '{name}' has {{}} categories"
            limits.check(
                common, limits.CATEGORIES, what, f"Leave it out with --drop {quoted(name)}."
            )
        identifiers = len(rows) * np.array(signs, np.int64).T
        computed: Computed = {
            IDENTIFIERS: Figures(identifiers, site.count_people(), 0 * identifiers)
        }
        if not isinstance(site.dataset.reading, Unlabelled):
            computed[GIVEAWAYS] = _giveaways(site, sample, sampled)
        if self.numbers:
            computed |= _of_numbers(numbers, site)
        if self.categories:
            fewest = max(self.min_category, site.dataset.reading.min_category)
            computed[CATEGORY_NAMES] = Names(tallies, fewest)
        return computed


def _judged_rows(site: SiteSplit) -> np.ndarray:
    """Return the places of a sample of the training rows."""
    rows = len(site.train)
    return stream("judged rows").choice(rows, min(rows, JUDGED_ROWS), replace=False)


def _of_numbers(columns: Sequence[np.ndarray], site: SiteSplit) -> Computed:
    sample, people = _judged_rows(site), site.people
    sampled = [values[sample] for values in columns]
    return {
        MOMENTS: Moments.of(columns, people),
        DENSEST: densest_ranges(sampled, None if people is None else people[sample]),
    }


def _giveaways(site: SiteSplit, sample: np.ndarray, columns: list[np.ndarray]) -> Figures:
    """Count the changes of label between neighbours, with a sample of rows sorted by each column."""
    y, kind = site.dataset.train.y[site.train], site.dataset.outcome_kind
    if kind == "survival":
        sortings = [y[:, EVENT].astype(np.int64), y[:, TIME] > np.median(y[:, TIME])]
    else:  # a column that gives a number away also sorts the rows into its lower and upper half
        sortings = [y > np.median(y) if kind == "regression" else y]
    orders, signs = [values.argsort(kind="stable") for values in columns], []
    for labels in (sorting[sample].astype(np.int64) for sorting in sortings):
        shares = np.bincount(labels) / len(labels)
        by_chance = len(labels) * (1 - np.square(shares).sum())
        changes = [np.count_nonzero(np.diff(labels[order])) for order in orders]
        signs.append(np.array([*changes, by_chance]) - (np.count_nonzero(shares) - 1))
    # The changes by chance follow from the counts of the classes, so each class needs people.
    strata = sortings[0].astype(np.int64)
    in_class = Tally.of([""] * (strata.max() + 1), strata, site.people).people
    return Figures(np.array(signs), in_class[in_class > 0].min(), np.zeros_like(signs))


def _channel_moments(x: np.ndarray, site: SiteSplit) -> Moments:
    def of(chunk: np.ndarray) -> ColumnStats:
        values = x[chunk].swapaxes(0, 1).reshape(x.shape[1], -1).astype(np.float64)
        mean = values.mean(1)
        squares = np.square(values - mean[:, None]).sum(1)
        return ColumnStats(np.full(len(mean), values.shape[1]), mean, squares)

    rows, everyone = site.train, np.full(x.shape[1], site.count_people())
    chunks = min(len(rows), 1 + len(rows) * math.prod(x.shape[1:]) // CHUNK_VALUES)
    stats, nobody = pooled(map(of, np.array_split(rows, chunks))), 0 * everyone
    return Moments(
        stats, len(rows), everyone, nobody, usual=nobody, unusual=nobody, near=nobody > 0
    )


def _sparse_moments(x: Any, width: int, people: np.ndarray | None) -> Moments:
    """The features beyond a LIBSVM file's last are zero, up to `width`."""
    count, owners = x.shape[0], np.arange(x.shape[0]) if people is None else people
    mean = np.bincount(x.indices, x.data, width) / count
    stored = Tally.of([""] * len(mean), x.indices, owners.repeat(np.diff(x.indptr)))
    squares = np.bincount(x.indices, np.square(x.data - mean[x.indices]), width)
    stats = ColumnStats(np.full(len(mean), count), mean, squares + (count - stored.rows) * mean**2)
    everyone, mostly_set = np.full(len(mean), len(np.unique(owners))), 2 * stored.rows > count
    beyond_one = np.bincount(x.indices, np.abs(x.data) > 1, width) > 0
    return Moments(
        stats,
        count,
        people=everyone,
        lacking=0 * everyone,
        usual=np.zeros(len(mean)),
        unusual=np.where(mostly_set, everyone - stored.people, stored.people),
        near=~(mostly_set | beyond_one),
    )
