"""A comparison in its folder, from checking its runs to its final files."""

from functools import partial
from pathlib import Path

from unskew.core.errors import InputError, listed
from unskew.core.grouping import grouped
from unskew.core.stopping import StopRequest
from unskew.study import folders
from unskew.study.comparison.backend import Backend
from unskew.study.comparison.concluding import judge, rank, started_runs
from unskew.study.names import CONFIG, REPORT
from unskew.study.options.files import write_config
from unskew.study.progress import Progress
from unskew.study.running import Publish
from unskew.study.summary import ComparisonSummary, PlannedRun, RunSummary, write_summary

RECOMMENDED = "recommended.toml"


def runs_begun(folder: Path) -> list[PlannedRun]:
    """The runs of an earlier comparison in `folder` that have any work to lose."""
    earlier = folders.earlier_work(folder, "comparison")
    runs = earlier.runs if earlier else []
    return [run for run in runs if folders.has_progress(folder / run.folder)]


def execute_all(
    summary: ComparisonSummary,
    backend: Backend,
    folder: Path,
    progress: Progress,
    stop: StopRequest,
    publish: Publish,
    publish_run: Publish,
) -> None:
    """Check every run before training any, train those that have not ended, and conclude."""
    _check_nothing_is_dropped(summary, folder)
    left = [run for run in summary.runs if not _is_done(run, backend, folder)]
    if len(left) < len(summary.runs):
        progress.say(
            f"{len(summary.runs) - len(left)} of {len(summary.runs)} runs are done already"
        )
    with folders.claimed(folder):
        summary.status = "interrupted"
        write_summary(folder, summary)
        write_config(folder / CONFIG, summary.config)
        try:
            try:
                with progress.shown(len(left)):
                    for run, ended in backend.train(left, folder, progress, stop, publish_run):
                        progress.say(_outcome(run, ended))
            finally:
                rank(summary, started := started_runs(folder, summary))
            judge(summary, started, partial(backend.gains, folder))
            _write_recommended(summary, folder)
            summary.status = "finished"
            _measure_skews(summary, backend)
        finally:
            write_summary(folder, summary)
            publish(folder)


def _is_done(run: PlannedRun, backend: Backend, folder: Path) -> bool:
    earlier = backend.check(run, folder)
    run.status = earlier.status if earlier else "waiting"
    return run.has_ended and (folder / run.folder / REPORT).exists()


def _check_nothing_is_dropped(summary: ComparisonSummary, folder: Path) -> None:
    kept = {run.folder for run in summary.runs}
    earlier = runs_begun(folder)
    if dropped := [run.folder for run in earlier if run.folder not in kept]:
        methods = dict.fromkeys(run.config["method"] for run in (*earlier, *summary.runs))
        raise InputError(
            f"{folder} holds runs that this comparison leaves out: {listed(dropped, 3)}. Keep "
            "their methods, partitions, seeds, folds and swept values, or choose another --out. "
            f"All the methods together are: {','.join(methods)}"
        )


def _measure_skews(summary: ComparisonSummary, backend: Backend) -> None:
    for partition, runs in grouped(summary.runs, lambda run: run.partition).items():
        if partition not in summary.skews and (skews := backend.skews(runs[0])):
            summary.skews[partition] = skews


def _write_recommended(summary: ComparisonSummary, folder: Path) -> None:
    """The config that trains the recommended method once more, on as many rows as it can."""
    if len(summary.recommendations) != 1:
        (folder / RECOMMENDED).unlink(missing_ok=True)
        return
    run = next(run for run in summary.runs if run.folder == summary.recommendations[0].folder)
    held_out = ("folds", "fold", "validation_fraction")
    write_config(folder / RECOMMENDED, {k: v for k, v in run.config.items() if k not in held_out})


def _outcome(run: PlannedRun, summary: RunSummary) -> str:
    if summary.divergence is not None:
        return f"{run.title}: diverged {summary.divergence}"
    return f"{run.title}: {summary.test.accuracy:.1%} in {summary.seconds:.1f} s"
