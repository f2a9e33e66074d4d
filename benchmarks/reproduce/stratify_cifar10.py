"""Stratify's batch mode with ResNet-9 on CIFAR-10, with one class at each of ten clients.

FedAvg makes the same eight passes over the rows, one a round. Its learning rate is the one that
scores best on a tenth of the training rows, which those trials hold out.
"""

from cifar10_runs import Experiment
from tabulate_runs import costs, final, header, row

SETTING = (
    "--labelOrDomainPerClientHold 1 --client_num 10 --epochs 8 --batch_size 400 --augmentation 1 "
    "--weight_decay 0.001"
)
STRATIFY = f"{SETTING} --lr 0.001 --lr_scheduler 1 --grad_clip 0.01"
FEDAVG = f"{SETTING} --method fedavg --optimizer sgd --momentum 0.9"
RATES = (0.0001, 0.001, 0.01, 0.1)


def tuned_fedavg(experiment):
    """FedAvg's command line at the rate that validates best."""
    trial = f"{FEDAVG} --validation-fraction 0.1 --eval-every 0"
    trials = experiment.train({("trial", rate): f"{trial} --lr {rate}" for rate in RATES})
    header("FedAvg's rate", "Validation accuracy, %")
    for (_, rate), run in trials.items():
        row(rate, final([run], "validation"))
    _, best = max(trials, key=lambda key: trials[key].summary.validation.accuracy)
    return f"{FEDAVG} --lr {best}"


if __name__ == "__main__":
    experiment = Experiment("stratify", __doc__, ["stratify", "stratify-iid", "fedavg"])
    commands = {"stratify": STRATIFY, "stratify-iid": f"{STRATIFY} --partition iid"}
    if "fedavg" in experiment.methods:
        commands["fedavg"] = tuned_fedavg(experiment)
    results = experiment.train(
        {
            (method, seed): f"{commands[method]} --seed {seed}"
            for seed in experiment.seeds
            for method in experiment.methods
        }
    )
    header("Method", "Accuracy, %", "Seeds", "Bytes", "Round trips", "Gradients")
    for method in experiment.methods:
        if runs := [run for (name, _), run in results.items() if name == method]:
            row(f"`{method}`", final(runs), len(runs), *costs(runs[0]))
