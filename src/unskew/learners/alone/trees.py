"""scikit-learn's histogram boosting, turned into the plain arrays of a `Forest`."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from unskew.data.schema.schema import Schema
from unskew.learners.alone.linear import absent_logit
from unskew.learners.boost.columns import Binning, Columns
from unskew.learners.boost.cover import cover_of
from unskew.learners.boost.cuts import as_inputs
from unskew.learners.boost.model import BINS, Forest, Trees, margin_count
from unskew.learners.samples import Sample, input_scales
from unskew.outcomes.cox import EVENT, TIME
from unskew.outcomes.gains import FEWEST_EVENTS
from unskew.privacy.small_cells import fewest_rows

ROUNDS = (15, 40, 100)
LEAF_ROWS = 20
GRID_STEPS = 32  # in a standard deviation, which is first rounded down to a power of two


def boosting_path(
    schema: Schema, rows: Sample, rounds: Sequence[int], min_cell: int = 0
) -> Iterator[Forest]:
    """A model for each number of rounds, which are in rising order. It grows as they are taken."""
    estimator, target, weight = estimator_for(schema, rows.y)
    x = rows.flat.astype(np.float32)
    if min_cell > 1:
        known = None if rows.groups is None else rows.groups[rows.groups >= 0]
        estimator.set_params(min_samples_leaf=max(LEAF_ROWS, fewest_rows(known, min_cell)))
        x, steps = _on_grid(x, input_scales(schema))
    for count in rounds:
        estimator.set_params(max_iter=count).fit(x, target, weight)
        forest = forest_of(estimator, schema, len(rows), min_cell)
        yield _with_grid_cuts(forest, steps, input_scales(schema)) if min_cell > 1 else forest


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


def _on_grid(x: np.ndarray, scales: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each value as a whole number of its input's steps in the file's units, and those steps.

    scikit-learn cuts halfway between two people's values, which would give them away.
    """
    raw = x * scales[:, 1] + scales[:, 0]
    # The spread of the middle nine tenths, where that is smaller, resists outliers.
    spread = np.diff(np.quantile(raw, [0.05, 0.95], axis=0), axis=0)[0]
    spread = np.where(spread > 0, np.minimum(spread, raw.std(0)), raw.std(0))
    steps = 2.0 ** np.floor(np.log2(np.where(spread > 0, spread, 1))) / GRID_STEPS
    return np.rint(raw / steps), steps


def _with_grid_cuts(forest: Forest, steps: np.ndarray, scales: np.ndarray) -> Forest:
    """A forest that was fitted to the whole numbers of `_on_grid`, for prepared inputs."""
    inputs = forest.binning.columns.first
    raw = (np.ceil(forest.binning.cuts.astype(np.float64)) - 0.5) * steps[inputs, None]
    cuts = as_inputs(raw, scales[inputs].T[:, :, None])
    return replace(forest, binning=replace(forest.binning, cuts=cuts))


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
