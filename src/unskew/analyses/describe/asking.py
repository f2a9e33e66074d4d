"""Putting several queries into one exchange."""

from collections.abc import Callable

from unskew.analyses.consortium import Consortium
from unskew.queries.base import RowsQuery, T


def later(consortium: Consortium, query: RowsQuery[T]) -> Callable[[], T]:
    """Ask a query with the next exchange, and return a way to get its result afterwards."""
    results: list[T] = []
    consortium.with_next(query, results.append)
    return lambda: results[0]
