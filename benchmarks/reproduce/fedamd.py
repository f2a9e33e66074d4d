"""FedAMD's schedules against FedAvg: logistic regression on Fashion-MNIST, two classes a client.

A run's score is its mean test accuracy over rounds 255, 260, ..., 300.
"""

import math
from statistics import fmean

from tabulate_runs import SEEDS, costs, header, row, run, spread
from torch import nn


class ZeroLogReg(nn.Linear):
    """It starts from zero, and scales the pixels by MNIST's constants as the authors do."""

    def __init__(self, input_shape, num_classes):
        super().__init__(math.prod(input_shape), num_classes)
        nn.init.zeros_(self.weight)
        nn.init.zeros_(self.bias)

    def forward(self, x):
        return super().forward((x.flatten(1) - 0.1307) / 0.3081)


SETTING = {
    "data": "fashion-mnist",
    "model": ZeroLogReg,
    "partition": "balanced-classes:2",
    "clients": 100,
    "per_round": 20,
    "rounds": 300,
    "steps": 10,
    "batch_size": 64,
    "momentum": 0,
    "eval_every": 5,
}
CONTENDERS = {
    "fedamd tau=2": {"method": "fedamd", "param": "tau=2"},
    "fedamd p=0.887": {"method": "fedamd", "param": "p=0.887"},
    "fedamd p=0.2": {"method": "fedamd", "param": "p=0.2"},
    "fedavg": {"method": "fedavg"},
}


def late_accuracy(result):
    return fmean(line["test_accuracy"] for line in result.metrics[254::5])


header("Method", "Rate", "Accuracy", "Bytes", "Round trips", "Gradients")
for lr, names in ((0.01, CONTENDERS), (0.001, list(CONTENDERS)[:-1])):
    for name in names:
        own = CONTENDERS[name]
        runs = [run("fedamd", f"{name} {lr}", seed, **SETTING, **own, lr=lr) for seed in SEEDS]
        row(name, lr, spread(map(late_accuracy, runs)), *costs(runs[0]))
