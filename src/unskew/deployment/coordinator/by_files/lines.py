"""The sites that connect in a study by files. The coordinator waits for them only a while."""

import time
from collections.abc import Iterator, Mapping

from unskew.deployment.coordinator.by_files.journal import Journal
from unskew.transport.grpc.call import POLL_SECONDS, send_proposal
from unskew.transport.grpc.transport import GrpcTransport
from unskew.transport.grpc.waits import Wait

UNKNOWN_SECONDS = 10.0  # for a site that has not yet answered by either route
IDLE_SECONDS = 3.0  # in which a site that keeps dialling gets through


class Lines:
    def __init__(self, transport: GrpcTransport, journal: Journal) -> None:
        self.transport, self._journal = transport, journal
        self._server, self._opened_at = transport.server, time.monotonic()

    def answers(
        self, setup: bytes | None, messages: Mapping[str, bytes], is_idle: bool
    ) -> Iterator[tuple[str, bytes]]:
        """Put each site's message to it if it connects, and yield the answers as they come.

        If the study `is_idle`, even a site that last answered by file gets a moment to connect.
        """
        names, call = self._journal.names, self.transport.call(setup)
        waiting = {names.index(name) for name in messages}
        for site in waiting:
            call.send(site, messages[names[site]])
        wait = Wait(self._server, None if self._journal.latest == 1 else 0)
        while expected := [site for site in waiting if self._is_expected(site, is_idle)]:
            wait.tell(expected)
            if heard := call.listen(waiting):
                waiting.remove(site := heard.line.site)
                yield names[site], heard.message
            self._note_routes(waiting)

    def send_home(self) -> list[str]:
        """Wait for the sites that last connected, and list all that will hear of the study's end."""
        names, routes = self._journal.names, self._journal.record.routes
        expected = [site for site, name in enumerate(names) if routes.get(name) == "connection"]
        while any(site not in self._server.lines and self._is_expected(site) for site in expected):
            self.transport.timeout.check()
            time.sleep(POLL_SECONDS)
        lines = list(self._server.lines.values())
        for line in lines:
            send_proposal(line, self.transport.proposal)
        return [names[line.site] for line in lines]

    def _is_expected(self, site: int, is_idle: bool = False) -> bool:
        """Tell whether a site is at work on its line, or may still connect."""
        now, timeout = time.monotonic(), self.transport.timeout.seconds
        route = self._journal.record.routes.get(self._journal.names[site])
        if site in self._server.lines:
            route = "connection"
            if self._journal.latest == 1 and now - self._opened_at > timeout:
                return False  # its operator may take days to approve the plan
        patience = {"connection": timeout, "file": IDLE_SECONDS * is_idle, None: UNKNOWN_SECONDS}
        return now - self._server.heard_at[site] < min(patience[route], timeout)

    def _note_routes(self, sites: set[int]) -> None:
        for site in sites & set(self._server.lines):
            self._journal.note_route(self._journal.names[site], "connection")
