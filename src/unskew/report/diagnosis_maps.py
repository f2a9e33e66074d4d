"""The figures of a diagnosis: label shares by site, and a clustered heat map for each measure."""

from string import ascii_uppercase

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from unskew.report.canvas import canvas, evenly, inline, panels, shortened
from unskew.report.maps import shares_map
from unskew.skew.diagnosis.findings import DiagnosisSummary
from unskew.skew.groups import as_distances, clustered_order
from unskew.skew.measures import MEASURES

SHORT_NAME = 2
MOST_CELLS = 250
MOST_NAMED = 16


def figures(summary: DiagnosisSummary) -> dict[str, str]:
    names = [site.name for site in summary.sites]
    counts = np.array([site.label_counts for site in summary.sites])
    classes, withheld = summary.classes, [site.n - sum(site.label_counts) for site in summary.sites]
    if any(withheld):
        counts, classes = np.column_stack([counts, withheld]), [*classes, "withheld"]
    labels = shares_map(
        counts, names, classes, "class" if summary.outcome == "classes" else "label"
    )
    return {"labels": inline(labels), "measures": inline(_heat_maps(summary, names))}


def _heat_maps(summary: DiagnosisSummary, names: list[str]) -> Figure:
    long_names = len(names) <= MOST_NAMED and max(map(len, names)) > SHORT_NAME
    columns = 2 if long_names else 3
    with canvas(2.8 * -(-len(summary.matrices) // columns)) as figure:
        all_axes = panels(figure, len(summary.matrices), columns)
        for axes, (name, rows) in zip(all_axes, summary.matrices.items(), strict=True):
            _heat_map(figure, axes, name, np.array(rows), names)
        return figure


def _heat_map(figure: Figure, axes: Axes, name: str, matrix: np.ndarray, names: list[str]) -> None:
    measure = MEASURES[name]
    order = clustered_order(as_distances(matrix, measure.is_distance))
    order = order[evenly(len(order), MOST_CELLS)]
    colours, least = ("Blues_r", 0) if measure.is_distance else ("Blues", None)
    cells = matrix[np.ix_(order, order)]
    image = axes.imshow(cells, colours, aspect="auto", interpolation="none", vmin=least)
    figure.colorbar(image, ax=axes)
    axes.set_title(f"{name}\n{measure.title}")
    if len(names) > MOST_NAMED:
        sample = f"{len(order)} of the " * (len(order) < len(names))
        axes.set(xticks=[], yticks=[], xlabel=f"{sample}{len(names):,} sites")
        return
    across = down = [shortened(names[site]) for site in order]
    if max(map(len, names)) > SHORT_NAME:
        across = [ascii_uppercase[site] for site in order]
        down = [f"{text}  {letter}" for text, letter in zip(down, across, strict=True)]
    axes.set_xticks(range(len(order)), across)
    axes.set_yticks(range(len(order)), down)
