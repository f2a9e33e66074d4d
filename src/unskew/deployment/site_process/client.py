"""A connected site: it answers the coordinator's requests, one at a time."""

from contextlib import closing, suppress
from dataclasses import dataclass

from unskew.core.errors import InputError
from unskew.deployment.site_process.desk import Desk
from unskew.deployment.site_process.requests import Abandoned, StrayExchange
from unskew.transport.grpc.call import PLAN_CALL, SETUP_CALL
from unskew.transport.grpc.client import Done, GrpcClient, Received

WAITING = "Waiting for the coordinator to start a study again. Ctrl-C stops."


@dataclass
class _Superseded(Abandoned):
    """Something else came while the site waited in an exchange."""

    by: Received | Exception


class SiteClient:
    def __init__(self, desk: Desk) -> None:
        self._desk = desk
        self._last: tuple[int, bytes] = SETUP_CALL, b""
        self._error: str | None = None

    def take_part(self, client: GrpcClient) -> None:
        """Answer until the coordinator has finished."""
        with closing(client), suppress(Done):
            received = client.receive()
            while True:
                try:
                    self.handle(received, client)
                    received = client.receive()
                except _Superseded as later:
                    if isinstance(later.by, Exception):
                        raise later.by from None
                    received = later.by

    def handle(self, received: Received, client: GrpcClient) -> None:
        if received.call == PLAN_CALL:
            self._error = None
            self._desk.meet(received.message)
        elif received.call == SETUP_CALL:
            self._desk.set_up(received.message)
        elif received.call == self._last[0]:  # the line broke while the answer was being made
            self._desk.repeat(received.message, self._last[1])
            received.answer(self._last[1])
        else:
            self._answer(received, client)

    def _answer(self, received: Received, client: GrpcClient) -> None:
        had_exchanges = False

        def round_trip(message: bytes) -> bytes:
            nonlocal had_exchanges
            had_exchanges = True
            received.answer(message)
            try:
                following = client.receive()
            except (Done, InputError) as end:
                raise _Superseded(end) from None
            if following.outbox is not received.outbox or following.call != received.call:
                raise _Superseded(following)
            return following.message

        self._last = SETUP_CALL, b""
        try:
            reply = self._desk.answer(received.message, round_trip)
        except StrayExchange:
            return
        if not (had_exchanges or reply.error):  # a repeat of such a call must be run again
            self._last = received.call, reply.message
        received.answer(reply.message)
        if reply.error and reply.error != self._error:
            self._error = reply.error
            self._desk.premises.say(WAITING)
