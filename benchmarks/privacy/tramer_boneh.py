"""Tramèr and Boneh's end-to-end CNN on Fashion-MNIST (arXiv:2011.11660), published at 86.0%.

    python benchmarks/privacy/tramer_boneh.py [--seeds 0 1 2] [--out DIR]

Their ε = 3 is an older bound for the noise that `--epsilon 2.377` gives. One site trains for one
round, so that momentum lasts. An interrupted run goes on where it stopped.
"""

import argparse
from pathlib import Path
from statistics import fmean

from torch import nn

import unskew

SETTING = {
    "data": "fashion-mnist",
    "partition": "iid",
    "clients": 1,
    "rounds": 1,
    "steps": 40 * 29,
    "batch_size": 2048,
    "lr": 4,
    "momentum": 0.9,
    "epsilon": 2.377,
    "clip": 0.1,
}


def cnn(input_shape, num_classes):
    return nn.Sequential(
        *(nn.Conv2d(1, 16, 8, stride=2, padding=2), nn.Tanh(), nn.MaxPool2d(2, stride=1)),
        *(nn.Conv2d(16, 32, 4, stride=2), nn.Tanh(), nn.MaxPool2d(2, stride=1)),
        *(nn.Flatten(), nn.Linear(512, 32), nn.Tanh(), nn.Linear(32, num_classes)),
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--out", type=Path, default=Path("runs/tramer-boneh"))
    parser.add_argument("--workers", type=int)
    given = parser.parse_args()
    scores = []
    for seed in given.seeds:
        out = given.out / f"seed{seed}"
        run = unskew.run(**SETTING, model=cnn, seed=seed, out=out, workers=given.workers).summary
        scores.append(run.test.accuracy)
        noise, epsilon = run.privacy.noise_multiplier, run.privacy.epsilon
        print(f"seed {seed}: {scores[-1]:.2%} at σ = {noise}, ε = {epsilon:.4f}", flush=True)
    print(f"Mean of {len(scores)}: {fmean(scores):.2%}. Published: 86.0%.")


if __name__ == "__main__":
    main()
