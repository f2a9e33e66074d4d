"""One conversation with some sites, which outlasts their reconnections.

A site that comes back is sent its side of the conversation again, and what it says for the second
time is skipped. So a site must answer a repeated request as it did the first time.
"""

import secrets
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from queue import Empty
from typing import TypeVar

from unskew.core.errors import InputError
from unskew.wire.frames import BadFrame, wire_bytes
from unskew.wire.hub import Hub, Line

T = TypeVar("T")
BRIEFING = 0  # the call number of a message that sets the scene and gets no reply
POLL_SECONDS = 0.1


class SiteFailed(InputError):
    """A site says that it cannot do what was asked."""


@dataclass
class Patience:
    """How long a site may be silent before it is named. `check` may raise to end the wait."""

    seconds: float
    check: Callable[[], None]
    named: set[int] = field(default_factory=set)


@dataclass
class _Thread:
    said: list[bytes] = field(default_factory=list)
    heard: int = 0
    repeats: int = 0
    line: Line | None = None


class Call:
    def __init__(self, hub: Hub, patience: Patience, briefing: bytes | None = None) -> None:
        self.bytes_down = self.bytes_up = self.messages = 0  # of frames, without repeats
        self._hub = hub
        self._patience = patience
        self._briefing = briefing
        self._number = 1 + secrets.randbits(62)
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
        while waiting:
            self._patience.check()
            for site in waiting:
                self._catch_up(site)
            if self._silent(waiting, needed - len(answers)) == waiting and len(answers) >= needed:
                break
            try:
                heard = self._hub.events.get(timeout=POLL_SECONDS)
            except Empty:
                continue
            if heard is None or heard.call != self._number or heard.line.site not in waiting:
                continue
            site = heard.line.site
            thread = self._threads[site]
            if heard.line is not thread.line:
                continue
            if thread.repeats:
                thread.repeats -= 1
                continue
            try:
                answers[site] = accept(site, heard.message)
            except BadFrame as error:
                self._hub.dismiss(heard.line, f"it sent {error}")
                continue
            except SiteFailed as error:
                if len(answers) + len(waiting) <= needed:
                    raise
                self._hub.say(f"{error} Going on without it.")
            waiting.remove(site)
            thread.heard += 1
            self.bytes_up += wire_bytes(heard.message)
            self._patience.named.discard(site)
        return dict(sorted(answers.items()))

    def _catch_up(self, site: int) -> bool:
        """Whether the site is on a new line, which has now been told everything."""
        thread, line = self._threads[site], self._hub.lines.get(site)
        if line is None or line is thread.line or self._is_silent(site):
            return False
        thread.line, thread.repeats, line.awaited = line, thread.heard, self._number
        if self._briefing is not None and line.briefing is not self._briefing:
            line.briefing = self._briefing
            line.outbox.send(BRIEFING, self._briefing)
        for message in thread.said:
            line.outbox.send(self._number, message)
        return True

    def _is_silent(self, site: int) -> bool:
        return time.monotonic() - self._hub.heard_at[site] > self._patience.seconds

    def _silent(self, waiting: set[int], still_needed: int) -> set[int]:
        hub, patience = self._hub, self._patience
        silent = set(filter(self._is_silent, waiting))
        for site in sorted(silent - patience.named):
            patience.named.add(site)
            plan = "Going on without it"
            if len(waiting - silent) < still_needed:
                plan = "Waiting for it; Ctrl-C stops, and the run can be resumed"
            was_refused = hub.heard_at[site] == -float("inf")
            state = "is gone" if was_refused else f"has been silent for {patience.seconds:g} s"
            hub.say(f"{hub.names[site]} {state}. {plan}.")
        return silent
