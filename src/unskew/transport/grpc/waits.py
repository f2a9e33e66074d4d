"""Telling the coordinator's user whom it is waiting for, and since when."""

import time
from collections.abc import Iterable
from datetime import datetime

from unskew.core.errors import listed
from unskew.transport.base import since
from unskew.transport.grpc.server import GrpcServer

SOONEST_SECONDS, USUAL_SECONDS, LATEST_SECONDS = 5.0, 20.0, 3600.0
UNUSUAL = 2  # times the longest wait so far
MOST_NAMED = 20


class Wait:
    """One wait for answers. Only the first, and any that is unusually long, is worth a line.

    `longest` is the longest earlier wait in seconds, or None if this is the study's first.
    """

    def __init__(self, server: GrpcServer, longest: float | None) -> None:
        self._server, self._longest = server, longest
        self._began, self._began_at = time.monotonic(), datetime.now()
        self._due = SOONEST_SECONDS if longest is None else max(USUAL_SECONDS, UNUSUAL * longest)
        self._told: tuple[float, str] | None = None

    @property
    def longest(self) -> float:
        """The longest wait once this has ended. The first does not count, since it is for people."""
        return 0.0 if self._longest is None else max(self._longest, self._seconds)

    def tell(self, waiting: Iterable[int]) -> None:
        """Name the awaited sites if that is due, or if they have changed since they were named."""
        seconds = self._seconds
        if seconds < (self._due if self._told is None else self._told[0] + SOONEST_SECONDS):
            return
        states = self._states(waiting)
        if self._told is None or states != self._told[1] or seconds >= self._due:
            self._server.say(f"Waiting {since(self._began_at)} for {states}.")
            self._told = seconds, states
            self._due = seconds + min(max(seconds, 3 * USUAL_SECONDS), LATEST_SECONDS)

    @property
    def _seconds(self) -> float:
        return time.monotonic() - self._began

    def _states(self, waiting: Iterable[int]) -> str:
        busy = "at work" if self._longest is not None else "the plan is not yet approved there"
        names: dict[str, list[str]] = {}
        for site in sorted(waiting):
            state = f"connected, {busy}" if site in self._server.lines else "not connected"
            names.setdefault(state, []).append(self._server.names[site])
        return " and ".join(
            f"{listed(some, MOST_NAMED)} ({state})" for state, some in names.items()
        )
