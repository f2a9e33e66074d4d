"""The workloads. Each is FedAvg with momentum 0.9, scored on the test set after every round.

Every contender's environment imports this, and some have no PyTorch.
"""

import json
import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

LR, MOMENTUM = 0.01, 0.9
SCORING_BATCH = 250

Measured = tuple[list[float], float]  # when each round ended, and the final accuracy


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
    test_rows: int | None = None  # all, unless scoring them would outweigh the training

    @property
    def is_chain(self) -> bool:
        """Whether the model is a plain chain of layers, which the JAX contenders can copy."""
        return not self.model.startswith("resnet")

    def schedule(self) -> list[list[int]]:
        rng = np.random.default_rng(0)
        draws = (
            rng.choice(self.clients, self.per_round, replace=False) for _ in range(self.rounds)
        )
        return [sorted(draw.tolist()) for draw in draws]

    def module(self, arrays: dict[str, np.ndarray]):
        import torch

        from unskew.models.zoo import convolutional, dense, residual

        build = {
            "cnn": convolutional.cnn,
            "simple-cnn": convolutional.simple_cnn,
            "mlp-small": dense.mlp_small,
            "resnet9": residual.resnet9,
            "resnet18": residual.resnet18,
        }[self.model]
        torch.manual_seed(0)
        return build(arrays["x"].shape[1:], int(arrays["y"].max()) + 1)


WORKLOADS = {
    "device": Workload("fashion-mnist", "cnn", "iid", 100, 5, 5, 50, rounds=3),
    "silo": Workload("fashion-mnist", "simple-cnn", "dirichlet:0.5", 10, 10, 1, 64, rounds=4),
    "crowd": Workload("a9a", "mlp-small", "iid", 500, 100, 2, 16, rounds=21),
    "cifar-cnn": Workload("cifar10", "cnn", "iid", 100, 5, 5, 50, rounds=3),
    "resnet9": Workload("cifar10", "resnet9", "iid", 125, 4, 1, 200, rounds=3, test_rows=500),
    "resnet18": Workload("cifar10", "resnet18", "iid", 100, 4, 1, 50, rounds=3, test_rows=500),
}


def report(contenders: dict[str, Callable[..., Measured]]) -> None:
    """Run the contender that the command line names, and print what was measured as JSON."""
    workload, file, contender, *settings = sys.argv[1:]
    options = dict(setting.split("=") for setting in settings)
    work = WORKLOADS[workload]
    work = replace(work, rounds=int(options.pop("rounds", work.rounds)))
    ends, accuracy = contenders[contender](work, dict(np.load(file)), **options)
    # Not getrusage, whose peak is inherited from the parent.
    peak = int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) * 1024
    print(json.dumps({"ends": ends, "accuracy": accuracy, "peak": peak}))
