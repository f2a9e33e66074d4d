"""A whole run on each core. The processes are forked, so they share the data that was loaded."""

import ctypes
import os
import signal
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import suppress
from multiprocessing import get_context
from multiprocessing.connection import Connection, wait
from pathlib import Path
from typing import Any

from unskew.core.errors import Interrupted
from unskew.core.stopping import StopRequest
from unskew.engines.hardware import set_threads
from unskew.engines.tuned.planning import shape_for
from unskew.study.comparison.backend import Backend
from unskew.study.metrics import rounds_logged
from unskew.study.options.run import RunConfig
from unskew.study.progress import Progress
from unskew.study.running import Publish, execute
from unskew.study.staging import Stage
from unskew.study.summary import PlannedRun, RunSummary, read_summary

RUNS_PER_CORE = 4  # with fewer, cores would idle at the end for longer than sharing a run wastes
POLL_SECONDS = 0.5
PR_SET_PDEATHSIG = 1
ONE_CORE = {"workers": 1}


def worth_forking(first: RunConfig, runs: int, stage: Stage) -> bool:
    cores = first.workers or 1
    possible = sys.platform == "linux" and first.device == "cpu" and first.engine == "auto"
    if not possible or first.track or min(cores, runs) < 2:
        return False
    staged = stage.prepare(first)
    shape = shape_for(staged.setting, first.batch_size, staged.model.device)
    return shape.overhead_bound or runs >= RUNS_PER_CORE * cores


class ForkedBackend(Backend):
    def __init__(self, stage: Stage, cores: int) -> None:
        super().__init__(stage)
        self._cores = cores

    def train(
        self,
        runs: Sequence[PlannedRun],
        folder: Path,
        progress: Progress,
        stop: StopRequest,
        publish: Publish,
    ) -> Iterator[tuple[PlannedRun, RunSummary]]:
        waiting = list(enumerate(runs))[::-1]
        failed: list[PlannedRun] = []
        busy: dict[Any, PlannedRun] = {}
        processes: dict[Connection, Any] = {}

        def hand_out(pipe: Connection) -> None:
            if waiting and not failed:
                number, busy[pipe] = waiting.pop()
                pipe.send_bytes(str(number).encode())

        try:
            for _ in runs[: self._cores]:
                hand_out(self._fork(processes, runs, folder, stop, publish))
            while busy and not failed:
                if stop.made:
                    raise Interrupted
                for ready in wait(list(busy), POLL_SECONDS):
                    run, summary = busy.pop(ready), None
                    with suppress(EOFError, OSError):
                        ready.recv_bytes()  # type: ignore[union-attr]
                        summary = read_summary(folder / run.folder)
                    if not isinstance(summary, RunSummary):
                        failed.append(run)
                        continue
                    hand_out(ready)  # type: ignore[arg-type]
                    progress.ended_elsewhere(summary.notes)
                    yield run, summary
                progress.update_elsewhere([_share_done(run, folder) for run in busy.values()])
        finally:
            for pipe, process in processes.items():
                pipe.close()
                process.terminate()  # a request to stop where the run can be resumed
            for process in processes.values():
                process.join()
        # Here the error can be explained, and memory that ran out for several may do for one.
        for run in [*failed, *busy.values(), *(run for _, run in reversed(waiting))]:
            yield run, self._execute(run, folder, progress, stop, publish)

    def _fork(self, processes: dict[Connection, Any], *work: Any) -> Connection:
        context = get_context("fork")
        ours, theirs = context.Pipe()
        process = context.Process(target=self._work, args=(theirs, [ours, *processes], *work))
        with warnings.catch_warnings():  # about threads, whose locks the child never takes
            warnings.simplefilter("ignore", DeprecationWarning)
            process.start()
        theirs.close()
        processes[ours] = process
        return ours

    def _work(
        self,
        pipe: Connection,
        parents_ends: Sequence[Connection],
        runs: Sequence[PlannedRun],
        folder: Path,
        stop: StopRequest,
        publish: Publish,
    ) -> None:
        """It ends when its pipe is closed or a run fails, without a word: the parent reports."""
        try:
            ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
            signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent passes Ctrl-C on
            signal.signal(signal.SIGTERM, stop.make)
            set_threads(1)  # OpenMP's threads do not survive a fork
            for end in parents_ends:
                end.close()
            while not stop.made:
                run = runs[int(pipe.recv_bytes())]
                self._execute(run, folder, Progress(quiet=True), stop, publish)
                sys.stdout.flush()
                pipe.send_bytes(b"ended")
        finally:
            os._exit(0)

    def _execute(
        self, run: PlannedRun, folder: Path, progress: Progress, stop: StopRequest, publish: Publish
    ) -> RunSummary:
        staged = self.stage.prepare(RunConfig.of(run.config | ONE_CORE))
        return execute(staged, folder / run.folder, progress, stop, publish)


def _share_done(run: PlannedRun, folder: Path) -> float:
    rounds = run.config.get("rounds")
    return rounds_logged(folder / run.folder) / rounds if rounds else 0
