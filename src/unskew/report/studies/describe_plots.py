"""The figures that describe participants: their flow, their missing values and their survival."""

import math
import textwrap
from collections.abc import Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from unskew.analyses.describe.results import Curve, Description, MissingValues
from unskew.analyses.flow import FlowChart
from unskew.report.canvas import WIDTH, canvas, shortened, ticks
from unskew.report.studies.numbers import count_text, counted, p_phrase, time_text
from unskew.report.studies.participants import analysed_text, exclusions, unit_of
from unskew.report.studies.study import Provenance
from unskew.report.studies.survival_table import shown_curves
from unskew.report.studies.table1 import group_label

# Okabe and Ito's colours, which readers with colour blindness can tell apart.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9")
WITHHELD_COLOUR = "0.8"
LINE_HEIGHT = 0.19  # inches
LABEL_GAP = 24  # points between the names of the numbers at risk and time 0
MOST_NAMED = 50
MOST_ANNOTATED = 16
NEAREST_TICKS = 0.06  # of the axis's length


def flow_diagram(flow: FlowChart, record: Provenance) -> Figure:
    held = f"{unit_of(flow).capitalize()}s at {counted(len(record.sites), 'site')}"
    held += "" if flow.held is None else f"\n(n = {flow.held:,})"
    reasons = [
        line
        for step in exclusions(flow)
        for line in textwrap.wrap(f"• {step}", 58, subsequent_indent="   ")
    ]
    analysed = textwrap.fill(analysed_text(flow, record), 40, max_lines=2)
    height = 1.75 + LINE_HEIGHT * (len(reasons) + 1)
    box: Any = {"bbox": {"boxstyle": "square,pad=0.7", "fc": "white", "ec": "0.3", "lw": 0.8}}
    box |= {"va": "center", "linespacing": 1.45}
    arrow: Any = {"arrowstyle": "-|>", "color": "0.3", "linewidth": 0.8, "shrinkB": 0}
    with canvas(height, laid_out=False) as figure:
        axes = figure.add_axes((0, 0, 1, 1), xlim=(0, WIDTH), ylim=(height, 0))
        axes.set_axis_off()
        axes.annotate("", (2.6, height - 0.66), (2.6, 0.4), arrowprops=arrow)
        axes.annotate("", (3.9, height / 2), (2.6, height / 2), arrowprops=arrow | {"shrinkA": 0})
        axes.text(2.6, 0.4, held, ha="center", **box)
        axes.text(4, height / 2, "\n".join(["Excluded", *reasons]), **box)
        axes.text(2.6, height - 0.56, f"Analysed\n{analysed}", ha="center", **box | {"va": "top"})
        return figure


def missing_map(cells: Sequence[MissingValues]) -> Figure:
    """Draw the share missing, with a line for each of the cells' columns."""
    sites = list(dict.fromkeys(cell.site for cell in cells))
    columns = list(dict.fromkeys(cell.column for cell in cells))
    found = {(cell.column, cell.site): cell.share for cell in cells}
    shares = np.array([[found.get((column, site)) for site in sites] for column in columns], float)
    most = max(np.nanmax(shares, initial=0), 0.01)
    places, names = ticks(sites, MOST_NAMED)
    is_upright = len(names) * (max(map(len, names)) + 1) > 80
    room = 0.07 * max(map(len, names)) * is_upright
    with canvas(room + 0.7 + 0.24 * np.clip(len(columns), 3, MOST_NAMED)) as figure:
        axes = figure.subplots()
        colours = matplotlib.colormaps["Oranges"].with_extremes(bad=WITHHELD_COLOUR, under="white")
        image = axes.imshow(
            shares, colours, aspect="auto", interpolation="none", vmin=1e-12, vmax=most
        )
        percents = PercentFormatter(1, 0 if most > 0.1 else 1)
        marks = MaxNLocator(5, steps=[1, 2, 5, 10])
        figure.colorbar(image, ticks=marks, format=percents, label="missing", aspect=10, pad=0.02)
        axes.set_xticks(places, names, rotation=90 * is_upright)
        axes.set_yticks(*ticks(columns, MOST_NAMED))
        axes.set_xlabel("site" if len(names) == len(sites) else f"{len(sites):,} sites")
        axes.spines[:].set_visible(True)
        axes.tick_params(length=0)
        if len(sites) <= MOST_ANNOTATED and len(columns) <= MOST_NAMED:
            for line, place in np.argwhere(shares > 0):
                share = shares[line, place]
                style: Any = {"color": "white" if share > 0.6 * most else "black", "fontsize": 8}
                text = f"{share:.0%}" if 0.01 <= share <= 0.99 or share == 1 else f"{share:.1%}"
                axes.text(place, line, text, ha="center", va="center", in_layout=False, **style)
        return figure


