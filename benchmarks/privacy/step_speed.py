"""Our private step beside Opacus's, on Tramèr and Boneh's CNN with batches of about 2,048 images.

    pip install -c constraints.txt opacus
    python benchmarks/privacy/step_speed.py [--steps 10] [--threads N]

A step draws its batch, clips, adds noise and descends. The contenders take turns. Opacus gets its
rows by one index into a tensor, and its default noise, which is not from the operating system.
"""

import argparse
import time
import warnings
from statistics import median
from types import SimpleNamespace

import numpy as np
import torch
from opacus import PrivacyEngine
from torch import nn
from torch.utils.data import DataLoader, TensorDataset
from tramer_boneh import cnn

from unskew.executors.hardware import freed_memory_kept
from unskew.executors.private import PrivateFit, PrivateJob
from unskew.learners.net import TorchLearner
from unskew.outcomes.classification import Classification
from unskew.privacy.accountant import Mechanism
from unskew.training.config import TrainConfig
from unskew.training.private.clipping import path_for
from unskew.training.requests import Fit
from unskew.training.runner import ModelRunner

ROWS, BATCH, NOISE, CLIP = 60000, 2048, 2.15, 0.1


def ours(x, y):
    learner = TorchLearner(cnn, lambda _: x[:3], Classification(tuple("0123456789")), 0)
    path = path_for(learner.net, learner.initial, x[:2], y[:2], False)
    training, mechanism = TrainConfig(lr=4, momentum=0.9), Mechanism(NOISE, BATCH / ROWS, 10**6)
    spec = PrivateFit(
        0, Fit(learner.initial), training, np.arange(ROWS), None, mechanism, CLIP, path
    )
    job = PrivateJob(spec, SimpleNamespace(batch=lambda rows, _: (x[rows], y[rows])))
    runner = ModelRunner(learner.net, x.device)
    return lambda: job.advance(runner)


def opacus(x, y, mode, layout=torch.contiguous_format):
    model = cnn(x.shape[1:], 10).to(memory_format=layout)
    model, optimizer, *criterion, _ = PrivacyEngine().make_private(
        module=model,
        optimizer=torch.optim.SGD(model.parameters(), 4, 0.9),
        criterion=nn.CrossEntropyLoss(),
        data_loader=DataLoader(TensorDataset(x, y), BATCH),
        noise_multiplier=NOISE,
        max_grad_norm=CLIP,
        grad_sample_mode=mode,
    )
    loss = criterion[0] if criterion else nn.CrossEntropyLoss()

    def step():
        rows = (torch.rand(ROWS) < BATCH / ROWS).nonzero()[:, 0]
        optimizer.zero_grad()
        loss(model(x[rows]), y[rows]).backward()
        optimizer.step()

    return step


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--steps", type=int, default=10)
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    given = parser.parse_args()
    warnings.simplefilter("ignore")
    torch.set_num_threads(given.threads)
    x, y = torch.rand(ROWS, 1, 28, 28), torch.randint(10, (ROWS,))
    steps = {
        "unskew": ours(x, y),
        "Opacus, hooks": opacus(x, y, "hooks"),
        "Opacus, hooks, channels last": opacus(x, y, "hooks", torch.channels_last),
        "Opacus, ghost clipping": opacus(x, y, "ghost"),
    }
    times = {name: [] for name in steps}
    with freed_memory_kept():
        for _ in range(given.steps + 1):
            for name, step in steps.items():
                wall, cpu = time.perf_counter(), time.process_time()
                step()
                times[name].append((time.perf_counter() - wall, time.process_time() - cpu))
    for name, own in times.items():
        wall, cpu = (1000 * median(column) for column in zip(*own[1:], strict=True))
        print(f"{name}: {wall:.0f} ms a step, {cpu:.0f} ms of CPU")


if __name__ == "__main__":
    main()
