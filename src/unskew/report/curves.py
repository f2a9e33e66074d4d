"""The test score as training goes on."""

from dataclasses import dataclass
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, LogLocator, MaxNLocator, NullLocator, PercentFormatter

from unskew.outcomes.base import Metric
from unskew.report.canvas import canvas, evenly, panels, shortened
from unskew.report.findings import Findings
from unskew.runs.files.metrics import read_metrics
from unskew.runs.files.summary import PlannedRun, Role

COLOURS = [
    c for place, c in enumerate(matplotlib.color_sequences["tab10"]) if place != 7
]  # no grey
BASELINES: dict[Role, dict[str, Any]] = {
    "alone": {"color": "0.15", "linestyle": ":"},
    "ceiling": {"color": "0.15", "linestyle": "--"},
}
BACKGROUND: dict[str, Any] = {"color": "0.82", "linewidth": 0.7, "zorder": 1}
MOST_COLOURED = 8
WIDTHS = np.linspace(1.9, 0.9, MOST_COLOURED)  # so that a line on top of another does not hide it
LEGEND_LETTERS = 115
MOST_POINTS = 150
WIDE_RANGE = 20  # costs that differ by more than this factor get a logarithmic axis


@dataclass(frozen=True)
class Curve:
    """A method's mean, lowest and highest score over the seeds, as training goes on.

    The columns of `costs` are rounds, bytes and gradients.
    """

    name: str
    role: Role
    costs: np.ndarray
    mean: np.ndarray
    low: np.ndarray
    high: np.ndarray


def read_curves(found: Findings) -> list[Curve]:
    """In the order of the ranking. A method that never finished shows how far it came."""
    curves = []
    for method, runs in found.reported.items():
        shown = runs or [run for run in found.runs if run.method == method and run.chosen][:1]
        name = shortened(method) + ("" if runs else f" ({shown[0].status})")
        if rounds := _rounds(found, shown):
            means = np.array([lines.mean(0) for lines in rounds])
            low, high = (np.array([f(lines[:, 3]) for lines in rounds]) for f in (np.min, np.max))
            curves.append(Curve(name, shown[0].role, means[:, :3], means[:, 3], low, high))
    return curves


def _rounds(found: Findings, runs: list[PlannedRun]) -> list[np.ndarray]:
    """For each round that was scored: each seed's costs and score, as means over its folds.

    A run that has ended keeps its last figures, so the curve ends on the score that is ranked.
    """
    key = f"test_{found.example.outcome.main}"
    logs = [
        np.array(
            [
                (m["round"], m["bytes_up"] + m["bytes_down"], m["gradient_samples"], m[key])
                for m in read_metrics(found.folder / run.folder)
                if m.get(key) is not None
            ]
        )
        for run in runs
    ]
    if not logs or not all(map(len, logs)):
        return []
    scored = np.unique(np.concatenate([log[:, 0] for log in logs]))
    scored = scored[scored >= max(log[0, 0] for log in logs)]
    kept = scored[evenly(len(scored), MOST_POINTS)]
    latest = np.stack([log[np.searchsorted(log[:, 0], kept, "right") - 1] for log in logs], 1)
    latest[:, :, 0] = kept[:, None]
    seeds = len({run.seed for run in runs})
    return list(latest.reshape(len(kept), seeds, -1, 4).mean(2))


