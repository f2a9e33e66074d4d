"""Training a comparison's runs side by side, in this process and in worker processes.

Every run is offered to this process and to each of loky's executors. Whichever reaches a run first
claims it, by creating a file. So a short comparison never waits for a worker to start, and the
workers need no attention while this process trains.
"""

import math
import threading
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import ExitStack
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch
from loky import BrokenProcessPool

from unskew.comparison.backend import Backend
from unskew.comparison.gpus import gpus_for
from unskew.comparison.workers import executors_for
from unskew.core.errors import InputError
from unskew.core.notes import Note, NoteKind
from unskew.core.stop import StopRequest
from unskew.core.worker_payload import WorkerPayload, pack, unpack
from unskew.executors.batched.stack_plan import shape_for
from unskew.options.run import RunConfig
from unskew.runs.files.summary import PlannedRun, RunSummary
from unskew.runs.inputs import LoadedInputs
from unskew.runs.progress import Progress
from unskew.runs.run import Publish, execute_run
from unskew.runs.simulation import SimulatedSites

RUNS_PER_CORE = 3  # with fewer, cores would idle at the end for longer than sharing a run wastes
POLL_SECONDS = 0.5
SHARED_BYTES = 2**20  # larger arrays reach the workers by memory map
ONE_CORE = {"workers": 1}
PAYLOAD, STOP = "payload", "stop"  # files in the scratch folder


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
    shape = shape_for(prepared.context, first.batch_size, torch.device(first.device))
    return [None] * cores if shape.overhead_bound or runs >= RUNS_PER_CORE * cores else []


class PoolBackend(Backend):
    """Trains one run at a time in each of `places`. The first place is this process."""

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
        left, places = list(runs), self._places[: len(runs)]
        while left:
            try:
                for run, summary in self._share(left[:], places, folder, progress, stop, publish):
                    left.remove(run)
                    yield run, summary
            except _CannotShare as error:
                progress.say(Note(f"{error} Fewer cores are used.", NoteKind.SLOW_PATH))
                places = places[:1]
            except BrokenProcessPool:  # memory that ran out for several runs may do for fewer
                text = "A worker died, perhaps for lack of memory. Fewer cores are used."
                progress.say(Note(text, NoteKind.SLOW_PATH))
                places = places[: len(places) // 2]

    def _share(
        self,
        runs: Sequence[PlannedRun],
        places: Sequence[int | None],
        folder: Path,
        progress: Progress,
        stop: StopRequest,
        publish: Publish,
    ) -> Iterator[tuple[PlannedRun, RunSummary]]:
        offers: dict[Future, tuple[PlannedRun, Path]] = {}  # with a file that shows its progress

        def under_way() -> list[Future]:
            return [offer for offer, (_, begun) in offers.items() if begun.exists()]

        def shares_done() -> list[float]:
            return [_read_share(offers[offer][1]) for offer in under_way()]

        def ended_elsewhere() -> Iterator[tuple[PlannedRun, RunSummary]]:
            for offer in [offer for offer in offers if offer.done()]:
                run, _ = offers.pop(offer)
                if summary := offer.result():
                    progress.ended_elsewhere(summary.notes)
                    yield run, summary

        with ExitStack() as stack:
            scratch = Path(stack.enter_context(TemporaryDirectory()))
            if len(places) > 1:
                inputs = LoadedInputs(self.sites.inputs, {run.config["method"] for run in runs})
                _save_payload((inputs, publish), scratch)
            executors = stack.enter_context(executors_for(places[1:]))
            # On the way out, let the workers' runs stop where they can be resumed.
            stack.callback(lambda: wait(under_way()))
            stack.callback((scratch / STOP).touch)
            for index, (executor, gpu) in enumerate(executors):
                for number, run in enumerate(runs):
                    begun = scratch / f"begun-{index}-{number}"
                    task = (begun, number, run.config, folder / run.folder, gpu)
                    offers[executor.submit(_train_in_worker, *task)] = run, begun
            progress.shares_elsewhere = shares_done
            for number, run in enumerate(runs):
                stop.check()
                if _claim(scratch, number):
                    prepared = self.sites.prepare(RunConfig.of(run.config | ONE_CORE))
                    yield run, execute_run(prepared, folder / run.folder, progress, stop, publish)
                    yield from ended_elsewhere()
            while busy := under_way():
                stop.check()
                progress.draw()
                wait(busy, POLL_SECONDS, FIRST_COMPLETED)
                yield from ended_elsewhere()


class _CannotShare(Exception):
    """The data, the model or the method did not reach the workers."""


def _claim(scratch: Path, number: int) -> bool:
    """Whether this process is the first to ask for the run."""
    try:
        (scratch / f"claim-{number}").touch(exist_ok=False)
    except FileExistsError:
        return False
    return True


def _save_payload(work: tuple[LoadedInputs, Publish], scratch: Path) -> None:
    files: list[Path] = []

    def keep_in_payload(array: Any) -> bool:
        if array.raw().nbytes < SHARED_BYTES:
            return True
        files.append(scratch / f"array-{len(files)}")
        files[-1].write_bytes(array.raw())
        return False

    try:
        (scratch / PAYLOAD).write_bytes(pack((WorkerPayload(work, keep_in_payload), files)))
    except InputError as error:
        raise _CannotShare(str(error)) from None


@cache  # and not a first task, since loky replaces a worker whose memory has grown
def _set_up_worker(scratch: Path, gpu: int | None) -> tuple[SimulatedSites, Publish, StopRequest]:
    def pass_on_stop() -> None:
        while not (scratch / STOP).exists():
            time.sleep(0.05)
        stop.make()

    try:
        if gpu is not None:
            torch.cuda.set_device(gpu)
        payload, files = unpack((scratch / PAYLOAD).read_bytes())
        inputs, publish = payload.load(np.memmap(file, mode="c") for file in files)
    except Exception as error:
        raise _CannotShare(f"A worker could not start ({error}).") from None
    stop = StopRequest()
    threading.Thread(target=pass_on_stop, daemon=True).start()
    return SimulatedSites(inputs), publish, stop


def _train_in_worker(
    begun: Path, number: int, config: dict[str, object], folder: Path, gpu: int | None
) -> RunSummary | None:
    """Train the run, unless another process has claimed it or the comparison is stopping."""
    scratch = begun.parent
    sites, publish, stop = _set_up_worker(scratch, gpu)
    begun.touch()  # before the claim, so that the parent waits for every run that is claimed
    if (scratch / STOP).exists() or not _claim(scratch, number):
        return None
    prepared = sites.prepare(RunConfig.of(config | ONE_CORE))
    progress = Progress(silent=True, on_share=lambda share: begun.write_text(f"{share:.4f}"))
    return execute_run(prepared, folder, progress, stop, publish)


def _read_share(begun: Path) -> float:
    """Return the share of its run that a worker last wrote. The file is empty between writes."""
    return float(begun.read_text() or 0)
