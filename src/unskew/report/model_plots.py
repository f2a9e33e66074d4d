"""The forest plot of a linear model, and the importance of the columns in trees."""

from collections.abc import Iterator, Mapping

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullLocator, PercentFormatter

from unskew.report.canvas import canvas, shortened
from unskew.report.findings import Findings
from unskew.report.model_tables import Effects, effects_of, importance_of, model_tables, run_with

CLEAR, UNCLEAR = "#1d4f91", "#7b8491"
LONGEST_TERM = 48
WIDEST_RATIO = 1000  # intervals run off the axis beyond it, lest they flatten the rest


def model_plots(found: Findings) -> Iterator[tuple[str, str, Figure]]:
    """Each with its name and its caption."""
    tables = model_tables(found)
    if (run := run_with(found, "coefficients")) and (effects := effects_of(run)).terms:
        table, key = tables["coefficients"], "Grey intervals are compatible with no effect."
        yield "forest", " ".join([f"{table.title}.", key, *table.notes]), forest_plot(effects)
    if run := run_with(found, "importance"):
        caption = " ".join([f"{tables['importance'].title}.", *tables["importance"].notes])
        yield "importance", caption, importance_bars(importance_of(run))


def forest_plot(effects: Effects) -> Figure:
    terms, none = effects.terms, float(effects.are_ratios)
    estimate, low, high = np.array([(t.estimate, t.low, t.high) for t in terms], float).T
    places, clear = np.arange(len(terms)), (low > none) | (high < none)
    colours = np.where(clear, CLEAR, UNCLEAR).tolist()
    with canvas(0.8 + 0.21 * len(terms)) as figure:
        axes = figure.subplots()
        if effects.are_ratios:
            ends = np.clip([*estimate, *low, *high, 1 / 1.5, 1.5], 1 / WIDEST_RATIO, WIDEST_RATIO)
            least, most = np.nanmin(ends) / 1.15, np.nanmax(ends) * 1.15
            axes.set(xscale="log", xlim=(least, most))
            axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if most < 500 * least else (1,)))
            axes.xaxis.set_minor_locator(NullLocator())
            axes.xaxis.set_major_formatter("{x:g}")
            estimate, low, high = np.clip([estimate, low, high], least, most)
        axes.axvline(none, color="0.3", linewidth=0.8)
        axes.hlines(places, low, high, colours, linewidth=1.6)
        axes.scatter(estimate, places, 20, colours, marker="s", zorder=3)
        axes.set_yticks(places, [shortened(term.name, LONGEST_TERM) for term in terms])
        axes.set(ylim=(len(terms) - 0.5, -0.5), xlabel=f"{effects.measure}, with its 95% interval")
        figures = axes.secondary_yaxis("right")
        figures.set_yticks(places, ["{} ({})".format(*term.cells) for term in terms])
        for side, own in (("left", axes), ("right", figures)):
            own.spines[side].set_visible(False)
            own.tick_params(axis="y", length=0)
        return figure


def importance_bars(shares: Mapping[str, float]) -> Figure:
    with canvas(0.7 + 0.21 * len(shares)) as figure:
        axes, places = figure.subplots(), range(len(shares))
        axes.barh(places, list(shares.values()), color=CLEAR)
        axes.set_yticks(places, [shortened(name, LONGEST_TERM) for name in shares])
        axes.set(ylim=(len(shares) - 0.4, -0.6), xlabel="share of the gain of all splits")
        axes.xaxis.set_major_formatter(PercentFormatter(1))
        return figure
