"""Each workload's rows as floats, with their clients. Every contender gets the same."""

from pathlib import Path

import numpy as np
from workloads import Workload

from unskew.core.streams import stream
from unskew.data.readers.downloads import default_data_dir
from unskew.data.readers.image_folders import load_image_folders
from unskew.data.readers.known.catalogue import KNOWN
from unskew.data.sparse import is_sparse
from unskew.data.splits.partitions.partition import partition
from unskew.data.splits.partitions.spec import parse

CROWD_ROWS = 64


def arrays_of(
    work: Workload, data_dir: Path | None, cifar10: Path | None = None
) -> dict[str, np.ndarray]:
    """`cifar10` is a copy of that data set as image folders, to read in place of the publisher's."""
    if work.data == "cifar10" and cifar10:
        dataset = load_image_folders({"copy": cifar10}, None, None)
    else:
        dataset = KNOWN[work.data].load(data_dir or default_data_dir())
    x, x_test = (_floats(rows.x) for rows in (dataset.train, dataset.test))
    if work.data == "a9a":
        owner = np.arange(work.clients * CROWD_ROWS) // CROWD_ROWS
    else:
        owner = partition(dataset, parse(work.partition), work.clients, 10, stream("deal")).owner
    order = stream("rows").permutation(len(owner))  # pfl-research does not shuffle a client's
    x, y, owner = x[order], dataset.train.y[order], owner[order]
    scored = slice(None, None, len(x_test) // (work.test_rows or len(x_test)))
    return {
        "x": x,
        "y": y,
        "client": owner,
        "x_test": x_test[scored],
        "y_test": dataset.test.y[scored],
    }


def _floats(x) -> np.ndarray:
    x = x.toarray() if is_sparse(x) else x
    return x.astype(np.float32) / (255 if x.dtype == np.uint8 else 1)
