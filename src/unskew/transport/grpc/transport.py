"""Connections as a transport."""

from collections.abc import Sequence
from dataclasses import dataclass

from unskew.transport.grpc.call import CallTimeout, GrpcCall
from unskew.transport.grpc.server import GrpcServer


@dataclass(frozen=True)
class GrpcTransport:
    """A site gets the `proposal` whenever it connects, before any request."""

    server: GrpcServer
    timeout: CallTimeout
    proposal: bytes
    instance: str

    @property
    def names(self) -> Sequence[str]:
        return self.server.names

    @property
    def misses_a_site(self) -> bool:
        return len(self.server.lines) < len(self.server.names)

    def say(self, text: str) -> None:
        self.server.say(text)

    def allow(self, limit: int) -> None:
        self.server.limit = limit

    def call(self, setup: bytes | None, attempt: int = 0) -> GrpcCall:
        return GrpcCall(self.server, self.timeout, setup, self.proposal)
