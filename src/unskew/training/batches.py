"""Which rows a client sees at each step."""

from itertools import pairwise

import numpy as np

from unskew.training.config import TrainConfig


def batch_bounds(count: int, size: int, avoid_lone_rows: bool) -> list[int]:
    """Where one pass over `count` rows is cut. A last batch of one row can join the one before."""
    bounds = [*range(0, count, size), count]
    if avoid_lone_rows and count > size > 1 and count % size == 1:
        del bounds[-2]
    return bounds


def plan_batches(
    rows: np.ndarray, training: TrainConfig, rng: np.random.Generator, avoid_lone_rows: bool
) -> list[np.ndarray]:
    """Every batch of one fit, reshuffled at each pass.

    An epoch keeps its short last batch. Counted steps are all full, so a pass skips its remainder.
    """
    count = len(rows)
    size = min(training.batch_size, count)
    if training.steps is None:
        passes, bounds = training.epochs, batch_bounds(count, size, avoid_lone_rows)
    else:
        passes, bounds = -(-training.steps // (count // size)), [*range(0, count + 1, size)]
    batches = []
    for _ in range(passes):
        order = rng.permutation(rows)
        batches += [order[start:end] for start, end in pairwise(bounds)]
    return batches[: training.steps]
