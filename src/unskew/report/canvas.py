"""What all figures share: the style, the labels, and saving."""

import io
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

STYLE: Any = {
    "svg.fonttype": "none",
    "svg.hashsalt": "unskew",
    "pdf.fonttype": 42,  # publishers refuse Type 3
    "text.parse_math": False,  # users' names may hold dollar signs
    "font.size": 9,
    "axes.titlesize": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
}
WIDTH = 9
MOST_TICKS = 30
LONGEST_LABEL = 24


@contextmanager
def canvas(height: float, *, laid_out: bool = True) -> Iterator[Figure]:
    """A figure whose parts are placed by hand, and not `laid_out`, is drawn in half the time."""
    with _styled():
        yield Figure((WIDTH, height), layout="constrained" if laid_out else None)


def panels(figure: Figure, count: int, columns: int, **shared: Any) -> list[Axes]:
    """`count` axes in rows of `columns`."""
    grid = figure.subplots(-(-count // columns), columns, squeeze=False, **shared).ravel()
    for place in range(count, len(grid)):
        grid[place].remove()
        if place >= columns:
            grid[place - columns].tick_params(labelbottom=True)
    return list(grid[:count])


def ticks(names: Sequence[str], most: int = MOST_TICKS) -> tuple[range, list[str]]:
    places = range(0, len(names), -(-len(names) // most))
    return places, [shortened(names[place]) for place in places]


def shortened(name: str, longest: int = LONGEST_LABEL) -> str:
    return name if len(name) <= longest else name[: longest - 1] + "…"


def evenly(count: int, most: int) -> np.ndarray:
    """At most `most` places in a list of `count`, its ends among them."""
    return np.unique(np.linspace(0, count - 1, min(count, most)).round().astype(int))


def saved(figure: Figure, kind: str) -> bytes:
    """As an svg or pdf file, without a date, so that equal results give equal files."""
    file = io.BytesIO()
    unset = ("Creator", "Date", "Format", "Type") if kind == "svg" else ("CreationDate",)
    with _styled():
        figure.savefig(file, format=kind, metadata=dict.fromkeys(unset))
    return file.getvalue()


def inline(figure: Figure) -> str:
    """SVG text to set in a page."""
    return svg_element(saved(figure, "svg"))


def svg_element(file: bytes) -> str:
    return "<svg" + file.decode().partition("<svg")[2]


@contextmanager
def _styled() -> Iterator[None]:
    with matplotlib.rc_context(STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # the browser draws the text, in its own fonts
        yield
