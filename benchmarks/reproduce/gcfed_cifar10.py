"""GC-Fed's 13 methods on CIFAR-10, by the authors' recipe: the mean accuracy of the last 20 rounds."""

from statistics import fmean

from cifar10_runs import Experiment
from tabulate_runs import header, row, spread

RECIPE = (
    "--model cnn --num_clients 100 --selected_clients 5 --noniid 0.1 --rounds 100 --epochs 5 "
    "--batch_size 50 --lr 0.01 --momentum 0.9 --weight_decay 0.00001"
)
METHODS = [
    *("fedavg", "gcfed", "localgc", "globalgc", "fedprox", "scaffold", "feddyn"),
    *("fedntd", "fedvarp", "fedlc", "feddecorr", "fedsol", "fedacg"),
]
FIRST_SEED = 40  # the authors' only one


def score(run):
    return fmean(line["test_accuracy"] for line in run.metrics[-20:])


if __name__ == "__main__":
    experiment = Experiment("gcfed", __doc__, METHODS)
    seeds = [FIRST_SEED + number for number in experiment.seeds]
    results = experiment.train(
        {
            (method, seed): f"{RECIPE} --algorithm {method} --seed {seed}"
            for seed in seeds
            for method in experiment.methods
        }
    )
    header("Method", "Accuracy, %", "Seeds that finished", "Seeds that diverged")
    for method in experiment.methods:
        runs = [run for (name, _), run in results.items() if name == method]
        scores = [score(run) for run in runs if run.status == "finished"]
        row(f"`{method}`", spread(scores) if scores else "", len(scores), len(runs) - len(scores))
