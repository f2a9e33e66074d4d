"""Starting the pool's processes. This module is quick to import, so one can start before PyTorch."""

import os
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module

import loky

_spare: list[loky.ProcessPoolExecutor] = []


def new_worker() -> loky.ProcessPoolExecutor:
    if _spare:
        return _spare.pop()
    return loky.ProcessPoolExecutor(1, initializer=_follow, initargs=(os.getpid(),))


@contextmanager
def one_started_early() -> Iterator[None]:
    """Have a worker import PyTorch while this process does, which takes as long as a few runs."""
    if loky.cpu_count() > 1:
        _spare.append(new_worker())
        _spare[0].submit(_import_pool)
    try:
        yield
    finally:
        stop_spare()


def stop_spare() -> None:
    while _spare:
        _spare.pop().shutdown(kill_workers=True)


def _import_pool() -> None:
    import_module("unskew.experiment.comparison.pool")


def _follow(parent: int) -> None:
    """Leave Ctrl-C to the parent, which passes it on, and end at once if the parent dies."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.05)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=watch, daemon=True).start()
