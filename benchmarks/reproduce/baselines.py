"""The server optimisers, FedNova and the personalised baselines, beside published figures.

Each setting is the published one on Fashion-MNIST, cut to a few minutes of one core: a smaller CNN,
batches of 64 with momentum, and few rounds of one epoch. --rounds and --seeds scale it up.
"""

import argparse
from statistics import fmean

import unskew

COMMON = {"data": "fashion-mnist", "normalize": True, "model": "simple-cnn", "epochs": 1}
COMMON |= {"batch_size": 64, "lr": 0.01, "momentum": 0.9, "eval_every": 0, "quiet": True}

# Each source's options, its rounds here, and the accuracies that it published.
SETTINGS = {
    "pfllib": (
        {"clients": 20, "partition": "dirichlet:0.1"},
        4,
        {"fedavg": 85.85, "fedper": 97.44, "fedrep": 97.56, "fedbabu": 97.46, "fedrod": 97.52}
        | {"ditto": 97.47, "apfl": 97.25, "fedala": 97.66, "fedproto": 97.40, "pfedme": 97.25},
    ),
    "thesis": (
        {"clients": 10, "per_round": 8, "partition": "dirichlet:0.5"},
        10,
        {"fedavg": 85.3, "fedavgm": 86.1, "fedadam": 86.0, "fedyogi": 86.4},
    ),
    "niid-bench": (
        {"clients": 10, "partition": "dirichlet:0.5"},
        6,
        {"fedavg": 88.4, "fednova": 88.1},
    ),
}
OWN_OPTIONS = {
    "fedavgm": {"param": {"server_momentum": 0.7}},
    "fedadam": {"param": {"beta1": 0.7}},
    "fedyogi": {"param": {"beta1": 0.7}},
    "pfedme": {"lr": 0.05},  # its steps have no momentum
}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("settings", nargs="*", default=list(SETTINGS))
parser.add_argument("--rounds", type=int)
parser.add_argument("--seeds", type=int, default=1)
parser.add_argument("--workers", type=int)
parser.add_argument("--out", default="runs/baselines")
args = parser.parse_args()

print("| Setting | Method | Rounds | Ours | Published |\n|---|---|---|---|---|")
for name in args.settings:
    options, rounds, published = SETTINGS[name]
    rounds = args.rounds or rounds
    for method, theirs in published.items():
        own = COMMON | options | OWN_OPTIONS.get(method, {}) | {"workers": args.workers}
        folder = f"{args.out}/{name}-{method}-{rounds}"
        ours = fmean(
            unskew.run(
                **own, method=method, rounds=rounds, seed=seed, out=f"{folder}-{seed}"
            ).test.accuracy
            for seed in range(args.seeds)
        )
        print(f"| {name} | `{method}` | {rounds} | {100 * ours:.1f} | {theirs} |", flush=True)