def has_many_curves(description: Description) -> bool:
    return len(shown_curves(description)) > len(COLOURS) + 1


def kaplan_meier(description: Description) -> Figure:
    """Draw the groups' curves with bands or, of many, everybody's over the others in grey.

    Those are straight between their steps, since coarse steps would all lie above the true curves.
    """
    assert description.survival
    survival, (everybody, *groups) = description.survival, shown_curves(description)
    background = groups if has_many_curves(description) else []
    curves = [everybody] if background or not groups else groups
    labels = [shortened(group_label(description, curve.group), 28) for curve in curves]
    end = max([*survival.times, *(c.steps[-1].time for c in [*curves, *background])]) or 1
    times = _spaced([0, *survival.times], end)
    below, left = 0.85 + LINE_HEIGHT * len(curves), max(1.5, 0.5 + 0.075 * max(map(len, labels)))
    height = 3.7 + below
    with canvas(height, laid_out=False) as figure:
        axes = figure.add_axes((left / WIDTH, below / height, 0.96 - left / WIDTH, 3.55 / height))
        for curve in background:
            axes.plot(*_steps(curve)[:2], color="0.72", linewidth=0.7)
        for curve, label, colour in zip(curves, labels, COLOURS, strict=False):
            time, share, low, high = _steps(curve)
            axes.fill_between(time, low, high, step="post", color=colour, alpha=0.18, linewidth=0)
            axes.step(time, share, where="post", color=colour, linewidth=1.4, label=label)
        lowest = min(np.nanmin(_steps(curve)[1:3]) for curve in curves)
        lowest = min([lowest, *(_steps(curve)[1].min() for curve in background)])
        axes.set_ylim(math.floor(20 * lowest - 0.2) / 20 if lowest > 0.5 else 0, 1.005)
        axes.set(xlim=(0, end * 1.01), xlabel=shortened(survival.time, 80), ylabel="survival")
        marks = _spaced([*times, end], end)
        axes.set_xticks(marks, list(map(time_text, marks)))
        axes.yaxis.set_major_formatter(PercentFormatter(1, 0))
        axes.locator_params("y", steps=[1, 2, 5, 10])
        title = survival.log_rank and f"log-rank {p_phrase(survival.log_rank.p)}"
        drawn = axes.lines[-len(curves) :]
        corner: Any = "lower left" if everybody.median is None else "upper right"
        axes.legend(drawn, labels, title=title, alignment="left", loc=corner)
        _numbers_at_risk(axes, curves, labels, times)
        return figure


def _steps(curve: Curve) -> np.ndarray:
    return np.array([(p.time, p.survival, p.low, p.high) for p in curve.steps], float).T


def _spaced(times: Sequence[float], end: float) -> list[float]:
    kept: list[float] = []
    for time in sorted(times):
        if not kept or time - kept[-1] >= NEAREST_TICKS * end:
            kept.append(time)
    return kept


def _numbers_at_risk(
    axes: Axes, curves: Sequence[Curve], labels: Sequence[str], times: Sequence[float]
) -> None:
    def write(text: str, time: float, line: int, shift: float = 0, **style: Any) -> None:
        offset = (shift, -72 * (0.68 + LINE_HEIGHT * line))
        where: Any = {"xycoords": axes.get_xaxis_transform(), "textcoords": "offset points"}
        axes.annotate(text, (time, 0), offset, **where, **style)

    write("Number at risk", 0, 0, -LABEL_GAP, ha="right", weight="bold")
    for line, (curve, label, colour) in enumerate(zip(curves, labels, COLOURS, strict=False), 1):
        at_risk = {point.time: point.at_risk for point in (curve.steps[0], *curve.at_times)}
        write(label, 0, line, -LABEL_GAP, ha="right", color=colour)
        for time in times:
            write(count_text(at_risk.get(time)), time, line, ha="center")
