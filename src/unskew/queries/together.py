"""Several independent queries about rows, asked in one exchange.

Where two of them have the same release, it still leaves once and under its own name. Its value is
then a dictionary with an entry for each of those queries, by the query's place among them all.
"""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

from unskew.core.errors import Refusal
from unskew.core.moments import ColumnStats
from unskew.core.tree import Tree, record
from unskew.data.splits.holdout import SiteSplit
from unskew.privacy.cells import Cells, Coarsened, Pooled
from unskew.privacy.releases import Release
from unskew.queries.base import Answers, Computed, RowsQuery


@record
class Together(RowsQuery[tuple]):
    """Its result has each of the `queries`' results in turn."""

    queries: tuple[Any, ...]

    @property
    def releases(self) -> tuple[Release, ...]:  # type: ignore[override]
        shared = self._shared
        releases = (release for query in self.queries for release in query.releases)
        return tuple(dict.fromkeys(shared.get(release.name, release) for release in releases))

    def compute(self, site: SiteSplit) -> Computed:
        computed, parts = {}, self._parts(site)
        for release in dict.fromkeys(release for part in parts for release in part):
            by_place = {place: part[release] for place, part in enumerate(parts) if release in part}
            if shared := self._shared.get(release.name):
                computed[shared] = _joined(shared, by_place)
            else:
                (computed[release],) = by_place.values()
        return computed

    def combine(self, answers: Answers) -> tuple:
        def part(place: int) -> Answers:
            clear = {site: self._of(place, released) for site, released in answers.clear.items()}
            return replace(answers, clear=clear, masked=self._of(place, answers.masked))

        return tuple(query.combine(part(place)) for place, query in enumerate(self.queries))

    def check(self, released: Mapping[str, Tree]) -> None:
        for place, query in enumerate(self.queries):
            query.check(self._of(place, released))

    def _parts(self, site: SiteSplit) -> list[Computed]:
        return [query.compute(site) for query in self.queries]

    def _of(self, place: int, released: Mapping[str, Tree]) -> dict[str, Tree]:
        """Return the values as the query at `place` would have got them alone."""
        return {
            name: value[place] if name in self._shared else value
            for name, value in released.items()
            if name not in self._shared or place in value
        }

    @cached_property
    def _shared(self) -> dict[str, Release]:
        """The releases that several of the queries have, by name, as they leave."""
        if not all(isinstance(query, RowsQuery) for query in self.queries):
            raise Refusal("It was asked several things at once that are not all about its rows.")
        counts = Counter(release for query in self.queries for release in query.releases)
        return {release.name: _by_place(release) for release, n in counts.items() if n > 1}


def _by_place(release: Release) -> Release:
    # The gate pays for noise, and turns moments into sums, only where they are a whole release.
    if not release.kind.exact or release.hint is ColumnStats:
        raise Refusal("It was asked for one release twice in one exchange.")
    kind = Pooled if release.kind is Pooled else Coarsened
    return replace(release, kind=kind, hint=dict[int, release.hint])  # type: ignore[name-defined]


def _joined(release: Release, by_place: Mapping[int, Any]) -> Cells:
    """Make one set of cells of several, each of which keeps its own small-cell rule."""

    def withheld(min_cell: int) -> Tree:
        return {place: cells.withheld(min_cell) for place, cells in by_place.items()}

    if release.kind is Pooled:
        return Pooled({place: cells.value for place, cells in by_place.items()}, withheld)
    return Coarsened(withheld)
