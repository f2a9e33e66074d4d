"""Stratify under domain skew: four clients of unequal size, each with its own turn of the images.

Every method sees each row five times. A client's share of the test set is that of the training set.
"""

from tabulate_runs import SEEDS, costs, final, header, row, run, spread

SETTING = {
    "data": "fashion-mnist",
    "model": "simple-cnn",
    "partition": "quantity:1+rotated:4",
    "clients": 4,
    "min_size": 2000,
    "batch_size": 128,
    "rounds": 5,
    "eval_every": 0,
}
ADAM = {"optimizer": "adam", "lr": 0.001}
SGD = {"epochs": 1, "lr": 0.01, "momentum": 0.9}
CONTENDERS = {
    "pooled": {"method": "pooled", **ADAM},
    **{
        f"stratify, {selection}": {"method": "stratify", "param": {"selection": selection}, **ADAM}
        for selection in ("uniform", "weighted")
    },
    "fedavg": {"method": "fedavg", **SGD},
}

header("Method", "Accuracy", "Mean over clients", "Worst client", "Bytes")
for name, own in CONTENDERS.items():
    runs = [run("stratify-domains", name, seed, **SETTING, **own) for seed in SEEDS]
    mean = spread(result.summary.mean_site_accuracy for result in runs)
    worst = spread(result.summary.worst_site_accuracy for result in runs)
    row(name, final(runs), mean, worst, costs(runs[0])[0])
print("\nRows of the clients, by seed:", *([site.n_train for site in r.sites] for r in runs))
