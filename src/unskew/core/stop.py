"""Turning Ctrl-C and SIGTERM into a stop at a point from which a run can resume."""

import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from unskew.core.errors import Interrupted

GRACE_SECONDS = 1.0


class StopRequest:
    """A round about to end may finish; a longer one is abandoned. A second signal stops at once."""

    def __init__(self) -> None:
        self._made_at: float | None = None

    @property
    def made(self) -> bool:
        return self._made_at is not None

    @property
    def overdue(self) -> bool:
        return self._made_at is not None and time.monotonic() - self._made_at > GRACE_SECONDS

    def make(self, *_: object) -> None:
        if self.made:
            raise Interrupted
        self._made_at = time.monotonic()

    def check(self) -> None:
        if self.made:
            raise Interrupted

    @contextmanager
    def listening(self) -> Iterator[None]:
        if threading.current_thread() is not threading.main_thread():
            yield
            return
        before = {kind: signal.signal(kind, self.make) for kind in (signal.SIGINT, signal.SIGTERM)}
        try:
            yield
        finally:
            for kind, handler in before.items():
                signal.signal(kind, handler or signal.SIG_DFL)
