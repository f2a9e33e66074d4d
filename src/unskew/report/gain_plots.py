"""What the sites gain over training alone."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator

from unskew.report.canvas import canvas, evenly, panels, shortened
from unskew.report.site_tables import usual_metric
from unskew.runs.files.summary import Verdict

COLOURS = {"helps": "#0b7a5c", "unclear": "#9aa3ae", "hurts": "#c2410c"}
WIDE = 6  # times the median interval
MOST_PANELS = 5
MOST_INTERVALS = 400


def gains_by_site(verdicts: Mapping[str, Sequence[Verdict]]) -> Figure:
    """For few sites: a panel for each method, and in it a line for each site."""
    names = [shortened(verdict.site) for verdict in next(iter(verdicts.values()))]
    rows = -(-len(verdicts) // MOST_PANELS)
    with canvas(0.7 + rows * (0.45 + 0.2 * len(names))) as figure:
        grid = panels(figure, len(verdicts), -(-len(verdicts) // rows), sharex=True, sharey=True)
        for axes, (method, own) in zip(grid, verdicts.items(), strict=True):
            places, gain, low, high, colours = _marks(own)
            axes.axvline(0, color="0.3", linewidth=0.8)
            axes.hlines(places, low, high, colours, linewidth=2)
            axes.scatter(gain, places, 22, colours, zorder=3)
            axes.set_title(shortened(method))
            axes.spines.left.set_visible(False)
            axes.tick_params(left=False)
        grid[0].set_yticks(range(len(names)), names)
        grid[0].set_xlim(_span([verdict for own in verdicts.values() for verdict in own]))
        grid[0].set_ylim(len(names) - 0.5, -0.5)
        grid[0].xaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10]))
        figure.supxlabel(f"gain over training alone, in {_unit(own)}", fontsize=9)
        return figure


def gains_by_method(verdicts: Sequence[Verdict]) -> Figure:
    """For one site: a line for each method."""
    places, gain, low, high, colours = _marks(verdicts)
    with canvas(0.8 + 0.25 * len(verdicts)) as figure:
        axes = figure.subplots()
        axes.axvline(0, color="0.3", linewidth=0.8)
        axes.hlines(places, low, high, colours, linewidth=2)
        axes.scatter(gain, places, 22, colours, zorder=3)
        axes.set_yticks(places, [shortened(verdict.method) for verdict in verdicts])
        axes.set(xlim=_span(verdicts), ylim=(len(verdicts) - 0.5, -0.5))
        axes.set_xlabel(f"gain over training alone, in {_unit(verdicts)}")
        return figure


def gains_in_order(verdicts: Sequence[Verdict]) -> Figure:
    """For many sites: one method's gains, from the lowest to the highest."""
    ordered = sorted((v for v in verdicts if v.gain is not None), key=lambda v: v.gain or 0)
    shown = evenly(len(ordered), MOST_INTERVALS)
    _, gain, low, high, colours = _marks([ordered[place] for place in shown])
    with canvas(3) as figure:
        axes = figure.subplots()
        axes.vlines(shown + 1, low, high, colours, linewidth=min(400 / len(shown), 3))
        axes.plot(shown + 1, gain, color="0.1", linewidth=1.2)
        axes.axhline(0, color="0.3", linewidth=0.8)
        axes.set_ylim(_span(ordered))
        sample = f" ({len(shown)} drawn)" if len(shown) < len(ordered) else ""
        axes.set(
            xlabel=f"{len(ordered):,} sites, by gain{sample}", ylabel=f"gain in {_unit(ordered)}"
        )
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        _legend(axes)
        return figure


def verdict_counts(verdicts: Mapping[str, Sequence[Verdict]]) -> Figure:
    with canvas(0.9 + 0.2 * len(verdicts)) as figure:
        axes, left = figure.subplots(), np.zeros(len(verdicts))
        for answer, colour in COLOURS.items():
            counts = [sum(v.verdict == answer for v in own) for own in verdicts.values()]
            axes.barh(range(len(verdicts)), counts, left=left, color=colour)
            left += counts
        axes.set_yticks(range(len(verdicts)), list(map(shortened, verdicts)))
        axes.set(xlabel="sites", xlim=(0, left.max()), ylim=(len(verdicts) - 0.4, -0.6))
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        _legend(axes)
        return figure


def _unit(verdicts: Sequence[Verdict]) -> str:
    metric = usual_metric(verdicts)
    return f"{'points of ' * metric.is_share}{metric.title}"


def _marks(
    verdicts: Sequence[Verdict],
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, list[str]]:
    """A site without figures in the usual score has NaN, which is not drawn."""
    metric = usual_metric(verdicts)
    figures = [(v.gain, v.low, v.high) if v.metric == metric.name else [None] * 3 for v in verdicts]
    gain, low, high = (100 if metric.is_share else 1) * np.array(figures, float).T
    return (
        np.arange(len(verdicts)),
        gain,
        low,
        high,
        [COLOURS.get(v.verdict, "none") for v in verdicts],
    )


def _span(verdicts: Sequence[Verdict]) -> tuple[float, float]:
    """An axis for all the gains. The few widest intervals run off it, lest they flatten the rest."""
    _, gain, low, high, _ = _marks(verdicts)
    ordinary = high - low <= WIDE * np.nanmedian(high - low)
    ends = np.concatenate([gain, low[ordinary], high[ordinary], [0]])
    margin = 0.08 * (np.nanmax(ends) - np.nanmin(ends))
    return np.nanmin(ends) - margin, np.nanmax(ends) + margin


def _legend(axes: Axes) -> None:
    patches = [Patch(color=colour, label=answer) for answer, colour in COLOURS.items()]
    axes.legend(handles=patches, loc="upper left", bbox_to_anchor=(1, 1))
