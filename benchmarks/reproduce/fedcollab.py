"""FedCollab's label-shift experiment on Fashion-MNIST (Bao et al., 2023): twenty sites in four
groups, two of large sites and two of tiny ones. Usage: python fedcollab.py [SEED [METHOD ...]]
"""

import sys
from statistics import fmean

import numpy as np
from torch import nn

import unskew
from unskew.data.downloads import default_data_dir
from unskew.data.known import KNOWN

PUBLISHED = {"local": 0.8580, "fedcollab": 0.9247, "fedavg": 0.4674}
PUBLISHED_COALITIONS = "{0-4}, {5-9}, {10-19}"
# Each group's classes, and its training rows of the first. The other classes have twice as many.
GROUPS = [((0, 1, 2, 3), 300), ((4, 1, 2, 3), 300), ((5, 6, 7, 8), 2), ((9, 6, 7, 8), 2)]
SITES_A_GROUP, TEST_ROWS = 5, 50


def dealt(seed):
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
    return arrays


def mlp(input_shape, num_classes):
    hidden = [nn.Linear(784, 200), nn.ReLU(), nn.Linear(200, 200), nn.ReLU()]
    return nn.Sequential(nn.Flatten(), *hidden, nn.Linear(200, num_classes))


seed = int(sys.argv[1]) if len(sys.argv) > 1 else 0
options = {"rounds": 200, "epochs": 1, "batch_size": 32, "lr": 0.1, "momentum": 0, "eval_every": 0}
data, alone = dealt(seed), []
for method in sys.argv[2:] or PUBLISHED:
    out = f"runs/fedcollab/{method}-{seed}"
    options["param"] = {"C": 10, "patience": 10} if method == "fedcollab" else {}
    run = unskew.run(data=data, model=mlp, method=method, seed=seed, workers=1, out=out, **options)
    scores = [site.accuracy for site in run.sites]
    print(f"{method}: {fmean(scores):.2%} (published {PUBLISHED[method]:.2%})")
    if alone:
        print(f"sites that beat local: {np.mean(np.greater(scores, alone)):.0%}")
    alone = scores if method == "local" else alone
    if run.summary.collaboration:
        coalitions = {tuple(np.flatnonzero(row).tolist()) for row in run.summary.collaboration}
        print(f"coalitions: {sorted(coalitions)} (published {PUBLISHED_COALITIONS})")
