"""Heat maps of a run: who holds which labels, and who learns from whom."""

from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from unskew.report.canvas import MOST_TICKS, canvas, evenly, panels, shortened, ticks
from unskew.runs.files.summary import RunSummary

MOST_CELLS = 500


def label_map(run: RunSummary) -> Figure:
    counts = np.array([site.label_counts for site in run.open_sites])
    return shares_map(counts, [site.name for site in run.open_sites], run.classes)


def shares_map(
    counts: np.ndarray, sites: Sequence[str], classes: Sequence[str], noun: str = "class"
) -> Figure:
    """Rows by site and class. Many sites are sorted by their commonest class."""
    many = len(counts) > MOST_TICKS
    order = np.arange(len(counts))
    if many:
        order = np.lexsort((-counts.max(1) / counts.sum(1), counts.argmax(1)))
    shown = order[evenly(len(counts), MOST_CELLS)]
    counts, names = counts[shown], [sites[index] for index in shown]
    places, labels = ticks(names)
    rotation = 0 if many else _rotation(labels, 95)
    with canvas(min(1.8 + 0.2 * len(classes), 6) + _room(labels, rotation)) as figure:
        sizes, shares = figure.subplots(2, sharex=True, height_ratios=(1, 3))
        if many:
            sizes.stairs(counts.sum(1), np.arange(len(counts) + 1) - 0.5, fill=True, color="0.6")
        else:
            sizes.bar(range(len(counts)), counts.sum(1), color="0.6")
        sizes.set_ylabel("rows")
        sizes.tick_params(bottom=False)
        share = (counts / counts.sum(1, keepdims=True)).T
        image = shares.imshow(share, "Blues", aspect="auto", interpolation="none", vmin=0, vmax=1)
        figure.colorbar(
            image, ax=shares, format=PercentFormatter(1), label="of its rows", aspect=10
        )
        shares.set_yticks(*ticks(classes))
        if many:
            sample = f"{len(shown)} of the " * (len(shown) < len(sites))
            shares.set(xticks=[], xlabel=f"{sample}{len(sites):,} sites, by commonest {noun}")
        else:
            shares.set_xticks(places, labels, rotation=rotation)
            shares.set_xlabel("site")
        shares.set_ylabel(noun)
        return figure


def collaboration_maps(runs: Sequence[RunSummary]) -> Figure:
    names = [site.name for site in runs[0].sites]
    places, labels = ticks(names, 10)
    rotation, columns = _rotation(labels, 24), 3
    with canvas((2.5 + _room(labels, rotation)) * -(-len(runs) // columns)) as figure:
        for axes, run in zip(panels(figure, len(runs), columns), runs, strict=True):
            smoothing = "none" if len(names) <= MOST_CELLS else "antialiased"
            image = axes.imshow(
                np.array(run.collaboration), "Blues", aspect="auto", interpolation=smoothing, vmin=0
            )
            figure.colorbar(image, ax=axes, shrink=0.7)
            axes.set_xticks(places, labels, rotation=rotation)
            axes.set_yticks(places, labels)
            axes.set_title(shortened(run.method))
        return figure


def _room(labels: Sequence[str], rotation: int) -> float:
    """The extra inches that upright labels take."""
    return 0.07 * max(map(len, labels)) if rotation else 0


def _rotation(names: Sequence[str], room: int) -> int:
    longest = max(map(len, names))
    return 90 if len(names) * longest > room and longest > 2 else 0
