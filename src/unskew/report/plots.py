"""Figures, as SVG text to set in a page."""

import io
import warnings
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from unskew.study.summary import RunSummary

STYLE: Any = {
    "svg.fonttype": "none",
    "svg.hashsalt": "unskew",
    "text.parse_math": False,  # users' names may hold dollar signs
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
}
COLOURS = matplotlib.color_sequences["tab10"]
DASHES = ("-", "--", ":", "-.")
MOST_TICKS = 30
MOST_CELLS = 500
LONGEST_LABEL = 24

Metrics = Sequence[Mapping[str, Any]]


def label_map(run: RunSummary) -> str:
    """Training rows by class and site."""
    counts = np.array([site.label_counts for site in run.sites])
    shown = np.unique(np.linspace(0, len(counts) - 1, MOST_CELLS).round().astype(int))
    counts, names = counts[shown], [run.sites[index].name for index in shown]
    with _figure(min(1.7 + 0.2 * len(run.classes), 6)) as figure:
        sizes, shares = figure.subplots(2, sharex=True, height_ratios=(1, 4))
        if len(counts) <= MOST_TICKS:
            sizes.bar(range(len(counts)), counts.sum(1), color="0.6")
        else:
            sizes.stairs(counts.sum(1), np.arange(len(counts) + 1) - 0.5, fill=True, color="0.6")
        sizes.set_ylabel("rows")
        sizes.tick_params(bottom=False)
        share = (counts / counts.sum(1, keepdims=True)).T
        image = shares.imshow(share, "Blues", aspect="auto", interpolation="none", vmin=0, vmax=1)
        figure.colorbar(image, ax=shares, format=PercentFormatter(1), label="of the site's rows")
        upright = len(names) * max(map(len, names)) > 70 and max(map(len, names)) > 3
        shares.set_xticks(*_ticks(names), rotation=90 if upright else 0)
        shares.set_yticks(*_ticks(run.classes))
        sample = f" ({len(shown)} of {len(run.sites):,})" if len(shown) < len(run.sites) else ""
        shares.set(xlabel=f"site{sample}", ylabel="class")
        return _svg(figure)


def accuracy_curves(runs: Sequence[tuple[RunSummary, Metrics]]) -> str:
    """Each method's mean over its seeds, with their range shaded."""
    scores: dict[str, dict[int, list[float]]] = defaultdict(lambda: defaultdict(list))
    for run, metrics in runs:
        name = run.method if run.status == "finished" else f"{run.method} ({run.status})"
        for line in metrics:
            if line.get("test_accuracy") is not None:
                scores[name][line["round"]].append(line["test_accuracy"])
    with _figure(max(3.8, 0.2 * len(scores))) as figure:
        axes = figure.subplots()
        lines = [_curve(axes, points, number) for number, points in enumerate(scores.values())]
        axes.set(xlabel="round", ylabel="test accuracy")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        axes.yaxis.set_major_formatter(PercentFormatter(1))
        axes.grid(axis="y", color="0.92")
        if lines:
            axes.legend(lines, list(scores), loc="upper left", bbox_to_anchor=(1, 1))
        return _svg(figure)


def _curve(axes: Axes, points: Mapping[int, list[float]], number: int) -> Any:
    rounds = sorted(points)
    low, mean, high = ([f(points[r]) for r in rounds] for f in (np.min, np.mean, np.max))
    colour, dashes = COLOURS[number % len(COLOURS)], DASHES[number // len(COLOURS) % len(DASHES)]
    if low != high:
        axes.fill_between(rounds, low, high, color=colour, alpha=0.12, linewidth=0)
    marker = "o" if len(rounds) < 8 else None
    return axes.plot(rounds, mean, color=colour, linestyle=dashes, marker=marker, markersize=4)[0]


def _ticks(names: Sequence[str]) -> tuple[range, list[str]]:
    places = range(0, len(names), -(-len(names) // MOST_TICKS))
    return places, [_shortened(names[place]) for place in places]


def _shortened(name: str) -> str:
    return name if len(name) <= LONGEST_LABEL else name[: LONGEST_LABEL - 1] + "…"


@contextmanager
def _figure(height: float) -> Iterator[Figure]:
    with matplotlib.rc_context(STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # the browser draws the text, in its own fonts
        yield Figure((9, height), layout="constrained")


def _svg(figure: Figure) -> str:
    text = io.StringIO()
    figure.savefig(
        text, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type"))
    )
    return "<svg" + text.getvalue().partition("<svg")[2]
