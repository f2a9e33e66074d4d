"""The coordinator's typed conversations with the sites."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from unskew.core.codec import encode
from unskew.core.errors import Diverged
from unskew.core.tree import Tree
from unskew.deployment.checks import read
from unskew.deployment.run_messages import SiteFailure
from unskew.deployment.wire.call import Call, CallTimeout, SiteFailed
from unskew.deployment.wire.frames import printable
from unskew.deployment.wire.server import GrpcServer

Check = Callable[[int, Any], Any]


@dataclass(frozen=True)
class Link:
    """A site gets the `setup` before any request, and again whenever it comes back."""

    server: GrpcServer
    call_timeout: CallTimeout
    setup: bytes | None = None

    def call(self) -> Call:
        return Call(self.server, self.call_timeout, self.setup)

    def ask(
        self,
        requests: Mapping[int, Tree],
        hint: Any,
        check: Check = lambda site, answer: answer,
        needed: int | None = None,
    ) -> dict[int, Any]:
        call = self.call()
        for site, request in requests.items():
            call.send(site, encode(request))
        return self.gather(call, requests, hint, check, needed)

    def gather(
        self, call: Call, sites: Iterable[int], hint: Any, check: Check, needed: int | None
    ) -> dict[int, Any]:
        """What `check` makes of each answer that has the form of `hint`."""

        def accept(site: int, message: bytes) -> Any:
            answer = read(message, hint | SiteFailure)
            if not isinstance(answer, SiteFailure):
                return check(site, answer)
            name, reason = self.server.names[site], printable(answer.reason)
            if answer.diverged:
                raise Diverged(reason, name)
            raise SiteFailed(f"The site {name} stopped. {reason}")

        return call.gather(sites, accept, needed)
