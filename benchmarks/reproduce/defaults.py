"""The validation accuracies behind the defaults of Stratify, FedAMD and FedAMD's baselines.

Name the searches to run, or none for all. A fifth of each client's rows is held out, and no test
score is read. The small task is run with three seeds and the others with one.
"""

import sys

from sklearn.datasets import load_breast_cancer
from tabulate_runs import SEEDS, final, header, row, run

DIGITS = {"data": "digits", "model": "mlp-100", "partition": "classes:2", "clients": 20}
FASHION = {"data": "fashion-mnist", "model": "simple-cnn", "partition": "classes:2", "clients": 10}
CROWD = FASHION | {"clients": 100, "per_round": 10}
TABLE = {
    "data": dict(zip("xy", load_breast_cancer(return_X_y=True), strict=True)),
    "normalize": True,
    "model": "logreg",
    "clients": 4,
}
STEPS = {"rounds": 200, "steps": 10, "batch_size": 64}
ANCHORED_TASKS = {
    "digits": DIGITS | STEPS | {"per_round": 5},
    "logreg": CROWD | STEPS | {"model": "logreg"},
}
RATES = (0.003, 0.01, 0.03, 0.1)

# Each search has its tasks, and its candidates as (method, parameters).
SEARCHES = {
    "stratify": (
        {"digits": DIGITS | {"rounds": 10}, "cnn": FASHION | {"rounds": 2}},
        [("stratify", {"batch_size": 128, "lr": lr}) for lr in (0.001, 0.003, 0.01)],
    ),
    "stratify-rounds": (
        {"digits": DIGITS, "table": TABLE},
        [("stratify", {"batch_size": 128, "lr": 0.003, "rounds": n}) for n in (10, 20, 50)],
    ),
    "single": (
        {"digits": DIGITS | {"rounds": 5}, "cnn": FASHION | {"budget_gradients": 10_000}},
        [("stratify-single", {"lr": lr}) for lr in (0.003, 0.01, 0.03)]
        + [
            ("stratify-single", {"optimizer": "adam", "lr": 0.001, "optimizer_state": state})
            for state in ("per_client", "travelling")
        ],
    ),
    "fedamd": (
        ANCHORED_TASKS,
        [
            ("fedamd", {**schedule, "lr": lr})
            for schedule in ({"tau": 2}, {"formula": "c"}, {"p": 0.2})
            for lr in RATES
        ],
    ),
    "baselines": (
        {"digits": ANCHORED_TASKS["digits"]},
        [(method, {"lr": lr}) for method in ("fedpage", "bvr-lsgd") for lr in RATES[1:]]
        + [("minibatch-sgd", {"lr": 10 * lr}) for lr in RATES[1:]],
    ),
}

for search in sys.argv[1:] or SEARCHES:
    tasks, candidates = SEARCHES[search]
    header("Method", "Candidate", *tasks)
    for method, param in candidates:
        candidate = ", ".join(f"{key}={value}" for key, value in param.items())
        common = {"method": method, "param": param, "validation_fraction": 0.2, "eval_every": 0}
        cells = []
        for task, setting in tasks.items():
            name, seeds = f"{method} {candidate} {task}", SEEDS if task == "digits" else [0]
            runs = [run("defaults", name, seed, **setting, **common) for seed in seeds]
            cells.append(final(runs, "validation"))
        row(method, candidate, *cells)
