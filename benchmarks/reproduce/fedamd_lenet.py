"""FedAMD and its baselines with the authors' LeNet on Fashion-MNIST: rounds to a target accuracy.

Each contender's learning rate is the one with the best mean validation accuracy over a shorter
trial, which holds out a tenth of the training rows.
"""

import math
from statistics import fmean, median

from paper_page import draw_curves, score_cell, show_table
from paper_runs import Experiment

from unskew.core.amounts import amount

SETTING = (
    "--dataset fmnist --model LeNet --non-iid --classes 2 --num-clients 100 --num-part 20 "
    "--K 10 --bsz 64"
)
TRIAL = "--T 100 --validation-fraction 0.1 --eval-every 10"
FINAL = "--T 300 --eval-every 2"
CONTENDERS = {
    "fedamd tau=2": "--method FedAMD --pr 2",
    "fedamd formula=c": "--method FedAMD --optc",
    "fedamd p=0.2": "--method FedAMD --pr 0.2",
    "fedavg": "--method FedAvg",
    "scaffold": "--method SCAFFOLD",
    "fedpage": "--method FedPAGE",
    "bvr-lsgd": "--method BVRLSGD",
}
RATES = (0.003, 0.01, 0.03, 0.1, 0.3)
TARGETS, COSTED_TARGET = (0.7, 0.75, 0.8), 0.75
FIRST_SEED = 2022  # the authors' default


def command(name, rate):
    """FedPAGE's server takes one step in place of a client's ten, so its rate is ten times theirs."""
    server_rate = f"--lr-global {10 * rate:g}" if name == "fedpage" else ""
    return f"{SETTING} {CONTENDERS[name]} --lr {rate} {server_rate}"


def tuned_rates(experiment):
    """Return the best learning rate of each contender whose trials have all ended."""
    keys = [("trial", name, rate) for name in experiment.methods for rate in RATES]
    trials = experiment.train({key: f"{command(*key[1:])} {TRIAL}" for key in keys})
    scores = {
        key[1:]: fmean(run.curves["validation_accuracy"]) if run.is_finished else 0
        for key, run in trials.items()
    }
    tried = [name for name in experiment.methods if all((name, rate) in scores for rate in RATES)]
    return {name: max(RATES, key=lambda rate: scores[name, rate]) for name in tried}


def at_target(runs, target, curve, text):
    """Return the seeds' median value of a curve where the accuracy first reached the target."""

    def first(run):
        pairs = zip(run.curves["test_accuracy"], run.curves[curve], strict=True)
        return next((value for accuracy, value in pairs if accuracy >= target), math.inf)

    value = median(map(first, runs))
    return "never" if value == math.inf else text(value)


def cells(name, rate, runs):
    return [
        f"`{name}`",
        rate,
        *(at_target(runs, target, "round", "{:.0f}".format) for target in TARGETS),
        at_target(runs, COSTED_TARGET, "gradient_samples", amount),
        at_target(runs, COSTED_TARGET, "bytes", lambda size: amount(size, "B")),
        score_cell(runs, lambda run: fmean(run.curves["test_accuracy"][-10:])),
    ]


if __name__ == "__main__":
    experiment = Experiment("fedamd", __doc__, list(CONTENDERS))
    rates, seeds = tuned_rates(experiment), [FIRST_SEED + number for number in experiment.seeds]
    results = experiment.train(
        {
            (name, seed): f"{command(name, rate)} {FINAL} --seed {seed}"
            for seed in seeds
            for name, rate in rates.items()
        }
    )
    runs = {name: [run for key, run in results.items() if key[0] == name] for name in rates}
    titles = ["Method", "Learning rate", *(f"Rounds to {target:.0%}" for target in TARGETS)]
    titles += [
        f"Gradients to {COSTED_TARGET:.0%}",
        f"Bytes to {COSTED_TARGET:.0%}",
        "At the end, %",
    ]
    rows = [cells(name, rates[name], own) for name, own in runs.items() if own]
    show_table(experiment, titles, rows)
    draw_curves(experiment, runs, "LeNet on Fashion-MNIST, two classes a client")
