"""Reaching a cluster, and waiting on it."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from queue import Empty, SimpleQueue
from typing import Any

from distributed import Client, KilledWorker, LocalCluster

from unskew.core.errors import InputError

CONNECT_SECONDS = 10
POLL_SECONDS = 0.5
MOST_ATTEMPTS = 4  # each of which Dask itself repeats on three more workers


@contextmanager
def connected(scheduler: str | None, workers: int) -> Iterator[Client]:
    """Without a scheduler, a cluster of `workers` processes that listens on loopback alone."""
    with ExitStack() as stack:
        cluster = scheduler or stack.enter_context(
            LocalCluster(
                n_workers=workers,
                threads_per_worker=1,
                host="127.0.0.1",
                dashboard_address=None,
                scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
                worker_dashboard_address=None,
                memory_limit=0,
                silence_logs=logging.CRITICAL,
            )
        )
        try:
            client = Client(cluster, timeout=CONNECT_SECONDS, set_as_default=False)
        except (OSError, ValueError):
            raise InputError(
                f"No Dask scheduler answers at {scheduler}. Start one with `dask scheduler`, or "
                "drop --scheduler for a local cluster."
            ) from None
        yield stack.enter_context(client)


def as_done(
    client: Client, calls: Sequence[tuple[Any, ...]], check: Callable[[], None]
) -> Iterator[tuple[int, Any]]:
    """The number and result of each (function, *arguments). `check` may raise to end the wait."""

    def submit(number: int, attempt: int) -> None:
        future = client.submit(*calls[number], pure=False, priority=-number)
        running[future] = number, attempt
        future.add_done_callback(done.put)

    running: dict[Any, tuple[int, int]] = {}
    done: SimpleQueue[Any] = SimpleQueue()
    for number in range(len(calls)):
        submit(number, 1)
    try:
        while running:
            check()
            with suppress(Empty):
                future = done.get(timeout=POLL_SECONDS)
                number, attempt = running.pop(future)
                try:
                    yield number, future.result()
                except KilledWorker:
                    if attempt == MOST_ATTEMPTS:
                        raise InputError(
                            "Every worker that takes this work dies. Give the workers more "
                            "memory, then resume."
                        ) from None
                    submit(number, attempt + 1)
    finally:
        if running:
            client.cancel(list(running))
