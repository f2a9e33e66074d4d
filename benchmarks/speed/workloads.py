"""Three workloads. Each is FedAvg with momentum 0.9, scored on the whole test set every round."""

from dataclasses import dataclass

import numpy as np

from unskew.core.streams import stream
from unskew.data.downloads import default_data_dir
from unskew.data.known import KNOWN
from unskew.data.partitions.deal import deal
from unskew.data.partitions.spec import parse

LR, MOMENTUM = 0.01, 0.9


@dataclass(frozen=True)
class Workload:
    data: str
    model: str
    partition: str
    clients: int
    per_round: int
    epochs: int
    batch_size: int
    rounds: int

    def schedule(self) -> list[list[int]]:
        rng = stream("schedule")
        draws = (
            rng.choice(self.clients, self.per_round, replace=False) for _ in range(self.rounds)
        )
        return [sorted(draw.tolist()) for draw in draws]

    def arrays(self) -> dict[str, np.ndarray]:
        """The rows as floats in memory, with their clients. Every contender gets the same."""
        if self.data == "census-like":
            return _census_like(self.clients)
        dataset = KNOWN[self.data].load(default_data_dir())
        owner = deal(dataset, parse(self.partition), self.clients, 10, stream("deal")).owner
        train, test = dataset.train, dataset.test
        x, x_test = (rows.x.astype(np.float32) / 255 for rows in (train, test))
        return {"x": x, "y": train.y, "client": owner, "x_test": x_test, "y_test": test.y}


WORKLOADS = {
    "device": Workload("fashion-mnist", "cnn", "iid", 100, 5, 5, 50, rounds=3),
    "silo": Workload("fashion-mnist", "simple-cnn", "dirichlet:0.5", 10, 10, 1, 64, rounds=4),
    "crowd": Workload("census-like", "mlp-small", "iid", 500, 100, 2, 16, rounds=21),
}


def _census_like(clients: int, rows_each: int = 64, test_rows: int = 16_281) -> dict:
    """Random rows of a9a's shape: 123 binary features, about 14 of them set, and two classes."""
    rng, train_rows = stream("census"), clients * rows_each
    x = (rng.random((train_rows + test_rows, 123), np.float32) < 14 / 123).astype(np.float32)
    score = x @ stream("truth").normal(size=123) + rng.normal(size=len(x))
    y = (score > np.median(score)).astype(np.int64)
    return {
        "x": x[:train_rows],
        "y": y[:train_rows],
        "client": np.arange(train_rows) // rows_each,
        "x_test": x[train_rows:],
        "y_test": y[train_rows:],
    }
