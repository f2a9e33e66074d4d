"""Whole runs side by side, on cores or GPUs: one in this process, and the others in workers."""

import math
import tempfile
import threading
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import Any

import loky
import numpy as np
import torch

from unskew.core.errors import InputError
from unskew.core.notes import Note, NoteKind
from unskew.core.stop import StopRequest
from unskew.core.worker_payload import WorkerPayload
from unskew.executors.batched.stack_plan import shape_for
from unskew.experiment.comparison.backend import Backend
from unskew.experiment.comparison.gpus import gpus_for
from unskew.experiment.comparison.workers import new_worker
from unskew.experiment.inputs import LoadedInputs
from unskew.experiment.metrics import rounds_logged
from unskew.experiment.options.run import RunConfig
from unskew.experiment.progress import Progress
from unskew.experiment.run import Publish, execute_run
from unskew.experiment.simulation import SimulatedSites
from unskew.experiment.summary import PlannedRun, RunSummary

RUNS_PER_CORE = 4  # with fewer, cores would idle at the end for longer than sharing a run wastes
POLL_SECONDS = 0.5
SHARED_BYTES = 2**20  # larger arrays reach the workers by memory map
ONE_CORE = {"workers": 1}


def pool_places(first: RunConfig, runs: int, sites: SimulatedSites) -> Sequence[int | None]:
    """The GPU of each process that is worth having, or None for one that has only its core."""
    cores = first.workers or 1
    if first.device == "mps" or first.engine != "auto" or first.track or min(cores, runs) < 2:
        return []
    prepared = sites.prepare(first)
    if first.device == "cuda":
        context, flat = prepared.context, prepared.context.initial.params.flat
        data_bytes = sum(context.sizes) * math.prod(context.input_shape) * flat.itemsize
        return gpus_for(len(flat), data_bytes, min(cores, runs))
    shape = shape_for(prepared.context, first.batch_size, prepared.net.device)
    return [None] * cores if shape.overhead_bound or runs >= RUNS_PER_CORE * cores else []


class PoolBackend(Backend):
    """A worker takes runs only once it has started, so a short comparison never waits for one."""

    sites: SimulatedSites

    def __init__(self, sites: SimulatedSites, places: Sequence[int | None]) -> None:
        super().__init__(sites)
        self._places = places

    def train(
        self,
        runs: Sequence[PlannedRun],
        folder: Path,
        progress: Progress,
        stop: StopRequest,
        publish: Publish,
    ) -> Iterator[tuple[PlannedRun, RunSummary]]:
        inputs = LoadedInputs(self.sites.inputs, {run.config["method"] for run in runs})
        with tempfile.TemporaryDirectory() as scratch:
            pool = _Pool(runs, folder, progress)
            try:
                pool.start((inputs, publish), Path(scratch), self._places[1 : len(runs)])
                while pool.waiting or pool.busy or not pool.ended.empty():
                    stop.check()
                    if pool.ended.empty() and (run := pool.take()):
                        prepared = self.sites.prepare(RunConfig.of(run.config | ONE_CORE))
                        yield (
                            run,
                            execute_run(prepared, folder / run.folder, progress, stop, publish),
                        )
                    else:
                        yield from pool.collect()
            finally:
                pool.close()


class _Pool:
    """A thread for each worker hands it the runs that are waiting."""

    def __init__(self, runs: Sequence[PlannedRun], folder: Path, progress: Progress) -> None:
        self.waiting = deque(runs)
        self.busy: dict[str, PlannedRun] = {}
        self.ended: SimpleQueue[tuple[PlannedRun, RunSummary | BaseException]] = SimpleQueue()
        self._folder, self._progress = folder, progress
        self._lock, self._closed = threading.RLock(), False
        self._workers: list[loky.ProcessPoolExecutor] = []
        self._threads = ThreadPoolExecutor(len(runs) + 1)
        self._theirs, self._ours = Pipe(duplex=False)  # it closes even if this process is killed

    def start(
        self, work: tuple[LoadedInputs, Publish], scratch: Path, places: Sequence[int | None]
    ) -> None:
        files: list[Path] = []

        def in_pickle(array: Any) -> bool:
            if array.raw().nbytes < SHARED_BYTES:
                return True
            files.append(scratch / str(len(files)))
            files[-1].write_bytes(array.raw())
            return False

        try:
            payload = WorkerPayload(work, in_pickle) if places else None
        except InputError as error:
            self._note(str(error))
            return
        for gpu in places:
            self._workers.append(worker := new_worker())
            started = worker.submit(_start_worker, payload, files, self._theirs, gpu)
            self._threads.submit(self._feed, worker, started)

    def take(self, by_worker: bool = False) -> PlannedRun | None:
        with self._lock:
            run = self.waiting.popleft() if self.waiting and not self._closed else None
            if run and by_worker:
                self.busy[run.folder] = run
            return run

    def collect(self) -> Iterator[tuple[PlannedRun, RunSummary]]:
        """A run that a worker has ended, if there is one soon. A worker's error is raised here."""
        try:
            run, result = self.ended.get(timeout=POLL_SECONDS)
        except Empty:
            shares = [_share_done(run, self._folder) for run in list(self.busy.values())]
            return self._progress.update_elsewhere(shares)
        if isinstance(result, BaseException):
            raise result
        self._progress.ended_elsewhere(result.notes)
        yield run, result

    def close(self) -> None:
        """Runs under way stop where they can be resumed."""
        with self._lock:
            self._closed = True
        self._ours.close()
        while self.busy:
            with suppress(Empty):
                self.ended.get(timeout=0.01)
        for worker in self._workers:
            worker.shutdown(kill_workers=True)
        self._threads.shutdown()
        self._theirs.close()

    def _feed(self, worker: loky.ProcessPoolExecutor, started: loky.Future) -> None:
        if (error := started.exception()) is not None:
            self._note(f"A worker could not start ({error}).")
            return
        while run := self.take(by_worker=True):
            future = worker.submit(_train, run.config, self._folder / run.folder)
            if isinstance(error := future.exception(), loky.BrokenProcessPool):
                # Memory that ran out for several runs may do for fewer.
                self._note(f"The worker that trained {run.title} died, perhaps for lack of memory.")
                self.waiting.appendleft(run)
            else:
                self.ended.put((run, error or future.result()))
            del self.busy[run.folder]
            if error is not None:
                return

    def _note(self, reason: str) -> None:
        if not self._closed:
            self._progress.say(Note(f"{reason} Fewer cores are used.", NoteKind.SLOW_PATH))


_worker: tuple[SimulatedSites, Publish, StopRequest]


def _start_worker(
    payload: WorkerPayload, files: list[Path], parent: Connection, gpu: int | None
) -> None:
    global _worker
    if gpu is not None:
        torch.cuda.set_device(gpu)
    inputs, publish = payload.load(np.memmap(file, mode="c") for file in files)
    _worker = SimulatedSites(inputs), publish, StopRequest()
    threading.Thread(target=_watch, args=(parent,), daemon=True).start()


def _watch(parent: Connection) -> None:
    """Stop the run when the parent closes the pipe."""
    with suppress(EOFError, OSError):
        parent.recv_bytes()
    _worker[2].make()


def _train(config: dict[str, object], folder: Path) -> RunSummary:
    sites, publish, stop = _worker
    prepared = sites.prepare(RunConfig.of(config | ONE_CORE))
    return execute_run(prepared, folder, Progress(silent=True), stop, publish)


def _share_done(run: PlannedRun, folder: Path) -> float:
    rounds = run.config.get("rounds")
    return rounds_logged(folder / run.folder) / rounds if rounds else 0
