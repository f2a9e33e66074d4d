"""One conversation with some sites, which outlasts their reconnections.

A site that comes back is sent its side of the conversation again, and what it says for the second
time is skipped. So a site must answer a repeated request as it did the first time.
"""

import secrets
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from queue import Empty

from unskew.transport.base import BadFrame, SiteFailed, T
from unskew.transport.grpc.frames import wire_bytes
from unskew.transport.grpc.server import Connection, GrpcServer, Incoming
from unskew.transport.grpc.waits import Wait

SETUP_CALL, PLAN_CALL = 0, 1  # the call numbers of messages that set the scene and get no reply
POLL_SECONDS = 0.1


@dataclass
class CallTimeout:
    """How long a site may be silent before it is named. `check` may raise to end the wait."""

    seconds: float
    check: Callable[[], None]
    named: set[int] = field(default_factory=set)
    longest_wait: float | None = None


@dataclass
class _Thread:
    said: list[bytes] = field(default_factory=list)
    heard: int = 0
    repeats: int = 0
    line: Connection | None = None


class GrpcCall:
    def __init__(
        self,
        server: GrpcServer,
        call_timeout: CallTimeout,
        setup: bytes | None = None,
        proposal: bytes | None = None,
    ) -> None:
        self.bytes_down = self.bytes_up = self.messages = 0  # of frames, without repeats
        self._server = server
        self._timeout = call_timeout
        self._setup, self._proposal = setup, proposal
        self._number = 2 + secrets.randbits(62)
        self._threads: dict[int, _Thread] = {}

    def send(self, site: int, message: bytes) -> None:
        thread = self._threads.setdefault(site, _Thread())
        thread.said.append(message)
        self.bytes_down += wire_bytes(message)
        self.messages += 1
        if not self._catch_up(site) and thread.line is not None:
            thread.line.outbox.send(self._number, message)

    def gather(
        self, sites: Iterable[int], accept: Callable[[int, bytes], T], needed: int | None = None
    ) -> dict[int, T]:
        """The next message of each site, as `accept` reads it, in site order.

        Once `needed` sites have answered, those that are silent or have failed are left out. A
        site for which `accept` raises `BadFrame` is dismissed, and may join again.
        """
        waiting = set(sites)
        answers: dict[int, T] = {}
        needed = len(waiting) if needed is None else min(needed, len(waiting))
        wait = Wait(self._server, self._timeout.longest_wait)
        while waiting:
            if self._silent(waiting, needed - len(answers)) == waiting and len(answers) >= needed:
                break
            wait.tell(waiting)
            if (heard := self.listen(waiting)) is None:
                continue
            site = heard.line.site
            try:
                answers[site] = accept(site, heard.message)
            except BadFrame as error:
                self._server.dismiss(heard.line, f"it sent {error}")
                continue
            except SiteFailed as error:
                if len(answers) + len(waiting) <= needed:
                    raise
                self._server.say(f"{error} Going on without it.")
            waiting.remove(site)
            self._threads[site].heard += 1
            self.bytes_up += wire_bytes(heard.message)
            self._timeout.named.discard(site)
        self._timeout.longest_wait = wait.longest
        return dict(sorted(answers.items()))

    def listen(self, waiting: set[int]) -> Incoming | None:
        """Return a new message from one of these sites, if one comes within a moment."""
        self._timeout.check()
        for site in waiting:
            self._catch_up(site)
        try:
            heard = self._server.events.get(timeout=POLL_SECONDS)
        except Empty:
            return None
        if heard is None or heard.call != self._number or heard.line.site not in waiting:
            return None
        thread = self._threads[heard.line.site]
        if heard.line is not thread.line:
            return None
        if thread.repeats:
            thread.repeats -= 1
            return None
        return heard

    def _catch_up(self, site: int) -> bool:
        """Whether the site is on a new line, which has now been told everything."""
        thread, line = self._threads[site], self._server.lines.get(site)
        if line is None or line is thread.line or self._is_silent(site):
            return False
        thread.line, thread.repeats, line.awaited = line, thread.heard, self._number
        if self._proposal is not None:
            send_proposal(line, self._proposal)
        if self._setup is not None and line.setup is not self._setup:
            line.setup = self._setup
            line.outbox.send(SETUP_CALL, self._setup)
        for message in thread.said:
            line.outbox.send(self._number, message)
        return True

    def _is_silent(self, site: int) -> bool:
        return time.monotonic() - self._server.heard_at[site] > self._timeout.seconds

    def _silent(self, waiting: set[int], still_needed: int) -> set[int]:
        server, call_timeout = self._server, self._timeout
        silent = set(filter(self._is_silent, waiting))
        for site in sorted(silent - call_timeout.named):
            call_timeout.named.add(site)
            plan = "Going on without it"
            if len(waiting - silent) < still_needed:
                plan = "Waiting for it; Ctrl-C stops, and the run can be resumed"
            was_refused = server.heard_at[site] == -float("inf")
            state = "is gone" if was_refused else f"has been silent for {call_timeout.seconds:g} s"
            server.say(f"{server.names[site]} {state}. {plan}.")
        return silent


def send_proposal(line: Connection, proposal: bytes) -> None:
    """Tell a site which study this is, once on each line."""
    if not line.has_proposal:
        line.has_proposal = True
        line.outbox.send(PLAN_CALL, proposal)
