"""Threads that share out work. PyTorch releases the interpreter lock inside each operation."""

import heapq
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from typing import TypeVar

from unskew.executors.hardware import set_threads
from unskew.training.runner import ModelRunner

T = TypeVar("T")


class WorkerThreads:
    def __init__(
        self, cores: int, most_threads: int, new_runner: Callable[[], ModelRunner]
    ) -> None:
        self.cores = cores
        self.most_threads = most_threads
        self._new_runner = new_runner
        self._runners: list[ModelRunner] = []
        self._pool = ThreadPoolExecutor(most_threads, "unskew")

    def runner(self, number: int = 0) -> ModelRunner:
        while len(self._runners) <= number:
            self._runners.append(self._new_runner())
        return self._runners[number]

    def run(
        self,
        items: Sequence[T],
        left: Callable[[T], int],
        advance: Callable[[T, ModelRunner], None],
        split_operations: bool,
    ) -> None:
        """Advance each item until nothing is `left` of it.

        The item with most left goes next, on whichever thread is free, so all end together.
        """
        count = min(len(items), self.most_threads)
        cores_each = self.cores // max(count, 1) if split_operations else 1
        waiting = [(-left(item), number) for number, item in enumerate(items) if left(item)]
        heapq.heapify(waiting)
        lock, failed = threading.Lock(), threading.Event()

        def work(runner: ModelRunner) -> None:
            while not failed.is_set():
                with lock:
                    if not waiting:
                        return
                    _, number = heapq.heappop(waiting)
                advance(items[number], runner)
                if left(items[number]):
                    with lock:
                        heapq.heappush(waiting, (-left(items[number]), number))

        def work_in_thread(runner: ModelRunner) -> None:
            set_threads(cores_each)
            try:
                work(runner)
            except BaseException:
                failed.set()
                raise

        if count <= 1:
            set_threads(cores_each)
            work(self.runner())
            return
        own, *others = (self.runner(number) for number in range(count))
        futures = [self._pool.submit(work_in_thread, runner) for runner in others]
        try:
            work_in_thread(own)  # which saves waking one more thread, and being woken
            for future in futures:
                future.result()
        finally:
            failed.set()
            wait(futures)
            set_threads(
                1
            )  # after a parallel operation here, OpenMP would spin on the others' cores

    def close(self) -> None:
        self._pool.shutdown()
