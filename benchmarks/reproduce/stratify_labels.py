"""Stratify under the worst label skew: Fashion-MNIST on ten clients with one class each.

Every method sees each row five times. The averaging methods do so with untuned SGD and one
seed.
"""

from tabulate_runs import SEEDS, costs, final, header, row, run

SETTING = {
    "data": "fashion-mnist",
    "model": "simple-cnn",
    "partition": "classes:1",
    "clients": 10,
    "batch_size": 128,
    "eval_every": 0,
}
ADAM = {"optimizer": "adam", "lr": 0.001, "rounds": 5}
SGD = {"epochs": 1, "lr": 0.01, "momentum": 0.9, "rounds": 5}
CONTENDERS = {
    "pooled": {"method": "pooled", **ADAM},
    "stratify": {"method": "stratify", **ADAM},
    **{
        f"{method}, 5 rounds of an epoch": {"method": method, **SGD}
        for method in ("fedavg", "fedprox", "scaffold")
    },
}

for norm in ("none", "batch"):
    header(f"Method (norm: {norm})", "Accuracy", "Bytes", "Round trips", "Gradients")
    for name, own in CONTENDERS.items():
        options = SETTING | own | {"norm": norm}
        seeds = SEEDS if name in ("pooled", "stratify") else [0]
        runs = [run("stratify-labels", f"{name} {norm}", seed, **options) for seed in seeds]
        row(name, final(runs), *costs(runs[0]))
