"""Several independent queries about rows, asked in one exchange."""

from collections.abc import Mapping
from typing import Any

from unskew.core.errors import Refusal
from unskew.core.tree import Tree, record
from unskew.data.splits.holdout import SiteSplit
from unskew.privacy.releases import Release
from unskew.queries.base import Answers, Computed, RowsQuery


@record
class Together(RowsQuery[tuple]):
    """Its result has each of the `queries`' results in turn. No two may share a release."""

    queries: tuple[Any, ...]

    @property
    def releases(self) -> tuple[Release, ...]:  # type: ignore[override]
        if not all(isinstance(query, RowsQuery) for query in self.queries):
            raise Refusal("It was asked several things at once that are not all about its rows.")
        releases = tuple(release for query in self.queries for release in query.releases)
        if len(set(releases)) < len(releases):
            raise Refusal("It was asked for one release twice in one exchange.")
        return releases

    def compute(self, site: SiteSplit) -> Computed:
        return {
            name: cells for query in self.queries for name, cells in query.compute(site).items()
        }

    def combine(self, answers: Answers) -> tuple:
        return tuple(query.combine(answers) for query in self.queries)

    def check(self, released: Mapping[str, Tree]) -> None:
        for query in self.queries:
            query.check(released)