def score_curves(curves: list[Curve], metric: Metric) -> Figure:
    """Against rounds, bytes and computation. Of many methods, only the leaders get a colour."""
    federated = [curve.name for curve in curves if curve.role == "federated"]
    styles = {
        name: {"color": colour, "linewidth": width}
        for name, colour, width in zip(federated, COLOURS, WIDTHS, strict=False)
    }
    styles |= {curve.name: BASELINES[curve.role] for curve in curves if curve.role in BASELINES}
    with canvas(3.6) as figure:
        grid, legend = figure.subplots(1, 3, sharey=True), {}
        for column, (axes, unit) in enumerate(zip(grid, ("", "B", ""), strict=True)):
            drawn = [curve for curve in curves if curve.costs[-1, column] > 0]
            for curve in drawn:
                line = _draw(axes, curve, column, styles.get(curve.name))
                others = f"{len(curves) - len(styles)} more"
                legend[curve.name if curve.name in styles else others] = line
            _scale(axes, [curve.costs[-1, column] for curve in drawn], unit)
            axes.set_xlabel(("rounds", "bytes sent, both ways", "per-sample gradients")[column])
        grid[0].set_ylabel(f"test {metric.title}")
        if metric.is_share:
            grid[0].yaxis.set_major_formatter(PercentFormatter(1))
        _zoom(grid[0], curves, metric)
        columns = LEGEND_LETTERS // (max(map(len, legend), default=0) + 8)
        figure.legend(legend.values(), legend, loc="outside lower center", ncols=columns)
        return figure


def each_method(curves: list[Curve], metric: Metric) -> Figure:
    """A small panel for each method, against the share of its rounds, with the others in grey."""
    with canvas(0.5 + 1.3 * -(-len(curves) // 5)) as figure:
        grid = panels(figure, len(curves), 5, sharey=True, sharex=True)
        paths = [(c.costs[:, 0] / c.costs[-1, 0], c.mean) for c in curves]
        outlines = [np.stack(path, 1)[evenly(len(path[0]), 25)] for path in paths]
        for axes, curve, (share, mean) in zip(grid, curves, paths, strict=True):
            axes.add_collection(LineCollection(outlines, **BACKGROUND))
            axes.fill_between(
                share, curve.low, curve.high, color=COLOURS[0], alpha=0.2, linewidth=0
            )
            axes.plot(share, mean, color=COLOURS[0], marker="." if len(mean) < 8 else None)
            axes.set_title(curve.name)
        grid[0].set_xticks([0, 1], ["start", "end"])
        grid[0].yaxis.set_major_locator(MaxNLocator(3))
        if metric.is_share:
            grid[0].yaxis.set_major_formatter(PercentFormatter(1, 0))
        figure.supylabel(f"test {metric.title}", fontsize=9)
        return figure


def _draw(axes: Axes, curve: Curve, column: int, style: dict[str, Any] | None) -> Any:
    x = curve.costs[:, column]
    if style and (curve.low != curve.high).any():
        axes.fill_between(x, curve.low, curve.high, color=style["color"], alpha=0.16, linewidth=0)
        axes.vlines(x[-1], curve.low[-1], curve.high[-1], color=style["color"], linewidth=1.3)
    marker = "o" if len(x) < 8 else None
    look: dict[str, Any] = {"linewidth": 1.3, "marker": marker, "markersize": 3} | (
        style or BACKGROUND
    )
    return axes.plot(x, curve.mean, **look)[0]


def _zoom(axes: Axes, curves: list[Curve], metric: Metric) -> None:
    """Let the first tenth of the runs fall off the axis, so that their ends can be told apart."""
    later = np.concatenate([curve.mean[len(curve.mean) // 10 :] for curve in curves])
    if metric.greater_is_better:
        low = min(later.min(), *(curve.low[-1] for curve in curves))
        high, least = max(curve.high.max() for curve in curves), 0.005
    else:
        high = max(later.max(), *(curve.high[-1] for curve in curves))
        low, least = min(curve.low.min() for curve in curves), 0.005 * later.max()
    margin = max(0.08 * (high - low), least)
    axes.set_ylim(low - margin, high + margin)


def _scale(axes: Axes, totals: list[float], unit: str) -> None:
    if not totals:
        axes.set_xticks([])
    elif max(totals) > WIDE_RANGE * min(totals):
        axes.set_xscale("log")
        axes.xaxis.set_major_locator(LogLocator(numticks=5))
        axes.xaxis.set_minor_locator(NullLocator())
    else:
        axes.xaxis.set_major_locator(MaxNLocator(4, integer=True))
    axes.xaxis.set_major_formatter(EngFormatter(unit))
    axes.grid(axis="y", color="0.92")
