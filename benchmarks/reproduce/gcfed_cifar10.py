"""GC-Fed's 13 methods on CIFAR-10, by the authors' recipe: the mean accuracy of the last 20 rounds."""

from statistics import fmean

from paper_page import draw_curves, score_cell, show_table
from paper_runs import Experiment

RECIPE = (
    "--dataset cifar10 --model cnn --num_clients 100 --selected_clients 5 --noniid 0.1 "
    "--epochs 5 --batch_size 50 --lr 0.01 --momentum 0.9 --weight_decay 0.00001"
)
MAIN = ["fedavg", "gcfed"]  # the others get the first seed alone
METHODS = [
    *MAIN,
    *("localgc", "globalgc", "fedprox", "scaffold", "feddyn", "fedacg"),
    *("fedvarp", "fedlc", "feddecorr", "fedntd", "fedsol"),
]
FIRST_SEED = 40  # the authors' only one
SCORED_ROUNDS = 20


def command(method, seed, rounds):
    """Only the main methods are plotted, so the others skip most of the scoring of early rounds."""
    scoring = "" if method in MAIN else f" --eval-every 10 --last-rounds {SCORED_ROUNDS}"
    return f"{RECIPE} --rounds {rounds} --algorithm {method} --seed {seed}{scoring}"


def score(run):
    return fmean(run.curves["test_accuracy"][-SCORED_ROUNDS:])


if __name__ == "__main__":
    experiment = Experiment("gcfed", __doc__, METHODS, full_size="800 rounds in place of 100")
    rounds = 800 if experiment.is_full_size else 100
    seeds = [FIRST_SEED + number for number in experiment.seeds]
    results = experiment.train(
        {
            (method, seed): command(method, seed, rounds)
            for method in experiment.methods
            for seed in (seeds if method in MAIN else seeds[:1])
        }
    )
    runs = {m: [run for (name, _), run in results.items() if name == m] for m in experiment.methods}
    show_table(
        experiment,
        ["Method", f"Seed {FIRST_SEED}", "Mean and range of the seeds"],
        [
            [
                f"`{method}`",
                score_cell(own[:1], score),
                score_cell(own, score) if len(own) > 1 else "",
            ]
            for method, own in runs.items()
            if own
        ],
    )
    title = "GC-Fed's recipe on a JPEG copy of CIFAR-10"
    draw_curves(experiment, {method: runs[method] for method in MAIN if method in runs}, title)
