"""Progress on standard error: one bar at a terminal, and an occasional line in a log."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from datetime import timedelta

from rich.console import Console
from rich.progress import BarColumn, TextColumn
from rich.progress import Progress as Bars
from rich.table import Column

from unskew.core.notes import NoteKind, as_note

DRAW_SECONDS, LOG_SECONDS = 0.1, 10.0
SECONDS_TO_ESTIMATE = 3.0  # of work, before which the time left is not shown


class Progress:
    """Follows a run or a set of runs, and prints notes.

    Every run counts as equally long. A run's share rises from 0 to 1 once, through all the trials of
    its search.

    Args:
        quiet: Leave only the warnings.
        silent: Print nothing. This is for a worker, whose parent prints the warnings.
        on_share: Is told the current run's share, ten times a second at most.
    """

    def __init__(
        self,
        quiet: bool = False,
        silent: bool = False,
        on_share: Callable[[float], object] = lambda share: None,
    ) -> None:
        quiet = quiet or silent
        self._warnings = Console(stderr=True, quiet=silent, markup=False, highlight=False)
        self._quiet, self._on_share = quiet, on_share
        self._console = Console(stderr=True, quiet=quiet, markup=False, highlight=False)
        self._live = not quiet and (self._console.is_terminal or self._console.is_jupyter)
        self._bars = Bars(
            BarColumn(bar_width=20),
            TextColumn(
                "{task.description}", markup=False, table_column=Column(no_wrap=True, ratio=1)
            ),
            console=self._console,
            transient=True,
            expand=True,
            refresh_per_second=4,
            redirect_stdout=False,
        )
        self._bar = self._bars.add_task("", total=1)
        self._said: set[str] = set()
        self.is_replaying = False  # over what an earlier command did, and said
        self._drawn_at = self._logged_at = time.monotonic()
        self._begin()
        self.begin_run("")

    @contextmanager
    def shown(self) -> Iterator[None]:
        """Show the bar, for one run unless more are expected."""
        self._begin()
        with self._bars if self._live else nullcontext():
            yield

    def _begin(self) -> None:
        self._runs, self._runs_ended, self._done = 1, 0, 0.0
        self._began, self._done_before = time.monotonic(), 0.0
        self.shares_elsewhere: Callable[[], Sequence[float]] = list  # of other processes' runs
        self._bars.update(self._bar, completed=0, description="")

    def expect(self, runs: int) -> None:
        """Say how many runs are still to come."""
        self._runs = max(self._runs_ended + runs, 1)

    def begin_run(self, title: str) -> None:
        self._title, self._share = title, 0.0
        self._stage = self._step = self._score = ""
        self.enter_rest()

    def enter_part(self, start: float, length: float, most: float) -> None:
        """Count the work that follows as this stretch of the run, up to a share of `most`."""
        self._part = start, length, most

    def enter_rest(self) -> None:
        """Count the work that follows as all that is left of the run."""
        self.enter_part(self._share, 1 - self._share, 1)

    def begin_stage(self, name: str, done: float) -> None:
        """Begin or resume a trial, or the run itself. What is `done` already takes no time now."""
        self._stage, self._step, self._score = name, "", ""
        before = self._share
        self._advance(done)
        self._done_before += (self._share - before) / self._runs

    def update(self, step: str, done: float, score: str = "") -> None:
        """`done` is the share of the current stage, from 0 to 1."""
        self._step, self._score = step, score or self._score
        self._advance(done)
        if time.monotonic() - self._drawn_at >= DRAW_SECONDS:
            self._on_share(self._share)
            self.draw()

    def _advance(self, done: float) -> None:
        start, length, most = self._part
        self._share = max(self._share, min(start + length * done, most))

    def end_run(self) -> None:
        self._runs_ended += 1
        self.begin_run("")

    def ended_elsewhere(self, notes: Sequence[str]) -> None:
        """Count a run that another process trained, and print its warnings."""
        self._runs_ended += 1
        self.draw()
        for note in notes:
            self.warn(note)

    def draw(self) -> None:
        now = self._drawn_at = time.monotonic()
        runs_done = self._runs_ended + self._share + sum(self.shares_elsewhere())
        self._done = min(max(self._done, runs_done / self._runs), 1)
        line = self._line(now)
        self._bars.update(self._bar, completed=self._done, description=line)
        if not self._live and now - self._logged_at >= LOG_SECONDS:
            self._logged_at = now
            self.tell(line)

    def _line(self, now: float) -> str:
        """Describe the whole, and then the run that this process is training."""
        whole = [f"{self._done:.0%}"]
        elapsed, done_now = now - self._began, self._done - self._done_before
        if elapsed >= SECONDS_TO_ESTIMATE and done_now > 0:
            left = timedelta(seconds=round(elapsed * (1 - self._done) / done_now))
            whole.append(f"{left} left")
        if self._runs > 1:
            whole.append(f"{self._runs_ended} of {self._runs} runs done")
        details = ", ".join(filter(None, [self._stage, self._step, self._score]))
        current = ": ".join(filter(None, [self._title, details]))
        return "; ".join(filter(None, [", ".join(whole), current]))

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
