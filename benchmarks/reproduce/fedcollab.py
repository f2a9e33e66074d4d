"""FedCollab's label-shift experiment on Fashion-MNIST (Bao et al., 2023): twenty sites in four
groups, two of large sites and two of tiny ones. A run that has ended is only read.
"""

import argparse
import math
from statistics import fmean

import numpy as np
from torch import nn

import unskew
from unskew.data.readers.downloads import default_data_dir
from unskew.data.readers.known.catalogue import KNOWN

PUBLISHED = {"local": 0.8580, "fedcollab": 0.9247, "fedavg": 0.4674}
PUBLISHED_COALITIONS = "{0-4}, {5-9}, {10-19}"
# Each group's classes, and its training rows of the first. The other classes have twice as many.
GROUPS = [((0, 1, 2, 3), 300), ((4, 1, 2, 3), 300), ((5, 6, 7, 8), 2), ((9, 6, 7, 8), 2)]
SITES_A_GROUP, TEST_ROWS, SIDE = 5, 50, 28


def dealt(seed, side):
    fashion = KNOWN["fashion-mnist"].load(default_data_dir())
    x = np.concatenate([fashion.train.x, fashion.test.x])
    y = np.concatenate([fashion.train.y, fashion.test.y])
    rng = np.random.default_rng(seed)
    piles = [iter(rng.permutation(np.flatnonzero(y == label))) for label in range(10)]
    taken = {"": [], "_test": []}
    for site in range(len(GROUPS) * SITES_A_GROUP):
        classes, rows = GROUPS[site // SITES_A_GROUP]
        for label, times in zip(classes, (1, 2, 2, 2), strict=True):
            for part, count in (("", rows), ("_test", TEST_ROWS)):
                taken[part] += [(next(piles[label]), site) for _ in range(count * times)]
    arrays = {}
    for part, pairs in taken.items():
        rows, sites = np.array(pairs).T
        arrays |= {f"x{part}": x[rows], f"y{part}": y[rows], f"client{part}": sites}
        if side < SIDE:
            blocks = x[rows].reshape(-1, 1, side, SIDE // side, side, SIDE // side)
            arrays[f"x{part}"] = blocks.mean((3, 5)).round().astype(x.dtype)
    return arrays


def mlp(input_shape, num_classes):
    hidden = [nn.Linear(math.prod(input_shape), 200), nn.ReLU(), nn.Linear(200, 200), nn.ReLU()]
    return nn.Sequential(nn.Flatten(), *hidden, nn.Linear(200, num_classes))


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--seeds", type=int, nargs="+", default=range(5))
parser.add_argument("--methods", nargs="+", choices=PUBLISHED, default=list(PUBLISHED))
parser.add_argument("--rounds", type=int, default=200)
parser.add_argument("--side", type=int, choices=(7, 14, SIDE), default=SIDE, help="in pixels")
parser.add_argument("--margin", type=float, default=1, help="0 is the authors' estimate")
args = parser.parse_args()

options = {"rounds": args.rounds, "epochs": 1, "batch_size": 32, "lr": 0.1, "momentum": 0}
options |= {"model": mlp, "eval_every": 0, "workers": 1, "quiet": True}
for seed in args.seeds:
    data, alone = dealt(seed, args.side), []
    for method in args.methods:
        param = {"C": 10, "patience": 10, "margin": args.margin} if method == "fedcollab" else {}
        name = f"{method}-margin{args.margin:g}" if param else method
        out = f"runs/fedcollab/side{args.side}-rounds{args.rounds}/{name}-seed{seed}"
        run = unskew.run(data=data, method=method, param=param, seed=seed, out=out, **options)
        scores = [site.accuracy for site in run.sites]
        print(f"seed {seed}, {method}: {fmean(scores):.2%} (published {PUBLISHED[method]:.2%})")
        if alone:
            print(f"sites that beat local: {np.mean(np.greater(scores, alone)):.0%}")
        alone = scores if method == "local" else alone
        if run.summary.collaboration:
            coalitions = {tuple(np.flatnonzero(row).tolist()) for row in run.summary.collaboration}
            print(f"coalitions: {sorted(coalitions)} (published {PUBLISHED_COALITIONS})")
