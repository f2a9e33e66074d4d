"""`run`, `compare` and `resume`."""

import shlex
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from unskew.api.arguments import PathLike, gather
from unskew.api.results import Comparison, RunResult
from unskew.core.errors import InputError, Interrupted
from unskew.core.stopping import StopRequest
from unskew.report.pages import publish, publish_briefly
from unskew.study.compare_config import CompareConfig
from unskew.study.comparing import Backend, execute_all, runs_begun
from unskew.study.config import RunConfig
from unskew.study.config_file import read_config
from unskew.study.folders import differences
from unskew.study.inputs import Inputs
from unskew.study.planning import plan
from unskew.study.progress import Progress
from unskew.study.resolving import departures, resolve_run
from unskew.study.running import execute
from unskew.study.staging import Stage
from unskew.study.summary import ComparisonSummary, RunSummary, read_summary


def run(config: PathLike | None = None, *, quiet: bool = False, **options: Any) -> RunResult:
    """Train one method. `options` are those of `unskew run`, and override the `config` file.

    `data` may also be arrays, a data frame or a torch data set, `model` a function of
    (input_shape, num_classes), and `method` a `Method` class or instance. Calling again with the
    same `out` continues the run. A diverged run returns normally, with that status.
    """
    given = gather(config, options, "run")
    return _run(RunConfig.of(given.values), given.objects, given.out, quiet)


def compare(config: PathLike | None = None, *, quiet: bool = False, **options: Any) -> Comparison:
    """Train several `methods` on the same splits, starts and client sequences.

    It takes the options of `unskew compare`, and objects as `run` does. Calling again with the
    same `out` skips the runs that have ended, so methods, partitions and seeds can be added. A list
    of values for a training option or a parameter is swept, and the best chosen on validation rows.
    """
    given = gather(config, options, "compare", {"method": "methods", "seed": "seeds"})
    settings = CompareConfig.of(given.values)
    inputs = Inputs(settings, given.objects)
    return _compare(plan(settings, inputs, runs_begun(given.out)), inputs, given.out, quiet)


def resume(folder: PathLike, *, quiet: bool = False) -> RunResult | Comparison:
    """Continue the run or comparison in `folder`."""
    earlier = read_result(folder)
    out, summary = earlier.folder, earlier.summary
    config_file = out / "config.toml"
    values = read_config(config_file) if config_file.exists() else summary.config
    if isinstance(summary, RunSummary):
        return _run(RunConfig.of(values), {}, out, quiet)
    settings = CompareConfig.of(values)
    if changed := differences(summary.config, settings.given()):
        raise InputError(
            f"{config_file} was edited: {'; '.join(changed)}. Undo that, or pass the file to "
            "`unskew compare` to add runs."
        )
    return _compare(summary, Inputs(settings, {}), out, quiet)


def read_result(folder: PathLike) -> RunResult | Comparison:
    """The run or comparison in `folder`, as it stands."""
    out = Path(folder).resolve()
    summary = read_summary(out)
    if summary is None:
        raise InputError(f"{out} holds no run or comparison. Give the folder that was its --out.")
    return RunResult(out, summary) if isinstance(summary, RunSummary) else Comparison(out, summary)


def _run(config: RunConfig, objects: Mapping[str, Any], out: Path, quiet: bool) -> RunResult:
    inputs = Inputs(config, objects)
    staged = Stage(inputs).prepare(resolve_run(config, inputs))
    progress = Progress(quiet)
    for note in departures(config, [staged.config]):
        progress.say(note)
    with _stoppable(out) as stop, progress.shown():
        return RunResult(out, execute(staged, out, progress, stop, publish))


def _compare(summary: ComparisonSummary, inputs: Inputs, out: Path, quiet: bool) -> Comparison:
    with _stoppable(out) as stop:
        execute_all(summary, Backend(inputs), out, Progress(quiet), stop, publish, publish_briefly)
    return Comparison(out, summary)


@contextmanager
def _stoppable(out: Path) -> Iterator[StopRequest]:
    stop = StopRequest()
    try:
        with stop.listening():
            yield stop
    except KeyboardInterrupt:
        if not (out / "summary.json").exists():
            raise
        raise Interrupted(f"Continue with: unskew resume {shlex.quote(str(out))}") from None
