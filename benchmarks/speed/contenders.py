"""Run one contender on one workload, and print what was measured as JSON.

Each runs in a process of its own, so that none inherits another's threads or allocator.
"""

import copy
import json
import resource
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
from workloads import LR, MOMENTUM, WORKLOADS, Workload

import unskew
from unskew.models.catalogue import MODELS


def run_unskew(work: Workload, arrays: dict, **options: str) -> tuple[list[float], float]:
    with tempfile.TemporaryDirectory() as folder:
        schedule = Path(folder, "schedule.json")
        schedule.write_text(json.dumps(work.schedule()))
        result = unskew.run(
            data=arrays,
            model=work.model,
            schedule=schedule,
            epochs=work.epochs,
            batch_size=work.batch_size,
            lr=LR,
            momentum=MOMENTUM,
            out=Path(folder, "out"),
            quiet=True,
            **options,
        )
        assert result.status == "finished"
        return [line["seconds"] for line in result.metrics], result.test.accuracy


def run_plain(work: Workload, arrays: dict) -> tuple[list[float], float]:
    """FedAvg as one would write it in PyTorch, on tensors in memory and with all cores."""
    x, y, owner, x_test, y_test = map(torch.from_numpy, arrays.values())
    shards = [(x[owner == client], y[owner == client]) for client in range(work.clients)]
    torch.manual_seed(0)
    model = MODELS[work.model](x.shape[1:], int(y.max()) + 1)
    local, ends, began = copy.deepcopy(model), [], time.perf_counter()
    for cohort in work.schedule():
        total = {name: torch.zeros_like(value) for name, value in model.state_dict().items()}
        cohort_rows = sum(len(shards[client][1]) for client in cohort)
        for client in cohort:
            inputs, labels = shards[client]
            local.load_state_dict(model.state_dict())
            optimiser = torch.optim.SGD(local.parameters(), LR, MOMENTUM)
            for _ in range(work.epochs):
                for rows in torch.randperm(len(labels)).split(work.batch_size):
                    optimiser.zero_grad()
                    torch.nn.functional.cross_entropy(local(inputs[rows]), labels[rows]).backward()
                    optimiser.step()
            for name, value in local.state_dict().items():
                total[name].add_(value, alpha=len(labels) / cohort_rows)
        model.load_state_dict(total)
        with torch.no_grad():
            guesses = torch.cat([model(batch).argmax(1) for batch in x_test.split(250)])
        accuracy = (guesses == y_test).float().mean().item()
        ends.append(time.perf_counter() - began)
    return ends, accuracy


if __name__ == "__main__":
    workload, contender, *settings = sys.argv[1:]
    work = WORKLOADS[workload]
    run = {"unskew": run_unskew, "plain": run_plain}[contender]
    ends, accuracy = run(work, work.arrays(), **dict(s.split("=") for s in settings))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    print(json.dumps({"round": np.diff(ends).mean(), "accuracy": accuracy, "peak": peak}))
