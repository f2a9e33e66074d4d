"""scikit-learn's histogram boosting, turned into the plain arrays of a `Forest`."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from unskew.data.schema.schema import Schema
from unskew.learners.alone.linear import absent_logit
from unskew.learners.boost.columns import Binning, Columns
from unskew.learners.boost.cover import cover_of
from unskew.learners.boost.cuts import find_cuts, person_weights, spread_of, weigh_cells
from unskew.learners.boost.model import BINS, Forest, Trees, margin_count
from unskew.learners.samples import Sample, input_scales
from unskew.outcomes.cox import EVENT, TIME
from unskew.outcomes.gains import FEWEST_EVENTS
from unskew.privacy.small_cells import fewest_rows

ROUNDS = (15, 40, 100)
LEAF_ROWS = 20


def boosting_path(
    schema: Schema, rows: Sample, rounds: Sequence[int], min_cell: int = 0
) -> Iterator[Forest]:
    """A model for each number of rounds, which are in rising order. It grows as they are taken."""
    estimator, target, weight = estimator_for(schema, rows.y)
    x = rows.flat.astype(np.float32)
    if min_cell > 1:
        known = None if rows.groups is None else rows.groups[rows.groups >= 0]
        estimator.set_params(min_samples_leaf=max(LEAF_ROWS, fewest_rows(known, min_cell)))
        cuts = _round_cuts(x, rows.groups, input_scales(schema), min_cell)
        bins = [own.searchsorted(values, "right") for own, values in zip(cuts, x.T, strict=True)]
        x = np.column_stack(bins).astype(np.float32)
    for count in rounds:
        estimator.set_params(max_iter=count).fit(x, target, weight)
        forest = forest_of(estimator, schema, len(rows), min_cell)
        yield _with_cuts(forest, cuts) if min_cell > 1 else forest


def can_boost(schema: Schema, rows: Sample) -> bool:
    """Whether a tree could split, and there are enough events to tell its fit from chance."""
    if len(rows) < 2 * LEAF_ROWS:
        return False
    if schema.classes:
        return bool(len(rows) - np.bincount(rows.y).max() >= FEWEST_EVENTS)
    is_survival = schema.outcome_kind == "survival"
    return bool(rows.y[:, EVENT].sum() >= FEWEST_EVENTS if is_survival else np.ptp(rows.y))


def estimator_for(schema: Schema, y: np.ndarray) -> tuple[Any, np.ndarray, np.ndarray | None]:
    """With the target and the weights that it is fitted to."""
    from sklearn import ensemble  # slow to import

    options = {"min_samples_leaf": LEAF_ROWS, "early_stopping": False, "warm_start": True}
    options |= {"random_state": 0}
    if schema.classes:
        # Without a penalty, a class of a few rows gets leaves of any size.
        return ensemble.HistGradientBoostingClassifier(l2_regularization=0.1, **options), y, None
    if schema.outcome_kind == "regression":
        target = (y - schema.label_mean) / schema.label_deviation
        return ensemble.HistGradientBoostingRegressor(**options), target, None
    # Proportional hazards are a Poisson model whose exposure is the cumulative hazard (LeBlanc and
    # Crowley, 1992).
    exposure = np.maximum(_cumulative_hazard(y), 1e-9)
    estimator = ensemble.HistGradientBoostingRegressor(
        loss="poisson", l2_regularization=1, **options
    )
    return estimator, y[:, EVENT] / exposure, exposure


def forest_of(estimator: Any, schema: Schema, rows: int, min_cell: int = 0) -> Forest:
    """scikit-learn has no public view of these trees, so a test compares the predictions."""
    start = np.zeros(margin_count(schema.outcome.n_outputs))
    served = [0]
    if len(start) > 1:
        present = estimator.classes_
        served = present[-estimator.n_trees_per_iteration_ :].tolist()
        start[:] = absent_logit(rows)
        start[present] = 0
    start[served] = estimator._baseline_prediction.ravel()
    leaf = np.zeros(1, estimator._predictors[0][0].nodes.dtype)
    leaf["is_leaf"], leaf["count"] = True, rows
    trees = [
        grown[served.index(margin)].nodes if margin in served else leaf
        for grown in estimator._predictors
        for margin in range(len(start))
    ]
    nodes, sizes = np.concatenate(trees), np.array(list(map(len, trees)))
    is_split = nodes["is_leaf"] == 0
    splits, first = nodes[is_split], np.repeat(sizes.cumsum() - sizes, sizes)[is_split]
    binning, column, cut = _binning(splits["feature_idx"], splits["num_threshold"])
    # The roots come first, and then each split's two children side by side.
    place, child = np.empty(len(nodes), np.int64), len(trees) + 2 * np.arange(len(splits))
    place[sizes.cumsum() - sizes] = np.arange(len(trees))
    place[first + splits["left"]], place[first + splits["right"]] = child, child + 1
    joined, at = Trees.leaves(len(nodes)), place[is_split]
    joined = replace(joined, roots=np.arange(len(trees)))
    joined.column[at], joined.child[at] = column, child
    joined.right[at] = np.packbits(np.arange(BINS) > cut[:, None], axis=1)
    joined.value[place[~is_split]] = nodes["value"][~is_split]
    counts = np.empty(len(nodes))
    counts[place] = nodes["count"]
    return Forest(binning, start, replace(joined, cover=cover_of(joined, counts, counts, min_cell)))


def _round_cuts(
    x: np.ndarray, groups: np.ndarray | None, scales: np.ndarray, min_cell: int
) -> list[np.ndarray]:
    """Each input's cuts, as `boost` would find them on these rows.

    scikit-learn cuts halfway between two people's values, which would give them away.
    """
    is_mark = ((x == 0) | (x == 1)).all(0)
    numbers, weights = np.flatnonzero(~is_mark), person_weights(groups, len(x))
    spreads = [spread_of(values, weights) for values in x.T]
    found = iter(find_cuts(partial(weigh_cells, spreads, scales), numbers, scales, min_cell))
    return [np.array([0.5], np.float32) if mark else next(found) for mark in is_mark]


def _with_cuts(forest: Forest, cuts: Sequence[np.ndarray]) -> Forest:
    """A forest that was fitted to the numbers of the bins between `cuts`, for prepared inputs."""
    binning, prepared = forest.binning, np.zeros_like(forest.binning.cuts)
    for column, number in enumerate(binning.columns.first):
        last_left = np.ceil(binning.cuts_of(column)).astype(np.int64) - 1
        prepared[column, : len(last_left)] = cuts[number][last_left]
    return replace(forest, binning=replace(binning, cuts=prepared))


def _binning(inputs: np.ndarray, thresholds: np.ndarray) -> tuple[Binning, np.ndarray, np.ndarray]:
    """Bins that end at the splits' thresholds; and each split's column, and its cut's place."""
    below = thresholds.astype(np.float32)
    above = np.where(below > thresholds, below, np.nextafter(below, np.float32(np.inf)))
    used = np.union1d(inputs, [0]).astype(np.int64)
    column, place = used.searchsorted(inputs), np.zeros(len(inputs), np.int64)
    cuts = []
    for number in range(len(used)):
        own, place[column == number] = np.unique(above[column == number], return_inverse=True)
        cuts.append(own)
    counts = np.array(list(map(len, cuts)))
    table = np.stack([np.pad(own, (0, counts.max() + 1 - len(own))) for own in cuts])
    columns = Columns(used, 0 * used, used < 0)
    return Binning(columns, counts + 2, table, np.zeros(1, np.int64)), column, place


def _cumulative_hazard(y: np.ndarray) -> np.ndarray:
    """Nelson and Aalen's, at each row's time."""
    _, time, leaving = np.unique(y[:, TIME], return_inverse=True, return_counts=True)
    return (np.bincount(time, y[:, EVENT]) / leaving[::-1].cumsum()[::-1]).cumsum()[time]
