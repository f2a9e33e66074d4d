"""Each workload's rows as floats, with their clients. Every contender gets the same."""

from pathlib import Path

import numpy as np
from workloads import Workload

from unskew.core.streams import stream
from unskew.data.readers.downloads import default_data_dir
from unskew.data.readers.known.catalogue import KNOWN
from unskew.data.sparse import is_sparse
from unskew.data.splits.partitions.partition import partition
from unskew.data.splits.partitions.spec import parse

CROWD_ROWS, IMAGE_ROWS = 64, 500


def arrays_of(work: Workload, data_dir: Path | None) -> dict[str, np.ndarray]:
    if work.data == "random":
        return _random_images(work.clients)
    dataset = KNOWN[work.data].load(data_dir or default_data_dir())
    x, x_test = (_floats(rows.x) for rows in (dataset.train, dataset.test))
    if work.data == "a9a":
        owner = np.arange(work.clients * CROWD_ROWS) // CROWD_ROWS
    else:
        owner = partition(dataset, parse(work.partition), work.clients, 10, stream("deal")).owner
    x, y = x[: len(owner)], dataset.train.y[: len(owner)]
    return {"x": x, "y": y, "client": owner, "x_test": x_test, "y_test": dataset.test.y}


def _random_images(clients: int) -> dict[str, np.ndarray]:
    """Of CIFAR-10's shape and number."""
    rng, arrays = np.random.default_rng(0), {}
    for part, rows in (("", clients * IMAGE_ROWS), ("_test", 10_000)):
        arrays[f"x{part}"] = rng.random((rows, 3, 32, 32), np.float32)
        arrays[f"y{part}"] = rng.integers(10, size=rows)
        arrays.setdefault("client", np.arange(rows) // IMAGE_ROWS)
    return arrays


def _floats(x) -> np.ndarray:
    x = x.toarray() if is_sparse(x) else x
    return x.astype(np.float32) / (255 if x.dtype == np.uint8 else 1)
