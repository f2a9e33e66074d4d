"""The contenders that are built on PyTorch.

Each runs in a process of its own, so that none inherits another's threads or allocator.
"""

import copy
import json
import os
import tempfile
import time
from itertools import count
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from workloads import LR, MOMENTUM, SCORING_BATCH, Measured, Workload, report

DEVICE = os.environ["PFL_PYTORCH_DEVICE"] = os.environ.get("BENCHMARK_DEVICE", "cpu")


def run_unskew(work: Workload, arrays: dict, **options: str) -> Measured:
    import unskew
    from unskew.runs.files.metrics import MetricsLog

    ends, add = [], MetricsLog.add
    MetricsLog.add = lambda log, line: (add(log, line), ends.append(time.time()))
    with tempfile.TemporaryDirectory() as folder:
        schedule = Path(folder, "schedule.json")
        schedule.write_text(json.dumps(work.schedule()[: int(options.pop("rounds", work.rounds))]))
        result = unskew.run(
            data=arrays,
            schedule=schedule,
            epochs=work.epochs,
            batch_size=work.batch_size,
            lr=LR,
            momentum=MOMENTUM,
            out=Path(folder, "out"),
            quiet=True,
            device=DEVICE,
            **{"model": lambda shape, classes: work.module(arrays)} | options,
        )
        MetricsLog.add = add
        assert result.status == "finished"
        return ends, result.test.accuracy


def run_own(work: Workload, arrays: dict) -> Measured:
    """unskew with a module and a rule that it has never seen."""
    from own import Leashed, Net

    return run_unskew(work, arrays, model=lambda *_: Net(work.module(arrays)), method=Leashed)


def run_plain(work: Workload, arrays: dict) -> Measured:
    """FedAvg as one would write it in PyTorch, on tensors in memory and with all cores."""
    shards, (x_test, y_test) = _tensors(work, arrays)
    model = work.module(arrays).to(DEVICE)
    local, ends = copy.deepcopy(model), []
    model.eval()
    for cohort in work.schedule():
        total = {name: torch.zeros_like(value) for name, value in model.state_dict().items()}
        cohort_rows = sum(len(shards[client][1]) for client in cohort)
        for client in cohort:
            inputs, labels = shards[client]
            local.load_state_dict(model.state_dict())
            optimiser = torch.optim.SGD(local.parameters(), LR, MOMENTUM)
            for _ in range(work.epochs):
                for rows in torch.randperm(len(labels), device=DEVICE).split(work.batch_size):
                    optimiser.zero_grad()
                    F.cross_entropy(local(inputs[rows]), labels[rows]).backward()
                    optimiser.step()
            for name, value in local.state_dict().items():
                if value.is_floating_point():  # not BatchNorm's counter
                    total[name].add_(value, alpha=len(labels) / cohort_rows)
        model.load_state_dict(total)
        with torch.no_grad():
            guesses = torch.cat([model(batch).argmax(1) for batch in x_test.split(SCORING_BATCH)])
        accuracy = (guesses == y_test).float().mean().item()
        ends.append(time.time())
    return ends, accuracy


def run_pfl(work: Workload, arrays: dict) -> Measured:
    """It scores no client after the first round, and shares the test set among its processes."""
    from pfl.aggregate.simulate import SimulatedBackend
    from pfl.aggregate.weighting import WeightByDatapoints
    from pfl.algorithm import FederatedAveraging, NNAlgorithmParams
    from pfl.callback.central_evaluation import CentralEvaluationCallback
    from pfl.data import FederatedDataset
    from pfl.data.dataset import Dataset
    from pfl.hyperparam import NNEvalHyperParams, NNTrainHyperParams
    from pfl.metrics import Metrics, Weighted
    from pfl.model.pytorch import PyTorchModel

    np.random.seed(0)
    shards, test = _tensors(work, arrays)
    module, ends, scores = work.module(arrays).to(DEVICE), [], []

    def in_mode(training: bool):
        return module if module.training == training else module.train(training)

    module.loss = lambda x, y: F.cross_entropy(in_mode(True)(x), y.long())
    module.metrics = torch.no_grad()(
        lambda x, y: {"accuracy": Weighted(int((in_mode(False)(x).argmax(1) == y).sum()), len(y))}
    )

    class Scored(CentralEvaluationCallback):
        def on_train_begin(self, *, model):
            return Metrics()

        def after_central_iteration(self, aggregate_metrics, model, *, central_iteration):
            stop, metrics = self._eval(model)
            scores.extend(v.overall_value for name, v in metrics if "accuracy" in str(name).lower())
            ends.append(time.time())
            return stop, metrics

    order, turn = [client for cohort in work.schedule() for client in cohort], count()
    clients = FederatedDataset(
        lambda client: Dataset(shards[client], user_id=client),
        lambda: order[next(turn) % len(order)],
        {client: len(labels) for client, (_, labels) in enumerate(shards)},
    )
    scoring = NNEvalHyperParams(local_batch_size=SCORING_BATCH)
    FederatedAveraging().run(
        NNAlgorithmParams(
            central_num_iterations=work.rounds,
            evaluation_frequency=10**9,
            train_cohort_size=work.per_round,
            val_cohort_size=0,
        ),
        SimulatedBackend(clients, None, [WeightByDatapoints()]),
        PyTorchModel(
            module,
            lambda parameters, lr: torch.optim.SGD(parameters, lr, MOMENTUM),
            torch.optim.SGD(module.parameters(), 1.0),
        ),
        NNTrainHyperParams(
            local_num_epochs=work.epochs, local_learning_rate=LR, local_batch_size=work.batch_size
        ),
        scoring,
        [Scored(Dataset(test), scoring)],
        send_metrics_to_platform=False,
    )
    return ends, scores[-1]


def _tensors(work: Workload, arrays: dict) -> tuple[list[tuple], tuple]:
    x, y, owner, *test = (torch.from_numpy(array).to(DEVICE) for array in arrays.values())
    return [(x[owner == n], y[owner == n]) for n in range(work.clients)], tuple(test)


if __name__ == "__main__":
    torch.backends.cudnn.conv.fp32_precision = "ieee"  # so that all compute at one precision
    report({"unskew": run_unskew, "own": run_own, "plain": run_plain, "pfl": run_pfl})
