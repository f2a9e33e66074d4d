"""The process at a site: it answers the coordinator's requests, one at a time."""

from contextlib import closing
from dataclasses import dataclass
from functools import partial
from typing import Any

from unskew.comparison.verdicts import Review
from unskew.core.codec import encode
from unskew.core.errors import Diverged, InputError, Refusal
from unskew.core.tree import map_tensors
from unskew.deployment.checks import conforms, read
from unskew.deployment.messages import SiteFailure
from unskew.deployment.site_process.audit import Outgoing, entry_of
from unskew.deployment.site_process.joined import JoinedSite
from unskew.privacy.releases import Route
from unskew.queries.base import Ask
from unskew.queries.catalogue import QUERIES
from unskew.queries.screened import Screened
from unskew.queries.together import Together
from unskew.queries.training import REPLY, BatchNormExchange, TaskRequest
from unskew.site.runtime import Leaving
from unskew.transport.base import BadFrame
from unskew.transport.grpc.call import PLAN_CALL, SETUP_CALL
from unskew.transport.grpc.client import Done, GrpcClient, Received

UNSHARED = (
    "Its operator has the reason, which may quote its data. Once it is mended, run this again."
)
DIVERGED = "a loss or a weight is no longer finite, or has blown up"


@dataclass
class _Superseded(Exception):
    """Another request came while the site waited in an exchange."""

    by: Received


class SiteClient:
    def __init__(self, site: JoinedSite) -> None:
        self._site = site
        self._last: tuple[int, bytes] = SETUP_CALL, b""

    def take_part(self, client: GrpcClient) -> None:
        """Answer until the coordinator has finished."""
        with closing(client):
            try:
                self._answer_all(client)
            except Done:
                pass
            except BadFrame as error:
                raise InputError(f"The coordinator sent {error}.") from None
            finally:
                self._site.end_run()

    def _answer_all(self, client: GrpcClient) -> None:
        received = client.receive()
        while True:
            try:
                self.handle(received, client)
                received = client.receive()
            except _Superseded as later:
                received = later.by

    def handle(self, received: Received, client: GrpcClient) -> None:
        if received.call == PLAN_CALL:
            return
        if received.call == SETUP_CALL:
            self._site.set_up(received.message)
        elif received.call == self._last[0]:  # the line broke while the answer was being made
            self._send(received, "repeat", self._last[1])
        else:
            self._answer(received, client)

    def _answer(self, received: Received, client: GrpcClient) -> None:
        request = read(received.message, Ask | BatchNormExchange, self._device)
        if isinstance(request, BatchNormExchange):  # of an exchange that was given up
            return
        if not _is_known(query := request.query):
            raise BadFrame("a query that this site does not know")
        parts = query.queries if isinstance(query, Together) else [query]
        what = " + ".join(q.task if isinstance(q, TaskRequest) else type(q).__name__ for q in parts)
        self._last, leaving = (received.call, b""), []
        try:
            message = encode(self._site.answer(request, partial(self._exchange, received, client)))
            leaving = self._site.leaving
        except Diverged as error:  # its reason may quote a loss
            self._site.say(f"Training diverged here: {error.reason}.")
            message = encode(SiteFailure(DIVERGED, diverged=True))
        except (_Superseded, Done, BadFrame):
            raise
        except Exception as error:
            reason = str(error) if isinstance(error, Refusal) else UNSHARED
            self._send(received, what, encode(SiteFailure(reason)))
            if isinstance(error, Refusal):
                raise InputError(f"This site cannot go on. {error}") from None
            raise
        finally:
            had_exchanges, self._last = self._last[0] != received.call, (SETUP_CALL, b"")
        if not had_exchanges:
            self._last = received.call, message
        self._send(received, what, message, leaving)

    def _exchange(self, received: Received, client: GrpcClient, part: Any) -> Any:
        self._last = SETUP_CALL, b""  # a repeat of this call must be run, exchanges and all
        leaving = [Leaving(REPLY, Route.CLEAR, part)]
        self._send(received, "BatchNorm exchange", encode(BatchNormExchange(part)), leaving)
        following = client.receive()
        if following.outbox is not received.outbox or following.call != received.call:
            raise _Superseded(following)
        whole = read(following.message, BatchNormExchange).part
        return map_tensors(lambda tensor: tensor.to(self._device), whole)

    def _send(
        self, received: Received, what: str, message: bytes, releases: list[Leaving] | None = None
    ) -> None:
        """Write the audit record, and only then let the message leave."""
        run = self._site.run.name if self._site.run else None
        outgoing = Outgoing(None, run, what, len(received.message), message, releases or [])
        self._site.state.audit.append(entry_of(outgoing))
        received.answer(message)

    @property
    def _device(self) -> Any:
        return self._site.hardware["device"]


def _is_known(query: Any) -> bool:
    if type(query) in (Together, Screened):
        return conforms(query, type(query)) and all(
            _is_listed(part, QUERIES) for part in query.queries
        )
    return _is_listed(query, (*QUERIES, Review))


def _is_listed(query: Any, known: tuple[type, ...]) -> bool:
    return type(query) in known and conforms(query, type(query))
