"""Progress on standard error: bars at a terminal, and an occasional line in a log."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from datetime import timedelta

from rich.console import Console
from rich.progress import BarColumn, Task, TaskID, TextColumn, TimeRemainingColumn
from rich.progress import Progress as Bars

from unskew.core.notes import NoteKind, as_note

DRAW_SECONDS, LOG_SECONDS = 0.1, 10.0


class Progress:
    def __init__(self, quiet: bool = False, silent: bool = False) -> None:
        """`quiet` leaves only the warnings. `silent` is for a worker, whose parent prints them."""
        quiet = quiet or silent
        self._warnings = Console(stderr=True, quiet=silent, markup=False, highlight=False)
        self._quiet = quiet
        self._console = Console(stderr=True, quiet=quiet, markup=False, highlight=False)
        self._live = not quiet and (self._console.is_terminal or self._console.is_jupyter)
        self._bars = Bars(
            TextColumn("{task.description}", markup=False),
            BarColumn(),
            TimeRemainingColumn(),
            TextColumn("left  {task.fields[figures]}", markup=False),
            console=self._console,
            transient=True,
            refresh_per_second=4,
            speed_estimate_period=600,
            redirect_stdout=False,
        )
        self._all: TaskID | None = None
        self._runs, self._runs_ended = 1, 0
        self._score = ""
        self._said: set[str] = set()
        self.is_replaying = False  # over what an earlier command did, and said
        self._drawn_at = self._logged_at = time.monotonic()

    @contextmanager
    def shown(self, runs: int = 1) -> Iterator[None]:
        self._runs, self._runs_ended = runs, 0
        if self._all is not None:  # of an earlier set of runs
            self._bars.remove_task(self._all)
            self._all = None
        if runs > 1:
            self._all = self._bars.add_task("all runs", total=runs, figures="")
        with self._bars if self._live else nullcontext():
            yield

    @contextmanager
    def run(self, title: str, done: float, counted: bool = True) -> Iterator[None]:
        self._current = self._bars.add_task(title, total=1, figures="")
        self._bars.reset(self._current, completed=done)  # type: ignore[arg-type]
        self._score = ""
        try:
            yield
        finally:
            self._bars.remove_task(self._current)
            self._runs_ended += counted

    def update(self, stage: str, done: float, score: str = "") -> None:
        """`done` is the share of the current run, from 0 to 1."""
        if score:
            self._score = f", {score}"
        if time.monotonic() - self._drawn_at >= DRAW_SECONDS:
            self._bars.update(self._current, completed=done, figures=stage + self._score)
            self._draw(done, f"run {self._runs_ended + 1} of {self._runs}")

    def update_elsewhere(self, shares_done: Sequence[float]) -> None:
        """For runs that other processes are training."""
        self._draw(sum(shares_done), f"{self._runs_ended} of {self._runs} runs done")

    def ended_elsewhere(self, notes: Sequence[str]) -> None:
        self._runs_ended += 1
        self.update_elsewhere([])
        for note in notes:
            self.warn(note)

    def _draw(self, under_way: float, count: str) -> None:
        now = self._drawn_at = time.monotonic()
        if self._all is not None:
            self._bars.update(self._all, completed=self._runs_ended + under_way, figures=count)
        if not self._live and self._bars.tasks and now - self._logged_at >= LOG_SECONDS:
            self._logged_at = now
            self.tell("; ".join(map(_plain, reversed(self._bars.tasks))))

    def say(self, text: str, topic: str = "") -> None:
        """Print `text`, unless it or another on its `topic` was printed before."""
        self._once(text, topic, as_note(text).kind not in (NoteKind.INFO, NoteKind.SLOW_PATH))

    def warn(self, note: str) -> None:
        """As `say`, for a note that a summary keeps. Only one on speed counts as progress."""
        self._once(as_note(note), "", as_note(note).kind != NoteKind.SLOW_PATH)

    def _once(self, text: str, topic: str, is_warning: bool) -> None:
        topic = topic or as_note(text).topic or text
        if text and topic not in self._said:
            self._said.add(topic)
            if not self.is_replaying:
                console = self._warnings if is_warning and self._quiet else self._console
                console.print(text, soft_wrap=True)

    def tell(self, text: str) -> None:
        """Print `text` now. Any thread may."""
        self._console.print(text, soft_wrap=True)


def _plain(task: Task) -> str:
    left = "" if task.time_remaining is None else f", {timedelta(seconds=task.time_remaining)} left"
    return f"{task.description}: {task.fields['figures']}{left}"
