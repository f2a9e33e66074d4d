"""Reading a coordinator's request. A site answers only the queries that it knows."""

from typing import Any

from unskew.comparison.final_config import FinalModels
from unskew.comparison.verdicts import Review
from unskew.deployment.checks import conforms, read
from unskew.queries.base import Ask
from unskew.queries.catalogue import QUERIES
from unskew.queries.screened import Screened
from unskew.queries.together import Together
from unskew.queries.training import BatchNormExchange, TaskRequest
from unskew.transport.base import BadFrame


class Abandoned(BaseException):
    """A request is given up. That is no failure, and nothing is sent."""


class StrayExchange(Abandoned):
    """The message belongs to a task whose BatchNorm exchanges were given up."""


def read_ask(request: bytes, device: Any) -> Ask:
    ask: Ask | BatchNormExchange = read(request, Ask | BatchNormExchange, device)
    if isinstance(ask, BatchNormExchange):
        raise StrayExchange
    if not _is_known(ask.query):
        raise BadFrame("a query that this site does not know")
    return ask


def name_of(query: Any) -> str:
    """Name a query for the audit log."""
    parts = query.queries if isinstance(query, Together) else [query]
    return " + ".join(q.task if isinstance(q, TaskRequest) else type(q).__name__ for q in parts)


def _is_known(query: Any) -> bool:
    if type(query) in (Together, Screened):
        return conforms(query, type(query)) and all(
            _is_listed(part, QUERIES) for part in query.queries
        )
    return _is_listed(query, (*QUERIES, Review, FinalModels))


def _is_listed(query: Any, known: tuple[type, ...]) -> bool:
    return type(query) in known and conforms(query, type(query))
