"""DH-Benchmark's six approaches on CIFAR-10: the mean accuracy over the clients, at the end."""

from cifar10_runs import Experiment
from tabulate_runs import header, row, spread

SETTING = (
    "--model simple-cnn --n_parties 10 --comm_round 50 --epochs 10 --batch-size 64 --lr 0.01 "
    "--rho 0.9 --beta 0.5 --SCFL_data_num"
)
METHODS = ["ce", "fedcollab", "pfedsv", "pfedgraph", "pfedjs", "race", "fedavg", "local"]
SPLITS = {
    "Dirichlet 0.5": "noniid-labeldir",
    "Two classes": "noniid-#label2",
    "Quantity": "iid-diff-quantity",
    "Noise 0.1": "homo --noise 0.1",
    "IID": "homo",
}


def cell(runs):
    scores = [run.summary.mean_site_accuracy for run in runs if run.status == "finished"]
    diverged = [f"{len(runs) - len(scores)} diverged"] if len(scores) < len(runs) else []
    return ", ".join(([spread(scores)] if scores else []) + diverged)


if __name__ == "__main__":
    experiment = Experiment("dh", __doc__, METHODS)
    results = experiment.train(
        {
            (
                method,
                split,
                seed,
            ): f"{SETTING} --alg {method} --partition {flags} --init_seed {seed}"
            for seed in experiment.seeds
            for method in experiment.methods
            for split, flags in SPLITS.items()
        }
    )
    header("Method", *SPLITS)
    for method in experiment.methods:
        by_split = ([run for key, run in results.items() if key[:2] == (method, s)] for s in SPLITS)
        row(f"`{method}`", *map(cell, by_split))
