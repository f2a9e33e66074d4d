"""A comparison in its folder, from checking its runs to its final files."""

from pathlib import Path

from unskew.comparison.backend import Backend
from unskew.comparison.baseline import best_runs, count_best_runs
from unskew.comparison.calibration import calibrations_of
from unskew.comparison.conclusions import rank, started_runs
from unskew.comparison.final_config import write_recommended
from unskew.comparison.final_runs import finished_folders, plan_final_runs
from unskew.comparison.judgement import judge
from unskew.comparison.left_out import left_out_runs, validate_left_out
from unskew.comparison.privacy_price import prices_of
from unskew.comparison.shared_budget import share_budget
from unskew.comparison.superseded import set_aside, superseded_runs
from unskew.core.errors import InputError, listed
from unskew.core.groups import grouped
from unskew.core.stop import StopRequest
from unskew.learners.glm.sums import TooFewPeople
from unskew.options.files import write_config
from unskew.options.run import RunConfig
from unskew.runs.files import folders
from unskew.runs.files.names import CONFIG, REPORT
from unskew.runs.files.summary import ComparisonSummary, PlannedRun, RunSummary, write_summary
from unskew.runs.privacy.private_study import is_private_study
from unskew.runs.progress import Progress
from unskew.runs.run import Publish


def runs_begun(folder: Path) -> list[PlannedRun]:
    """The runs of an earlier comparison in `folder` that have any work to lose."""
    earlier = folders.earlier_work(folder, "comparison")
    runs = earlier.runs if earlier else []
    return [run for run in runs if folders.has_progress(folder / run.folder)]


def execute_comparison(
    summary: ComparisonSummary,
    backend: Backend,
    folder: Path,
    progress: Progress,
    stop: StopRequest,
    publish: Publish,
    publish_run: Publish,
) -> ComparisonSummary:
    """Check every run before training any, train those that have not ended, and conclude."""
    begun, superseded = runs_begun(folder), []
    if is_private_study(RunConfig.of(summary.runs[0].config)):
        share_budget(summary, begun, backend.sites)
    else:  # in a private study, training a run again would spend its share twice
        superseded = superseded_runs(begun, summary.runs)
    _check_nothing_is_dropped(summary, folder, superseded)
    without = left_out_runs(summary, backend)
    runs = [*summary.runs, *without]
    first = RunConfig.of(summary.runs[0].config)
    progress.say(backend.sites.prepare(first).info.description, "data")  # runs may be elsewhere
    with set_aside(superseded, folder, progress):
        left = [run for run in runs if not _is_done(run, backend, folder)]
    if len(left) < len(runs):
        progress.say(f"{len(runs) - len(left)} of {len(runs)} runs are done already")

    def train(runs: list[PlannedRun], later: int = 0) -> None:
        done = set()
        progress.expect(len(runs) + later)
        try:
            for run, ended in backend.train(runs, folder, progress, stop, publish_run):
                done.add(run.folder)
                progress.say(_result_line(run, ended))
        except TooFewPeople as refusal:
            _leave_out(summary, refusal)
            wanted = {run.folder for run in summary.runs} - done
            train([run for run in runs if run.folder in wanted], later)

    with folders.claimed(folder), progress.shown():
        summary.status = "interrupted"
        write_summary(folder, summary)
        write_config(folder / CONFIG, summary.config)
        try:
            try:
                train(left, later=count_best_runs(summary))
            finally:
                rank(summary, started := started_runs(folder, summary))
            summary.baselines = best_runs(summary, started)
            if left := [run for run in summary.baselines if not _is_done(run, backend, folder)]:
                train(left)
            judge(summary, started, backend, folder)
            summary.calibration = calibrations_of(summary, started, folder)
            summary.privacy_price = prices_of(summary)
            configs = write_recommended(summary, started, folder)
            backend.announce_finals(folder, configs)
            finals = plan_final_runs(summary, configs, backend, folder)
            if left := [run for run in finals.values() if not _is_done(run, backend, folder)]:
                train(left)
            summary.final_runs = finished_folders(finals, folder)
            validate_left_out(summary, without, backend, folder)
            summary.status = "finished"
            _measure_skews(summary, backend)
        finally:
            write_summary(folder, summary)
            publish(folder)
    return summary


def _leave_out(summary: ComparisonSummary, refusal: TooFewPeople) -> None:
    """Take the refused method out of the plan, or raise `refusal` if it is the only federated one.

    Only its first exchanges show that a site is too small: the coordinator knows rows, not people.
    """
    others = [run for run in summary.runs if run.config["method"] != refusal.method]
    if len(others) == len(summary.runs) or all(run.role != "federated" for run in others):
        raise refusal
    summary.runs = others
    summary.notes.append(f"{refusal.method} is left out. {refusal}")


def _is_done(run: PlannedRun, backend: Backend, folder: Path) -> bool:
    earlier = backend.check(run, folder)
    run.status = earlier.status if earlier else "waiting"
    return run.has_ended and (folder / run.folder / REPORT).exists()


def _check_nothing_is_dropped(summary: ComparisonSummary, folder: Path, redone: list[str]) -> None:
    kept = {*redone, *(run.folder for run in summary.runs)}
    earlier = runs_begun(folder)
    if dropped := [run.folder for run in earlier if run.folder not in kept]:
        methods = dict.fromkeys(_as_listed(run) for run in (*earlier, *summary.runs))
        raise InputError(
            f"{folder} holds runs that this comparison leaves out: {listed(dropped, 3)}. Keep "
            "their methods, partitions, seeds, folds and swept values, or choose another --out. "
            f"All the methods together are: {','.join(methods)}"
        )


def _as_listed(run: PlannedRun) -> str:
    return "=".join(filter(None, [run.config.get("name"), run.config["method"]]))


def _measure_skews(summary: ComparisonSummary, backend: Backend) -> None:
    for partition, runs in grouped(summary.runs, lambda run: run.partition).items():
        measured = filter(None, map(backend.skews, runs))
        if partition not in summary.skews and (skews := next(measured, None)):
            summary.skews[partition] = skews


def _result_line(run: PlannedRun, summary: RunSummary) -> str:
    if summary.divergence is not None:
        return f"{run.title}: diverged {summary.divergence}"
    if run.config.get("without_site") or summary.score is None:  # the first is scored at the end
        return f"{run.title}: trained in {summary.seconds:.1f} s"
    return f"{run.title}: {summary.score_text} in {summary.seconds:.1f} s"
