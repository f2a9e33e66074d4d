"""The words for a release's figures, and the names along their axes, as a query gives them."""

from collections.abc import Iterable, Mapping, Sequence
from functools import singledispatch
from itertools import pairwise
from typing import Any

from unskew.data.names import number_text
from unskew.queries.base import Query
from unskew.queries.describe.histograms import EDGES, FineGrid
from unskew.queries.together import Together

EACH = None  # the key of the captions for every entry of a list or a mapping


class Caption:
    """What a figure or an array of figures is. Each of the `axes` names the places along one."""

    def __init__(self, words: str, *axes: Iterable[str]) -> None:
        self.words, self.axes = words, [list(axis) for axis in axes]


# They nest as the figures do: by release, and then by field, key or position.
Captions = Mapping[Any, "Caption | Captions"]


class ByQuery(dict[int, "Caption | Captions"]):
    """The captions of a release that answers several of an exchange's queries, by their places."""


@singledispatch
def captions_of(query: Query) -> Captions:
    """Caption what a query releases. A figure without a caption goes by the name of its field."""
    return {}


@captions_of.register
def _of_several(query: Together) -> Captions:
    """A release that several of the queries have is a mapping by their places."""
    parts = [captions_of(part) for part in query.queries]
    captions = {}
    for release in query.releases:
        places = [place for place, part in enumerate(query.queries) if release in part.releases]
        own = {place: parts[place].get(release.name, {}) for place in places}
        captions[release.name] = ByQuery(own) if len(own) > 1 else own[places[0]]
    return captions


def moments(what: str, names: Sequence[str]) -> Captions:
    """Caption the count, the mean and the sum of squares of some columns."""
    return {
        "count": Caption(f"Rows with a value of {what}", names),
        "mean": Caption(f"Mean of {what}", names),
        "squares": Caption(f"Sum of the squared distances from the mean of {what}", names),
    }


def ranges(edges: Iterable[float]) -> list[str]:
    """Name the stretches between neighbouring edges."""
    return [f"{number_text(low)} to under {number_text(high)}" for low, high in pairwise(edges)]


def coarse_cells(origin: float = 0.0) -> list[str]:
    """Name the cells of a histogram by leading digit."""
    return ranges((EDGES + origin).tolist())


def fine_points(grid: FineGrid) -> list[str]:
    """Name the round values at which a fine histogram counts."""
    return [f"about {number_text(p)}" for cell in grid.cells for p in grid.points(cell).tolist()]
