"""DH-Benchmark's six approaches on CIFAR-10: the mean accuracy over the clients, at the end."""

from paper_page import score_cell, show_table
from paper_runs import Experiment

SETTING = (
    "--dataset cifar10 --model simple-cnn --n_parties 10 "
    "--batch-size 64 --lr 0.01 --rho 0.9 --beta 0.5 --SCFL_data_num"
)
SHORT, FULL = "--comm_round 20 --epochs 3", "--comm_round 50 --epochs 10"
METHODS = ["ce", "fedcollab", "pfedsv", "pfedgraph", "pfedjs", "race", "fedavg", "local"]
SPLITS = {
    "Dirichlet 0.5": "noniid-labeldir",
    "Two classes": "noniid-#label2",
    "Quantity": "iid-diff-quantity",
    "Noise 0.1": "homo --noise 0.1",
    "IID": "homo",
}


def cell(runs):
    return score_cell(runs, lambda run: run.mean_site_accuracy)


def command(method, split, seed, length):
    return f"{SETTING} {length} --alg {method} --partition {SPLITS[split]} --init_seed {seed}"


if __name__ == "__main__":
    full_size = "the benchmark's own 50 rounds of 10 epochs, on its Dirichlet split alone"
    experiment = Experiment("dh", __doc__, METHODS, seeds=1, full_size=full_size)
    length, splits = (FULL, ["Dirichlet 0.5"]) if experiment.is_full_size else (SHORT, SPLITS)
    keys = [(m, s, seed) for seed in experiment.seeds for m in experiment.methods for s in splits]
    results = experiment.train({key: command(*key, length) for key in keys})

    def cells(method):
        by_split = ([run for key, run in results.items() if key[:2] == (method, s)] for s in splits)
        return [f"`{method}`", *map(cell, by_split)]

    show_table(experiment, ["Method", *splits], list(map(cells, experiment.methods)))
