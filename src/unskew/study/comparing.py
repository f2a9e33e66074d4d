"""Many runs on the same splits, starts and client sequences."""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

from unskew.core.errors import InputError, Interrupted, listed
from unskew.core.files import write_json
from unskew.core.grouping import grouped
from unskew.core.stopping import StopRequest
from unskew.federation.server import Federation
from unskew.skew.diagnosis.diagnosing import skews_of
from unskew.skew.diagnosis.findings import Skews
from unskew.study import folders
from unskew.study.concluding import judge, rank, started_runs
from unskew.study.config import RunConfig
from unskew.study.config_file import write_config
from unskew.study.diagnosing import surveying
from unskew.study.gains import Gain
from unskew.study.inputs import Inputs
from unskew.study.progress import Progress
from unskew.study.running import Publish, earlier_run, execute
from unskew.study.staging import Stage
from unskew.study.summary import ComparisonSummary, PlannedRun, RunSummary
from unskew.study.verdicts import Pairing, gains_in

RECOMMENDED = "recommended.toml"


class Backend:
    """Where a comparison's runs train and their predictions lie: here, one run after another."""

    def __init__(self, inputs: Inputs) -> None:
        self.stage = Stage(inputs)

    def check(self, run: PlannedRun, folder: Path) -> RunSummary | None:
        """Refuse a run that could not start, and return what the comparison holds of it."""
        return earlier_run(self.stage.prepare(RunConfig.of(run.config)), folder / run.folder)

    def train(
        self,
        runs: Sequence[PlannedRun],
        folder: Path,
        progress: Progress,
        stop: StopRequest,
        publish: Publish,
    ) -> Iterator[tuple[PlannedRun, RunSummary]]:
        """Yield each run as it ends, in any order, or raise `Interrupted`."""
        for run in runs:
            if stop.made:
                raise Interrupted
            staged = self.stage.prepare(RunConfig.of(run.config))
            yield run, execute(staged, folder / run.folder, progress, stop, publish)

    def gains(self, folder: Path, pairing: Pairing, sites: int) -> Sequence[Gain | None]:
        """Each site's answer, in site order."""
        return gains_in(folder, pairing, sites)

    def skews(self, run: PlannedRun) -> Skews | None:
        """How the sites of this run differ. Elsewhere than here, that is `diagnose`'s to ask."""
        if run.config["engine"] not in ("auto", "serial") or run.config["clients"] < 2:
            return None
        with surveying(self.stage.prepare(RunConfig.of(run.config))) as engine:
            return skews_of(Federation(engine))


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
        write_json(folder / "summary.json", summary.model_dump())
        write_config(folder / "config.toml", summary.config)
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
            write_json(folder / "summary.json", summary.model_dump())
            publish(folder)


def _is_done(run: PlannedRun, backend: Backend, folder: Path) -> bool:
    earlier = backend.check(run, folder)
    run.status = earlier.status if earlier else "waiting"
    return run.status in ("finished", "diverged") and (folder / run.folder / "report.html").exists()


def _check_nothing_is_dropped(summary: ComparisonSummary, folder: Path) -> None:
    kept = {run.folder for run in summary.runs}
    if dropped := [run.folder for run in runs_begun(folder) if run.folder not in kept]:
        raise InputError(
            f"{folder} holds runs that this comparison leaves out: {listed(dropped, 3)}. Keep "
            "their methods, partitions, seeds, folds and swept values, or choose another --out."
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
