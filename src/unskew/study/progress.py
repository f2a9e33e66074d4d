"""Progress on standard error: bars at a terminal, and an occasional line in a log."""

import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from datetime import timedelta
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, TaskID, TextColumn, TimeRemainingColumn
from rich.progress import Progress as Bars

LOG_SECONDS = 10.0


class Progress:
    def __init__(self, quiet: bool = False) -> None:
        self._console = Console(stderr=True, quiet=quiet, markup=False, highlight=False)
        self._live = not quiet and (self._console.is_terminal or self._console.is_jupyter)
        self._bars = Bars(
            TextColumn("{task.description}", markup=False),
            BarColumn(),
            MofNCompleteColumn(),
            TimeRemainingColumn(),
            TextColumn("left  {task.fields[figures]}", markup=False),
            console=self._console,
            transient=True,
            refresh_per_second=4,
            speed_estimate_period=600,
            redirect_stdout=False,
        )
        self._all: TaskID | None = None
        self._said: set[str] = set()
        self._logged_at = time.monotonic()

    @contextmanager
    def shown(self, rounds_of_all_runs: int | None = None) -> Iterator[None]:
        if rounds_of_all_runs:
            self._all = self._bars.add_task("all runs", total=rounds_of_all_runs, figures="")
        with self._bars if self._live else nullcontext():
            yield

    @contextmanager
    def run(self, title: str, done: int, rounds: int) -> Iterator[None]:
        self._current = self._bars.add_task(title, total=rounds, completed=done, figures="")
        if self._all is not None:
            self._all_after_run = self._bars.tasks[0].completed + rounds
            self._bars.advance(self._all, done)
        try:
            yield
        finally:
            self._bars.remove_task(self._current)
            if self._all is not None:
                self._bars.update(self._all, completed=self._all_after_run)

    def round_ended(self, line: Mapping[str, Any]) -> None:
        if line.get("test_accuracy") is not None:
            self._bars.update(self._current, figures=f"accuracy {line['test_accuracy']:.1%}")
        for task in self._bars.task_ids:
            self._bars.advance(task)
        if not self._live and time.monotonic() - self._logged_at >= LOG_SECONDS:
            self._logged_at = time.monotonic()
            self._console.print("; ".join(map(_plain, reversed(self._bars.tasks))), soft_wrap=True)

    def say(self, text: str) -> None:
        """Print `text`, unless it was printed before."""
        if text not in self._said:
            self._said.add(text)
            self._console.print(text, soft_wrap=True)


def _plain(task: Any) -> str:
    left = "" if task.time_remaining is None else f"{timedelta(seconds=task.time_remaining)} left"
    parts = (
        f"{task.description}: round {task.completed:.0f}/{task.total}",
        task.fields["figures"],
        left,
    )
    return ", ".join(filter(None, parts))
