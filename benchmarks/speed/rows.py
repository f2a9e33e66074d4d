"""Each workload's rows as floats, with their clients. Every contender gets the same."""

from pathlib import Path

import numpy as np
from workloads import Workload

from unskew.core.streams import stream
from unskew.data.downloads import default_data_dir
from unskew.data.known import KNOWN
from unskew.data.partitions.deal import deal
from unskew.data.partitions.spec import parse
from unskew.data.sparse import is_sparse

CROWD_ROWS = 64


def arrays_of(work: Workload, data_dir: Path | None) -> dict[str, np.ndarray]:
    dataset = KNOWN[work.data].load(data_dir or default_data_dir())
    x, x_test = (_floats(rows.x) for rows in (dataset.train, dataset.test))
    if work.data == "a9a":
        owner = np.arange(work.clients * CROWD_ROWS) // CROWD_ROWS
    else:
        owner = deal(dataset, parse(work.partition), work.clients, 10, stream("deal")).owner
    x, y = x[: len(owner)], dataset.train.y[: len(owner)]
    return {"x": x, "y": y, "client": owner, "x_test": x_test, "y_test": dataset.test.y}


def _floats(x) -> np.ndarray:
    x = x.toarray() if is_sparse(x) else x
    return x.astype(np.float32) / (255 if x.dtype == np.uint8 else 1)
