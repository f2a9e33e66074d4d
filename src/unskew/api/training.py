"""`run`, `compare` and `resume`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from unskew.api.arguments import PathLike, gather
from unskew.api.conducting import conduct_comparison, conduct_run, stoppable
from unskew.api.results import Comparison, RunResult
from unskew.core import extras
from unskew.core.errors import InputError
from unskew.study.comparison.executing import runs_begun
from unskew.study.comparison.planning import plan
from unskew.study.comparison.spreading import backend_for
from unskew.study.folders import differences
from unskew.study.inputs import Inputs
from unskew.study.names import CONFIG
from unskew.study.options.compare import CompareConfig
from unskew.study.options.files import read_config
from unskew.study.options.run import RunConfig
from unskew.study.progress import Progress
from unskew.study.resolving import resolve_run
from unskew.study.staging import Stage
from unskew.study.summary import ComparisonSummary, RunSummary, read_summary


def run(config: PathLike | None = None, *, quiet: bool = False, **options: Any) -> RunResult:
    """Train one method. `options` are those of `unskew run`, and override the `config` file.

    `data` may also be arrays, a data frame or a torch data set, `model` a function of
    (input_shape, num_classes), and `method` a `Method` class or instance. Calling again with the
    same `out` continues the run. A diverged run returns normally, with that status.
    """
    given = gather(config, options, "run")
    if given.values.get("engine") == "sites":
        return _at_sites({"method": "fedavg"} | given.values, given.out, quiet)
    return _run(RunConfig.of(given.values), given.objects, given.out, quiet)


def compare(config: PathLike | None = None, *, quiet: bool = False, **options: Any) -> Comparison:
    """Train several `methods` on the same splits, starts and client sequences.

    It takes the options of `unskew compare`, and objects as `run` does. Calling again with the
    same `out` skips the runs that have ended, so methods, partitions and seeds can be added. A list
    of values for a training option or a parameter is swept, and the best chosen on validation rows.
    """
    given = gather(config, options, "compare", {"method": "methods", "seed": "seeds"})
    if given.values.get("engine") == "sites":
        return _at_sites(given.values, given.out, quiet)
    settings = CompareConfig.of(given.values)
    inputs = Inputs(settings, given.objects)
    return _compare(plan(settings, inputs, runs_begun(given.out)), inputs, given.out, quiet)


def resume(folder: PathLike, *, quiet: bool = False) -> RunResult | Comparison:
    """Continue the run or comparison in `folder`."""
    earlier = read_result(folder)
    out, summary = earlier.folder, earlier.summary
    config_file = out / CONFIG
    values = read_config(config_file) if config_file.exists() else summary.config
    if values.get("engine") == "sites":
        return _at_sites(values, out, quiet)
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


def _at_sites(values: Mapping[str, Any], out: Path, quiet: bool) -> Any:
    """Repeat or continue what `serve` or `rehearse` began."""
    extras.require("sites", "A study across real sites")
    from unskew.api.serving import rehearse, serve

    return (serve if values.get("certs") else rehearse)(out=out, quiet=quiet, **values)


def _run(config: RunConfig, objects: Mapping[str, Any], out: Path, quiet: bool) -> RunResult:
    inputs = Inputs(config, objects)
    staged = Stage(inputs).prepare(resolve_run(config, inputs))
    with stoppable(out) as stop:
        return conduct_run(config, staged, out, Progress(quiet), stop)


def _compare(summary: ComparisonSummary, inputs: Inputs, out: Path, quiet: bool) -> Comparison:
    backend = backend_for(summary, inputs)
    with stoppable(out) as stop:
        return conduct_comparison(summary, backend, out, Progress(quiet), stop)
