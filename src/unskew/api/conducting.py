"""Seeing a run or a comparison through, wherever its sites are."""

import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from unskew.api.results import Comparison, RunResult
from unskew.core.errors import Interrupted
from unskew.core.stopping import StopRequest
from unskew.report.pages import publish, publish_briefly
from unskew.study.comparison.backend import Backend
from unskew.study.comparison.executing import execute_all
from unskew.study.names import SUMMARY
from unskew.study.options.run import RunConfig
from unskew.study.progress import Progress
from unskew.study.resolving import departures
from unskew.study.running import execute
from unskew.study.staging import Staged
from unskew.study.summary import ComparisonSummary


def conduct_run(
    asked: RunConfig, staged: Staged, out: Path, progress: Progress, stop: StopRequest
) -> RunResult:
    for note in departures(asked, [staged.config]):
        progress.say(note)
    with progress.shown():
        return RunResult(out, execute(staged, out, progress, stop, publish))


def conduct_comparison(
    summary: ComparisonSummary, backend: Backend, out: Path, progress: Progress, stop: StopRequest
) -> Comparison:
    first = RunConfig.of(summary.runs[0].config)
    progress.say(backend.stage.prepare(first).facts.description, "data")  # runs may be elsewhere
    execute_all(summary, backend, out, progress, stop, publish, publish_briefly)
    return Comparison(out, summary)


@contextmanager
def stoppable(out: Path) -> Iterator[StopRequest]:
    stop = StopRequest()
    try:
        with stop.listening():
            yield stop
    except KeyboardInterrupt:
        if not (out / SUMMARY).exists():
            raise
        raise Interrupted(f"Continue with: unskew resume {shlex.quote(str(out))}") from None
