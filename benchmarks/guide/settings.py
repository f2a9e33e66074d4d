"""What the guide trains: the data, the skews, the rates that are tried, and the reduced settings."""

from pathlib import Path

import numpy as np
import pandas as pd

from unskew.data.downloads import default_data_dir
from unskew.data.known import KNOWN

SEEDS, TUNING_SEED = [0, 1, 2], 3
TRAINING_IMAGES = 6000
SHARED = {
    "model": "mlp-100",
    "rounds": 30,
    "epochs": 1,
    "batch_size": 32,
    "validation_fraction": 0.2,
    "eval_every": 5,
}
DEALT = {"clients": 10, "min_size": 10}
PARTITIONS = ["iid", "dirichlet:0.5", "classes:2", "noise:0.5", "quantity:0.5", "swapped:2"]
# A fifth of the clients for five epochs is the computation of the other settings.
PARTIAL = {"partition": "dirichlet:0.1", "clients": 20, "per_round": 4, "epochs": 5, "min_size": 10}
ALWAYS_EVERY_ROW = {"local.epochs": 1, "pooled.epochs": 1}

OWN_OPTIONS = {"stratify.batch_size": 128}
REDUCED = {
    "stratify-single": {"rounds": 2},
    "fedcollab": {"disc_rounds": 500, "patience": 10},
    "ce": {"width": 20},
}
USUAL_RATES = [0.01, 0.03, 0.1]
RATES = {
    **dict.fromkeys(("fedamd", "fedpage", "bvr-lsgd"), (0.03, 0.1, 0.3)),  # no momentum
    "minibatch-sgd": (0.1, 0.3, 1.0),
    "stratify": (0.001, 0.003, 0.01),
    "stratify-single": (0.003, 0.01, 0.03),
}
AT_FEDAVGS_RATE = ("fedcollab", "ce")  # they are FedAvg after a dear set-up


def rates(method: str, epochs: int) -> list[float]:
    """More local steps can need a lower rate, so two more are tried then."""
    usual = RATES.get(method, USUAL_RATES)
    return [round(rate / 10, 6) for rate in usual[:2] if epochs > 1] + list(usual)


def fashion(data_dir: Path | None) -> dict:
    """The first training images and all the test images, averaged down to 14 by 14."""

    def halved(x: np.ndarray) -> np.ndarray:
        return x.reshape(-1, 1, 14, 2, 14, 2).mean((3, 5), dtype=np.float32) / 255

    known = KNOWN["fashion-mnist"].load(data_dir or default_data_dir())
    train = {"x": halved(known.train.x[:TRAINING_IMAGES]), "y": known.train.y[:TRAINING_IMAGES]}
    return {"data": train | {"x_test": halved(known.test.x), "y_test": known.test.y}}


def forest(file: Path) -> dict:
    """Every fifth row is for testing, under all seeds, so that tuning never sees one."""
    table = pd.read_csv(file)
    tested = table.pop("Id") % 5 == 0
    columns = {"label": "Cover_Type", "site": "Wilderness_Area*"}
    return {"data": table[~tested], "test": table[tested], "batch_size": 64, **columns}
