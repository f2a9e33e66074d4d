"""GC-Fed's published recipe, on Fashion-MNIST: the mean accuracy of the last 20 rounds."""

from statistics import fmean

import unskew

comparison = unskew.compare(
    data="fashion-mnist",
    normalize=True,
    methods=["fedavg", "gcfed"],
    seeds=[0, 1, 2],
    model="mlp",
    partition="dirichlet:0.1",
    clients=100,
    per_round=5,
    rounds=100,
    epochs=5,
    batch_size=50,
    lr=0.01,
    momentum=0.9,
    weight_decay=1e-5,
    weighting="uniform",
    out="runs/gcfed",
)
for method in ("fedavg", "gcfed"):
    runs = [run for run in comparison.runs if run.summary.method == method]
    means = [fmean(line["test_accuracy"] for line in run.metrics[-20:]) for run in runs]
    print(f"{method}: {fmean(means):.1%} (seeds: {', '.join(f'{mean:.1%}' for mean in means)})")
