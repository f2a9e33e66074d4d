"""Three workloads. Each is FedAvg with momentum 0.9, scored on the whole test set every round.

Only NumPy and the model zoo are imported here, so that pfl-research's environment can too.
"""

from dataclasses import dataclass

import numpy as np
import torch

from unskew.models.zoo import convolutional, dense

LR, MOMENTUM = 0.01, 0.9
SCORING_BATCH = 250
MODELS = {
    "cnn": convolutional.cnn,
    "simple-cnn": convolutional.simple_cnn,
    "mlp-small": dense.mlp_small,
}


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
        rng = np.random.default_rng(0)
        draws = (
            rng.choice(self.clients, self.per_round, replace=False) for _ in range(self.rounds)
        )
        return [sorted(draw.tolist()) for draw in draws]

    def module(self, arrays: dict[str, np.ndarray]) -> torch.nn.Module:
        torch.manual_seed(0)
        return MODELS[self.model](arrays["x"].shape[1:], int(arrays["y"].max()) + 1)


WORKLOADS = {
    "device": Workload("fashion-mnist", "cnn", "iid", 100, 5, 5, 50, rounds=3),
    "silo": Workload("fashion-mnist", "simple-cnn", "dirichlet:0.5", 10, 10, 1, 64, rounds=4),
    "crowd": Workload("a9a", "mlp-small", "iid", 500, 100, 2, 16, rounds=21),
}
