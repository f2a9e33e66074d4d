"""Stratify's batch mode with ResNet-9 on CIFAR-10, with one class at each of ten clients.

FedAvg gets the same computation. It holds out a tenth of the training rows and makes nine passes
over the others, one a round. It is run at each learning rate, and those rows choose among the runs.
"""

from paper_page import draw_curves, show_table
from paper_runs import Experiment
from tabulate_runs import spread

from unskew.core.amounts import amount

SETTING = (
    "--dataset cifar10 --labelOrDomainPerClientHold 1 --client_num 10 --batch_size 400 "
    "--augmentation 1 --weight_decay 0.001"
)
STRATIFY = f"{SETTING} --lr 0.001 --lr_scheduler 1 --grad_clip 0.01"
FEDAVG = f"{SETTING} --method fedavg --optimizer sgd --momentum 0.9 --validation-fraction 0.1"
RATES = (0.0001, 0.001, 0.01)
COMMANDS = {
    "stratify": STRATIFY,
    "stratify-iid": f"{STRATIFY} --partition iid",
    **{f"fedavg-{rate}": f"{FEDAVG} --lr {rate}" for rate in RATES},
}


def command(name, seed, is_full_size):
    """Return a run's command line. FedAvg has a tenth fewer rows, and so makes more passes."""
    stratify, fedavg = (30, 33) if is_full_size else (8, 9)
    epochs = fedavg if name.startswith("fedavg") else stratify
    precision = " --precision bf16" if is_full_size else ""
    return f"{COMMANDS[name]} --epochs {epochs} --seed {seed}{precision}"


def last(runs, curve):
    return [run.curves[curve][-1] for run in runs if run.curves.get(curve)]


def cells(name, runs):
    validation = last(runs, "validation_accuracy")
    sent, trips, gradients = (
        last(runs, c)[0] for c in ("bytes", "round_trips", "gradient_samples")
    )
    scores = spread(validation) if validation else "", spread(last(runs, "test_accuracy"))
    return [name, *scores, amount(gradients), amount(sent, "B"), f"{trips:,}"]


if __name__ == "__main__":
    full_size = "the 30 epochs of the authors' code in place of 8, in bf16 for a GPU"
    experiment = Experiment("stratify", __doc__, list(COMMANDS), seeds=1, full_size=full_size)
    results = experiment.train(
        {
            (name, seed): command(name, seed, experiment.is_full_size)
            for seed in experiment.seeds
            for name in experiment.methods
        }
    )
    runs = {name: [run for key, run in results.items() if key[0] == name] for name in COMMANDS}
    rows = {
        "`stratify`": runs["stratify"],
        "`stratify` on IID clients": runs["stratify-iid"],
        **{f"`fedavg` at {rate}": runs[f"fedavg-{rate}"] for rate in RATES},
    }
    rows = {name: own for name, own in rows.items() if last(own, "test_accuracy")}
    titles = ["Method", "Validation, %", "Test, %", "Gradients", "Bytes", "Round trips"]
    show_table(experiment, titles, [cells(name, own) for name, own in rows.items()])
    curves = {name.replace("`", ""): own for name, own in rows.items()}
    draw_curves(experiment, curves, "ResNet-9 on a JPEG copy of CIFAR-10", "Passes over the rows")
