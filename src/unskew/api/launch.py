"""Run a prepared run and return its result, wherever its sites are."""

import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from unskew.api.results import RunResult
from unskew.core.errors import Interrupted
from unskew.core.stop import StopRequest
from unskew.experiment.comparison.run import execute_comparison
from unskew.experiment.names import SUMMARY
from unskew.experiment.options.run import RunConfig
from unskew.experiment.prepare import PreparedRun
from unskew.experiment.progress import Progress
from unskew.experiment.resolve import departures
from unskew.experiment.run import execute_run
from unskew.report.pages import publish, publish_briefly


def launch_run(
    asked: RunConfig, prepared: PreparedRun, out: Path, progress: Progress, stop: StopRequest
) -> RunResult:
    for note in departures(asked, [prepared.config]):
        progress.say(note)
    with progress.shown():
        return RunResult(out, execute_run(prepared, out, progress, stop, publish))


# It writes the reports, which the layer that runs comparisons cannot import.
launch_comparison = partial(execute_comparison, publish=publish, publish_run=publish_briefly)


@contextmanager
def stoppable(out: Path) -> Iterator[StopRequest]:
    stop = StopRequest()
    try:
        with stop.listening():
            yield stop
        stop.check()  # too late to stop the work, but the caller's loop must not go on
    except KeyboardInterrupt:
        if not (out / SUMMARY).exists():
            raise
        raise Interrupted(f"Continue with: unskew resume {shlex.quote(str(out))}") from None
