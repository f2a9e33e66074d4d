"""The sites of a descriptive or regression analysis, as its coordinator sees them."""

from collections.abc import Callable, Sequence
from typing import Any

from unskew.core.tree import payload_bytes
from unskew.federation.cost import Cost
from unskew.privacy.protections import Protections
from unskew.privacy.releases import Release
from unskew.queries.base import Query, RowsQuery, Sites, T
from unskew.queries.screened import Screened
from unskew.queries.selection import Flow
from unskew.queries.together import Together


class Consortium:
    """Asks the sites, and keeps count of the exchanges and of what left.

    Args:
        sites: Real ones, or the parts of files in one place.
        names: The sites', in order.
        rules: The strictest protections of any site or of the study. With `masks`, the small-cell
            rule counts people over all the sites, and it is the analysis that must apply it.
        pooled: Where one party holds all the rows: all of them as a single site.
    """

    def __init__(
        self, sites: Sites, names: Sequence[str], rules: Protections, pooled: Sites | None = None
    ) -> None:
        self.names, self.rules, self.pooled = list(names), rules, pooled
        self.is_simulated = pooled is not None
        self.cost = Cost()
        self.releases: dict[Release, None] = {}  # all that was asked for, in order
        self._sites = sites
        self._waiting: list[tuple[RowsQuery, Callable[[Any], None]]] = []

    def ask(self, query: Query[T]) -> T:
        """Put a query to all the sites. This is one exchange."""
        waiting, self._waiting = self._waiting, []
        if not waiting:
            return self._exchange(query)
        kind = Screened if isinstance(waiting[0][0], Flow) else Together
        *results, result = self._exchange(kind((*(other for other, _ in waiting), query)))
        for (_, take), other_result in zip(waiting, results, strict=True):
            take(other_result)
        return result

    def with_next(self, query: RowsQuery[T], take: Callable[[T], None]) -> None:
        """Let a query share the next exchange. `take` gets its result first, and may raise."""
        self._waiting.append((query, take))

    def finish(self) -> None:
        """Ask the queries that are still waiting for an exchange."""
        while self._waiting:
            query, take = self._waiting.pop()
            take(self.ask(query))

    def _exchange(self, query: Query[T]) -> T:
        answers = self._sites.answers(query)
        self.cost.bytes_down += payload_bytes(query) * len(self.names)
        self.cost.bytes_up += answers.bytes_up
        self.cost.round_trips += 1
        self.releases |= dict.fromkeys(r for r in query.releases if r.name in answers.released)
        return query.combine(answers)
