"""Printing an experiment's table, and putting it into the manual with its learning curves."""

import re
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from tabulate_runs import spread

DOCS = Path(__file__).parents[2] / "docs"
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#555555")


def score_cell(runs, score):
    """Return a table's cell: the mean and range of the finished runs' scores, and how many diverged."""
    scores = [score(run) for run in runs if run.is_finished]
    parts = [spread(scores)] if scores else []
    if diverged := len(runs) - len(scores):
        parts.append(f"{diverged} diverged")
    return ", ".join(parts)


def show_table(experiment, titles, rows, place=None):
    """Print a Markdown table. With `--write`, it replaces the one at its `place` in the manual."""
    lines = [titles, ["---", *["--:"] * (len(titles) - 1)], *rows]
    text = "\n".join(f"| {' | '.join(map(str, cells))} |" for cells in lines)
    print(f"\n{text}")
    if experiment.writes:
        page, place = DOCS / "papers.md", place or experiment.name
        pattern = rf"(?<=<!-- {place} -->\n).*?(?=<!-- end -->)"
        changed, count = re.compile(pattern, re.DOTALL).subn(f"{text}\n", page.read_text(), count=1)
        if not count:
            raise SystemExit(f"{page} has no place marked {place}")
        page.write_text(changed)


def draw_curves(experiment, runs_by_label, title, x_label="Round"):
    """With `--write`, draw each label's mean test accuracy, in a band from its worst to best seed."""
    if not experiment.writes:
        return
    figure = Figure(figsize=(7.5, 3.8), layout="constrained")
    axes = figure.subplots()
    for (label, runs), colour in zip(runs_by_label.items(), COLOURS, strict=False):
        if runs:
            rounds = max((run.curves["round"] for run in runs), key=len)
            longest = [run for run in runs if run.curves["round"] == rounds]  # some may diverge
            accuracies = 100 * np.array([run.curves["test_accuracy"] for run in longest])
            axes.plot(rounds, accuracies.mean(0), color=colour, label=label, linewidth=1.3)
            band = accuracies.min(0), accuracies.max(0)
            axes.fill_between(rounds, *band, color=colour, alpha=0.15, linewidth=0)
    axes.set(title=title, xlabel=x_label, ylabel="Test accuracy, %")
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)
    figure.legend(loc="outside right center", frameon=False)
    figure.savefig(DOCS / "curves" / f"{experiment.name}.png", dpi=110)
