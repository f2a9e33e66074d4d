"""The sites of a descriptive or regression analysis, as its coordinator sees them."""

from collections.abc import Callable, Sequence
from copy import copy
from functools import partial
from itertools import islice
from typing import Any

from unskew.core.lockstep import Send, in_lockstep
from unskew.core.tree import payload_bytes
from unskew.federation.cost import Cost
from unskew.privacy.protections import Protections
from unskew.privacy.releases import Release
from unskew.queries.base import Query, RowsQuery, Sites, T
from unskew.queries.screened import Screened
from unskew.queries.selection import Flow
from unskew.queries.together import Together

Batch = tuple[Query, ...]  # what one analysis asks in one exchange. Any `Flow` comes first


class Consortium:
    """Asks the sites, and keeps count of the exchanges and of what left.

    Args:
        sites: Real ones, or the parts of files in one place.
        names: The sites', in order.
        rules: The strictest protections of any site or of the study. With `masks`, the small-cell
            rule counts people over all the sites, and it is the analysis that must apply it.
        pooled: Where one party holds all the rows: all of them as a single site.
        by_files: Whether people carry the exchanges by hand, so that each takes days.
    """

    def __init__(
        self,
        sites: Sites,
        names: Sequence[str],
        rules: Protections,
        pooled: Sites | None = None,
        by_files: bool = False,
    ) -> None:
        self.names, self.rules, self.pooled = list(names), rules, pooled
        self.is_simulated, self.by_files = pooled is not None, by_files
        self.cost = Cost()
        self.releases: dict[Release, None] = {}  # all that was asked for, in order
        self._sites = sites
        self._waiting: list[tuple[RowsQuery, Callable[[Any], None]]] = []
        self._send: Callable[[list[Batch]], list[tuple]] = self._exchange

    def ask(self, query: Query[T]) -> T:
        """Put a query to all the sites. This is one exchange."""
        waiting, self._waiting = self._waiting, []
        ((*results, result),) = self._send([(*(other for other, _ in waiting), query)])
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

    def side_by_side(self, *analyses: Callable[["Consortium"], Any]) -> list[Any]:
        """Return the results of independent analyses, which share their exchanges.

        Each gets a consortium of its own to ask. After an exchange they go on in their order, so
        the first one's error is raised, and the requests depend on nothing but the answers.
        """
        if len(analyses) == 1:
            return [analyses[0](self)]

        def run(analysis: Callable[[Consortium], Any], send: Send) -> Any:
            own = copy(self)
            own._waiting, own._send = [], send
            return analysis(own)

        def serve(asked: list[list[Batch]]) -> list[list[tuple]]:
            results = iter(self._send([batch for batches in asked for batch in batches]))
            return [list(islice(results, len(batches))) for batches in asked]

        return in_lockstep([partial(run, analysis) for analysis in analyses], serve)

    def _exchange(self, batches: list[Batch]) -> list[tuple]:
        """Ask all the batches at once, and return the results of each."""
        is_screened = [isinstance(batch[0], Flow) for batch in batches]
        # A flow screens all that follows it, so the batches without one go first.
        order = sorted(range(len(batches)), key=is_screened.__getitem__)
        queries = tuple(query for place in order for query in batches[place])
        if len(queries) == 1:
            return [(self._put(queries[0]),)]
        results = iter(self._put((Screened if any(is_screened) else Together)(queries)))
        by_place = {place: tuple(islice(results, len(batches[place]))) for place in order}
        return [by_place[place] for place in range(len(batches))]

    def _put(self, query: Query[T]) -> T:
        answers = self._sites.answers(query)
        self.cost.bytes_down += payload_bytes(query) * len(self.names)
        self.cost.bytes_up += answers.bytes_up
        self.cost.round_trips += 1
        self.releases |= dict.fromkeys(r for r in query.releases if r.name in answers.released)
        return query.combine(answers)
