"""What the guide trains: the data, the conditions, and what is tuned or reduced for each method."""

from pathlib import Path

import numpy as np
import pandas as pd

from unskew.data.readers.downloads import default_data_dir
from unskew.data.readers.known.catalogue import KNOWN
from unskew.methods.baselines import STRONG_ALONE
from unskew.methods.catalogue import NET_METHODS

SEEDS = [0, 1, 2, 3, 4]
TUNING_SEEDS = SEEDS[:2]
TRAINING_IMAGES, TEST_IMAGES = 4000, 3000
SHARED = {
    "model": "mlp-100",
    "rounds": 20,
    "last_rounds": 3,
    "batch_size": 32,
    "weighting": "uniform",  # the only one for which SCAFFOLD, FedDyn and others are defined
    "validation_fraction": 0.2,
    "eval_every": 0,
    "workers": 1,
}
DEALT = {"clients": 10, "min_size": 10}
TABLE, CONVOLUTIONAL, LEADERS_FROM = "covtype", "cnn", "dirichlet:0.5"
# Each has about 100 steps a round. Under quantity skew, unequal work is the point.
CONDITIONS = {
    "iid": DEALT | {"partition": "iid", "steps": 10},
    "dirichlet:0.5": DEALT | {"partition": "dirichlet:0.5", "steps": 10},
    "classes:2": DEALT | {"partition": "classes:2", "steps": 10},
    "noise:0.5": DEALT | {"partition": "noise:0.5", "steps": 10},
    "quantity:0.5": DEALT | {"partition": "quantity:0.5", "epochs": 1},
    "swapped:2": DEALT | {"partition": "swapped:2", "steps": 10},
    "partial": DEALT | {"partition": "dirichlet:0.1", "clients": 20, "per_round": 4, "steps": 25},
    TABLE: {"batch_size": 64, "steps": 25},
    CONVOLUTIONAL: DEALT | {"partition": LEADERS_FROM, "steps": 10, "model": "simple-cnn"},
}

BY_ROWS = "fedavg by rows"  # FedAvg under its default weighting, to show what the choice does
REFERENCES = ["fedavg", "fedavgm"]
# FedBN has nothing to keep in a model without BatchNorm.
METHODS = [
    *REFERENCES,
    BY_ROWS,
    *(m for m in NET_METHODS if m not in (*REFERENCES, "fedbn")),
    "auto",
]
TABLE_METHODS = ["glm", "boost", "best"]  # they choose their own penalty and trees

OWN = {
    BY_ROWS: {"weighting": "samples"},
    **dict.fromkeys(("local", "best"), STRONG_ALONE | {"patience": 10}),  # as in `compare`
    "stratify": {"batch_size": 128},
    "cfl": {"warmup": 5},  # its default would outlast the run
}
REDUCED = {
    "stratify-single": {"rounds": 1},
    "fedcollab": {"disc_rounds": 50, "patience": 5},
    "ce": {"width": 20, "front_steps": 100, "search_steps": 20},
}

RATES = [float(f"{digit}e{power}") for power in range(-5, 2) for digit in (1, 3)]
MOST_RATES = 7
FIRST_RATE = {
    **dict.fromkeys(("fedamd", "fedpage", "bvr-lsgd", "pfedme"), 0.1),  # no momentum
    **dict.fromkeys(("stratify", "stratify-single", "finetune", "fedbabu"), 0.01),
    "minibatch-sgd": 0.3,
}
USUAL_RATE = 0.03
# These train at another method's rate, and tune a rate of their own or, if dear, none.
RATE_FROM = {
    **dict.fromkeys(("finetune", "fedbabu", "fedadam", "fedyogi", "fedadagrad"), "fedavg"),
    **dict.fromkeys(("fedcollab", "ce"), "fedavg"),
    "auto": "fedacg",
    "best": "local",
}
TUNED = {
    **dict.fromkeys(("finetune", "fedbabu"), "tune_lr"),
    **dict.fromkeys(("fedadam", "fedyogi", "fedadagrad"), "server_lr"),
    **dict.fromkeys(("fedcollab", "ce", "auto", *TABLE_METHODS)),
}


def options(condition: str, covtype: Path, data_dir: Path | None) -> dict:
    side = 28 if condition == CONVOLUTIONAL else 14
    data = forest(covtype) if condition == TABLE else fashion(data_dir, side)
    return SHARED | data | CONDITIONS[condition]


def fashion(data_dir: Path | None, side: int) -> dict:
    """The first training and test images, averaged down to `side`."""

    def first(rows, count: int) -> tuple[np.ndarray, np.ndarray]:
        blocks = rows.x[:count].reshape(-1, 1, side, 28 // side, side, 28 // side)
        return blocks.mean((3, 5), dtype=np.float32) / 255, rows.y[:count]

    known = KNOWN["fashion-mnist"].load(data_dir or default_data_dir())
    arrays = *first(known.train, TRAINING_IMAGES), *first(known.test, TEST_IMAGES)
    return {"data": dict(zip(("x", "y", "x_test", "y_test"), arrays, strict=True))}


def forest(file: Path) -> dict:
    """Every fifth row is for testing, under all seeds, so that tuning never sees one."""
    table = pd.read_csv(file)
    tested = table.pop("Id") % 5 == 0
    columns = {"label": "Cover_Type", "site": "Wilderness_Area*"}
    return {"data": table[~tested], "test": table[tested], **columns}


def methods(condition: str) -> list[str]:
    """CFL needs every site in every round."""
    usable = [name for name in METHODS if name != "cfl" or "per_round" not in CONDITIONS[condition]]
    return usable + TABLE_METHODS * (condition == TABLE)
