"""Saving fits midway, so that a crash in a long round costs seconds and not the round.

A resumed run replays the round, forms the same jobs in the same order, and finds each one's
snapshot under its number.
"""

import time
from dataclasses import dataclass, field
from pathlib import Path

import torch

from unskew.core.codec import decode, encode
from unskew.core.errors import Interrupted
from unskew.core.files import write_atomic
from unskew.core.stop import StopRequest
from unskew.executors.jobs import Job
from unskew.training.runner import ModelRunner

INTERVAL_SECONDS = 20.0
SLICE_SECONDS = 0.05
WORK_PER_SAVING = 40  # keeps the cost of snapshots under 2.5%


@dataclass
class JournalEntry:
    job: Job
    path: Path | None
    saved_at: float = field(default_factory=time.monotonic)
    unsaved_work: float = 0


class Journal:
    def __init__(self, folder: Path | None, device: torch.device, stop: StopRequest) -> None:
        self._folder = folder
        self._device = device
        self._stop = stop
        self._saved = set(folder.glob("*.job")) if folder else set()
        self._saving_seconds = 0.0
        self.begin_segment(-1, 0)

    def begin_segment(self, round_index: int, part: int) -> None:
        self._segment = [round_index, part]
        self._jobs = 0
        self._began = time.monotonic()

    def enter(self, job: Job) -> JournalEntry:
        """Number `job`, and bring it up to its snapshot if it has one."""
        self._jobs += 1
        path = self._folder and self._folder / "{}_{}_{}.job".format(*self._segment, self._jobs)
        if path is not None and path in self._saved:
            job.restore(decode(path.read_bytes(), self._device))
        return JournalEntry(job, path)

    def run_slice(self, entry: JournalEntry, runner: ModelRunner) -> None:
        """Advance a job for a moment. How it is sliced never changes its result."""
        self.check_stop()
        job, began = entry.job, time.monotonic()
        now = began
        while job.remaining and now - began <= SLICE_SECONDS:
            job.advance(runner)
            now = time.monotonic()
        entry.unsaved_work += now - began
        waited = now - (entry.saved_at if job.remaining else self._began)
        worthwhile = entry.unsaved_work > WORK_PER_SAVING * self._saving_seconds
        if entry.path is not None and waited >= INTERVAL_SECONDS and worthwhile:
            write_atomic(entry.path, encode(job.snapshot()))
            self._saved.add(entry.path)
            entry.saved_at, entry.unsaved_work = time.monotonic(), 0
            self._saving_seconds = entry.saved_at - now

    def check_stop(self) -> None:
        if self._stop.overdue:
            raise Interrupted

    def forget_all(self) -> None:
        """Drop every snapshot, when the jobs can no longer be formed as they were."""
        while self._saved:
            self._saved.pop().unlink()

    def forget_earlier(self) -> None:
        """Drop the snapshots that a checkpoint at the start of this segment has made needless."""
        for path in list(self._saved):
            if [int(number) for number in path.stem.split("_")[:2]] < self._segment:
                self._saved.remove(path)
                path.unlink()
