"""ROC, precision-recall, calibration and decision curves, drawn from counts alone."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import PercentFormatter

from unskew.outcomes.risks import (
    CENTRES,
    DECISION_THRESHOLDS,
    RiskCounts,
    from_the_top,
    probability,
    wilson,
)
from unskew.report.canvas import canvas, evenly, shortened
from unskew.report.curves import COLOURS

MOST_MODELS, MOST_POINTS = 6, 300
MOST_GROUPS, FEWEST_ROWS = 10, 15  # for calibration
GUIDE: dict[str, Any] = {"color": "0.55", "linewidth": 0.9, "linestyle": "--", "zorder": 1}
CAPTION = (
    "Dots mark the threshold, and dashes a model that knows nothing or, for calibration, a perfect "
    "one. Calibration groups the rows by predicted risk, with 95% intervals for the first model. A "
    "model is of use at the thresholds where its net benefit beats treating all and treating none."
)


def risk_curves(models: Mapping[str, RiskCounts], order: Sequence[str] = ()) -> Figure:
    """The first model stands out. Each has rows of both classes. Colours are given in `order`."""
    shown = list(models.items())[:MOST_MODELS]
    first, names = shown[0][1], dict(shown)
    colours = dict(zip([n for n in order if n in names] or names, COLOURS, strict=False))
    with canvas(6.4) as figure:
        roc, precision, calibration, decision = grid = figure.subplots(2, 2).ravel()
        legend = {}
        for place, (name, counts) in enumerate(shown):
            style: dict[str, Any] = {
                "color": colours[name],
                "linewidth": 1 if place else 1.8,
                "zorder": 9 - place,
            }
            _draw_ranks(roc, precision, counts, style)
            _draw_calibration(calibration, counts, style, bars=not place)
            decision.plot(DECISION_THRESHOLDS, counts.net_benefit(), **style)
            legend[shortened(name)] = Line2D([], [], **style)
        prevalence, whole = first.calls[1].sum() / first.rows, (-0.02, 1.02)
        roc.axline((0, 0), slope=1, **GUIDE)
        roc.set(title="ROC", xlabel="1 − specificity", ylabel="sensitivity", xlim=whole, ylim=whole)
        precision.axhline(prevalence, **GUIDE)
        precision.set(title="Precision and recall", xlim=whole, ylim=whole)
        precision.set(xlabel="sensitivity (recall)", ylabel="PPV (precision)")
        top = min(max(calibration.get_xlim()[1], calibration.get_ylim()[1]), 1)
        calibration.axline((0, 0), slope=1, **GUIDE)
        calibration.set(xlim=top * np.array(whole), ylim=top * np.array(whole))
        calibration.set(title="Calibration", xlabel="predicted risk", ylabel="observed share")
        _frame_decisions(decision, prevalence, max(_last_call(counts) for _, counts in shown))
        for axis in (*(axes.xaxis for axes in grid), *(axes.yaxis for axes in grid[:3])):
            axis.set_major_formatter(PercentFormatter(1))
        if len(shown) > 1:
            figure.legend(legend.values(), legend, loc="outside lower center", ncols=MOST_MODELS)
        return figure


def calibration_groups(counts: RiskCounts) -> np.ndarray:
    """For groups of about equal size: the mean predicted risk, the positives and the rows."""
    rows = counts.bins.sum(0)
    groups = min(max(counts.rows // FEWEST_ROWS, 1), MOST_GROUPS)
    group = (groups * (rows.cumsum() - rows / 2) / counts.rows).astype(int)
    risks, positives, sizes = (
        np.bincount(group, values) for values in (rows * probability(CENTRES), counts.bins[1], rows)
    )
    return np.stack([risks / np.maximum(sizes, 1), positives, sizes])[:, sizes > 0]


def _draw_ranks(roc: Axes, precision: Axes, counts: RiskCounts, style: dict[str, Any]) -> None:
    false, true = from_the_top(counts.bins[:, counts.bins.any(0)])[:, ::-1]
    kept, (negatives, positives) = evenly(len(true), MOST_POINTS), counts.calls.sum(1)
    false, true = false[kept], true[kept]
    roc.plot([0, *false / negatives], [0, *true / positives], **style)
    ppv = true / (true + false)
    precision.step([0, *true / positives], [ppv[0], *ppv], where="pre", **style)
    wrong, right = counts.calls[:, 1]
    roc.plot(wrong / negatives, right / positives, "o", **style)
    if wrong + right:
        precision.plot(right / positives, right / (wrong + right), "o", **style)


def _draw_calibration(axes: Axes, counts: RiskCounts, style: dict[str, Any], bars: bool) -> None:
    predicted, positives, rows = calibration_groups(counts)
    axes.plot(predicted, positives / rows, marker=".", **style)
    if bars:
        low, high = zip(*map(wilson, positives, rows), strict=True)
        axes.vlines(predicted, low, high, color=style["color"], linewidth=0.8, alpha=0.6)


def _last_call(counts: RiskCounts) -> float:
    """The highest threshold at which the model calls any row positive."""
    return DECISION_THRESHOLDS[counts.decisions.any(0)].max(initial=0)


def _frame_decisions(axes: Axes, prevalence: float, last_call: float) -> None:
    t = DECISION_THRESHOLDS
    axes.plot(t, prevalence - (1 - prevalence) * t / (1 - t), label="treat all", **GUIDE)
    axes.axhline(0, label="treat none", **GUIDE).set_linestyle(":")
    axes.set(title="Decision curve", xlabel="threshold", ylabel="net benefit")
    axes.set_xlim(0, min(max(last_call, 2 * prevalence) + 0.05, 1))
    axes.set_ylim(-0.2 * prevalence, 1.05 * prevalence)
    axes.legend(loc="upper right")
