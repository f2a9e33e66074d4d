"""A whole run on each of a cluster's workers. Its folder comes back as bytes."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import torch

from unskew.comparison.backend import Backend
from unskew.core.errors import Interrupted
from unskew.core.files import write_atomic
from unskew.core.stop import StopRequest
from unskew.core.worker_payload import pack
from unskew.executors.cluster.connection import as_done, connected
from unskew.executors.cluster.worker_setup import WorkerSetup, call_at_worker, installed
from unskew.options.run import RunConfig
from unskew.runs.files import folders
from unskew.runs.files.names import REPORT, SUMMARY
from unskew.runs.files.summary import PlannedRun, RunSummary, read_summary
from unskew.runs.inputs import Inputs, LoadedInputs
from unskew.runs.progress import Progress
from unskew.runs.run import Publish, earlier_run, execute_run
from unskew.runs.simulation import SimulatedSites
from unskew.skew.diagnosis.findings import Skews

AT_WORKER = {"engine": "auto", "scheduler": None, "workers": 1}
HERE = AT_WORKER | {"device": "cpu"}  # for checks and summaries, which need no cluster


class DaskBackend(Backend):
    """A run whose worker is lost starts again on another."""

    def __init__(self, inputs: Inputs, first: RunConfig) -> None:
        super().__init__(SimulatedSites(inputs))
        self._inputs, self._first = inputs, first

    def check(self, run: PlannedRun, folder: Path) -> RunSummary | None:
        config = RunConfig.of(run.config | HERE)
        return earlier_run(self.sites.prepare(config), folder / run.folder)

    def skews(self, run: PlannedRun) -> Skews | None:
        return super().skews(run.model_copy(update={"config": run.config | HERE}))

    def train(
        self,
        runs: Sequence[PlannedRun],
        folder: Path,
        progress: Progress,
        stop: StopRequest,
        publish: Publish,
    ) -> Iterator[tuple[PlannedRun, RunSummary]]:
        if not runs:
            return
        first = self._first
        loaded = LoadedInputs(self._inputs, {run.config["method"] for run in runs})
        worker_setup = WorkerSetup(partial(Trainer, loaded, publish), first.device)
        workers = min(first.workers or 1, len(runs))
        with connected(first.scheduler, workers) as client, installed(client, worker_setup) as name:
            calls = [(call_at_worker, name, "train", pack(run.config)) for run in runs]
            for number, files in as_done(client, calls, stop.check, progress.say):
                summary = _unpack(files, folder / runs[number].folder)
                progress.ended_elsewhere(summary.notes)
                yield runs[number], summary


class Trainer:
    """At a worker."""

    def __init__(
        self, inputs: Inputs, publish: Publish, device: torch.device, stop: StopRequest
    ) -> None:
        self._sites, self._publish, self._stop = SimulatedSites(inputs), publish, stop
        self._device = device.type

    def train(self, config: dict[str, Any]) -> dict[str, bytes]:
        prepared = self._sites.prepare(RunConfig.of(config | AT_WORKER | {"device": self._device}))
        with tempfile.TemporaryDirectory() as scratch, suppress(Interrupted):
            folder = Path(scratch)
            execute_run(prepared, folder, Progress(silent=True), self._stop, self._publish)
            files = (path for path in folder.rglob("*") if path.is_file())
            return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}
        return {}  # the comparison was stopped, and nobody waits for this


def _unpack(files: dict[str, bytes], folder: Path) -> RunSummary:
    """The report comes last, because a run without one counts as not ended."""
    with folders.claimed(folder):
        for name in sorted(files, key=lambda name: (name != SUMMARY, name == REPORT)):
            if name != folders.LOCK:
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                write_atomic(folder / name, files[name])
    summary = read_summary(folder)
    assert isinstance(summary, RunSummary)
    return summary
