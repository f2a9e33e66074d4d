"""Many runs on the same splits, starts and client sequences."""

from collections.abc import Sequence
from pathlib import Path

from unskew.core.errors import InputError, Interrupted, listed
from unskew.core.files import write_json
from unskew.core.stopping import StopRequest
from unskew.study import folders
from unskew.study.compare_config import CompareConfig
from unskew.study.config import RunConfig
from unskew.study.config_file import write_config
from unskew.study.inputs import Inputs, label_of
from unskew.study.progress import Progress
from unskew.study.resolving import departures
from unskew.study.running import Publish, earlier_run, execute, title_of
from unskew.study.staging import Stage
from unskew.study.summary import ComparisonSummary, PlannedRun, RunSummary


def plan(config: CompareConfig, runs: Sequence[RunConfig]) -> ComparisonSummary:
    names = [f"{label_of(run.method)}_{run.partition}_seed{run.seed}" for run in runs]
    planned = [
        PlannedRun(
            folder=name,
            method=label_of(run.method),
            partition=run.partition or "",
            seed=run.seed,
            config=run.model_dump(),
        )
        for name, run in zip(folders.file_names(names), runs, strict=True)
    ]
    return ComparisonSummary(runs=planned, config=config.given(), notes=departures(config, runs))


def execute_all(
    summary: ComparisonSummary,
    inputs: Inputs,
    folder: Path,
    progress: Progress,
    stop: StopRequest,
    publish: Publish,
) -> None:
    """Check every run before training any, then train those that have not ended."""
    stage = Stage(inputs)
    _check_nothing_is_dropped(summary, folder)
    for run in summary.runs:
        _note(run, earlier_run(stage.prepare(RunConfig.of(run.config)), folder / run.folder))
    left = [run for run in summary.runs if run.status in ("waiting", "interrupted")]
    if len(left) < len(summary.runs):
        progress.say(
            f"{len(summary.runs) - len(left)} of {len(summary.runs)} runs are done already"
        )
    with folders.claimed(folder):
        summary.status = "interrupted"
        write_json(folder / "summary.json", summary.model_dump())
        write_config(folder / "config.toml", summary.config)
        try:
            with progress.shown(len(left)):
                for run in summary.runs:
                    if stop.made:
                        raise Interrupted
                    if run in left or not (folder / run.folder / "report.html").exists():
                        run.status = "interrupted"
                        staged = stage.prepare(RunConfig.of(run.config))
                        ended = execute(staged, folder / run.folder, progress, stop, publish)
                        _note(run, ended)
                        progress.say(_outcome(ended))
            summary.status = "finished"
        finally:
            write_json(folder / "summary.json", summary.model_dump())
            publish(folder)


def _check_nothing_is_dropped(summary: ComparisonSummary, folder: Path) -> None:
    earlier = folders.earlier_work(folder, "comparison")
    kept = {run.folder for run in summary.runs}
    dropped = [run.folder for run in earlier.runs if run.folder not in kept] if earlier else []
    if dropped := [name for name in dropped if folders.has_progress(folder / name)]:
        raise InputError(
            f"{folder} holds runs that this comparison leaves out: {listed(dropped, 3)}. Keep "
            "their methods, partitions and seeds, or choose another --out."
        )


def _note(run: PlannedRun, summary: RunSummary | None) -> None:
    run.status = summary.status if summary else "waiting"
    run.accuracy = summary.test.accuracy if summary else None


def _outcome(summary: RunSummary) -> str:
    if summary.divergence is not None:
        return f"{title_of(summary)}: diverged {summary.divergence}"
    return f"{title_of(summary)}: {summary.test.accuracy:.1%} in {summary.seconds:.1f} s"
