"""The first rounds of `fedavg` under GC-Fed's recipe, beside a plain PyTorch loop.

The loop is given the same clients, initial weights and random draws. It does all else itself: the
augmentation, the standardising, the network, the steps, the averaging and the scoring. It runs a
second time from weights that are nudged by one rounding error, to show how far that alone moves it.
"""

import argparse
import copy
import tempfile

import numpy as np
import torch
import torch.nn.functional as F
from gcfed_cifar10 import FIRST_SEED, RECIPE
from tabulate_runs import header, row
from torch import nn

import unskew
from unskew.cli.papers.translation import translate
from unskew.core.streams import fit_seed, seed_for, stream
from unskew.options.run import RunConfig
from unskew.runs.inputs import Inputs
from unskew.runs.resolve import resolve_run
from unskew.runs.simulation import SimulatedSites


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv1, self.conv2 = nn.Conv2d(3, 32, 5, padding=2), nn.Conv2d(32, 64, 5, padding=2)
        self.fc1, self.fc2 = nn.Linear(4096, 512), nn.Linear(512, 10)

    def forward(self, x):
        x = F.max_pool2d(F.relu(self.conv1(x)), 2)
        x = F.max_pool2d(F.relu(self.conv2(x)), 2)
        return self.fc2(F.relu(self.fc1(x.flatten(1))))


def augmented(images, seed):
    """Pad by four pixels, crop at random, and mirror half of the images."""
    generator = torch.Generator().manual_seed(seed_for(seed, "inputs"))
    tops, lefts = torch.randint(9, (2, len(images)), generator=generator)
    mirrored = torch.rand(len(images), generator=generator) < 0.5
    padded = F.pad(images, [4] * 4)
    crops = [padded[n, :, tops[n] :, lefts[n] :][:, :32, :32] for n in range(len(images))]
    return torch.stack([crop.flip(2) if mirrored[n] else crop for n, crop in enumerate(crops)])


def plain_rounds(data, initial, rounds):
    """Yield the weights and the test accuracy after each round."""
    pixels, labels = data.train.x / 255, data.train.y
    deviation, mean = torch.std_mean(pixels, (0, 2, 3), keepdim=True)
    x_test = (data.test.x[data.test.rows] / 255 - mean) / deviation
    model = Net()
    model.load_state_dict(initial)
    for index in range(rounds):
        trained = []
        for client in stream(FIRST_SEED, "server", index, "cohort").choice(100, 5, replace=False):
            local, seed = copy.deepcopy(model), fit_seed(FIRST_SEED, index, 0, int(client), 1)
            optimiser = torch.optim.SGD(local.parameters(), 0.01, momentum=0.9, weight_decay=1e-5)
            rng = np.random.default_rng(seed)
            orders = (torch.from_numpy(rng.permutation(data.train.of(client))) for _ in range(5))
            for step, rows in enumerate(batch for order in orders for batch in order.split(50)):
                x = (augmented(pixels[rows], seed + step) - mean) / deviation
                optimiser.zero_grad()
                F.cross_entropy(local(x), labels[rows]).backward()
                optimiser.step()
            trained.append(local.state_dict())
        weights = {name: torch.stack([own[name] for own in trained]).mean(0) for name in initial}
        model.load_state_dict(weights)
        with torch.no_grad():
            guesses = torch.cat([model(batch).argmax(1) for batch in x_test.split(250)])
        yield weights, float((guesses == data.test.y[data.test.rows]).float().mean())


def distance(first, second):
    return float(torch.cat([(first[name] - second[name]).flatten() for name in first]).norm())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--rounds", type=int, default=3)
    chosen, flags = parser.parse_known_args()
    line = f"{RECIPE} --algorithm fedavg --seed {FIRST_SEED} --rounds {chosen.rounds} --device cpu"
    options, ours = translate("gcfed", [*line.split(), *flags]).options, []

    def keep(end):
        ours.append((end.state_dict(), end.metrics["test_accuracy"]))

    with tempfile.TemporaryDirectory() as folder:
        unskew.run(**options, callback=keep, out=folder, quiet=True)
    inputs = Inputs(config := RunConfig.of(options), {})
    prepared = SimulatedSites(inputs).prepare(resolve_run(config, inputs))
    data, initial = prepared.engine().data, prepared.context.initial.params.named()
    nudged = {name: torch.nextafter(tensor, 2 * tensor) for name, tensor in initial.items()}
    loops = (plain_rounds(data, start, chosen.rounds) for start in (initial, nudged))
    header(
        "Round",
        *(f"{name}, accuracy" for name in ("unskew", "Plain loop", "Nudged loop")),
        *(f"{name}, distance" for name in ("unskew", "Nudged loop")),
    )
    for number, ends in enumerate(zip(ours, *loops, strict=True), 1):
        (own, plain, other), accuracies = zip(*ends, strict=True)
        shares = (distance(each, plain) / distance(initial, plain) for each in (own, other))
        row(number, *(f"{each:.2%}" for each in accuracies), *(f"{each:.1%}" for each in shares))
