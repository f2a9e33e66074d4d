"""Reaching a cluster, and waiting on it."""

import logging
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager
from itertools import count
from queue import Empty, SimpleQueue
from typing import Any

from distributed import Client, KilledWorker, LocalCluster

from unskew.core.errors import InputError

CONNECT_SECONDS = 10
POLL_SECONDS = 0.5
POLLS_A_CENSUS = 20
NO_WORKERS = (
    "The cluster has no workers. Waiting for one; Ctrl-C stops, and the work can be resumed."
)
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
    client: Client,
    calls: Sequence[tuple[Any, ...]],
    check: Callable[[], None],
    say: Callable[[str], None],
) -> Iterator[tuple[int, Any]]:
    """The number and result of each (function, *arguments). `check` may raise to end the wait."""

    futures = [client.submit(*call, pure=False, priority=-n) for n, call in enumerate(calls)]
    running = {future: number for number, future in enumerate(futures)}
    polls = count(1)
    attempts: Counter[int] = Counter()
    done: SimpleQueue[Any] = SimpleQueue()
    while futures:  # so that a result is freed as soon as it is fetched
        futures.pop().add_done_callback(done.put)
    try:
        while running:
            check()
            try:
                future = done.get(timeout=POLL_SECONDS)
                result = future.result()
            except Empty:
                if next(polls) % POLLS_A_CENSUS == 0 and not client.nthreads():
                    say(NO_WORKERS)
                continue
            except KilledWorker:
                attempts[running[future]] += 1
                if attempts[running[future]] == MOST_ATTEMPTS:
                    raise InputError(
                        "Every worker that takes this work dies. Give them more memory, then resume."
                    ) from None
                future.retry()
                future.add_done_callback(done.put)
                continue
            except CancelledError:
                raise InputError(
                    "The Dask scheduler is gone. Start it again, then resume."
                ) from None
            yield running.pop(future), result
    finally:
        if running and client.status == "running":
            client.cancel(list(running))
