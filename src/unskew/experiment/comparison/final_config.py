"""The configs that train the recommended method, and any other advised, on all the rows."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import median_low
from typing import Any

from unskew.experiment.comparison.baseline import runs_alone
from unskew.experiment.comparison.conclusions import counted
from unskew.experiment.folders import file_names
from unskew.experiment.options.files import write_config
from unskew.experiment.options.privacy import PrivacyOptions
from unskew.experiment.summary import ALONE, Advice, ComparisonSummary, PlannedRun, RunSummary

RECOMMENDED = "recommended.toml"
HELD_OUT = ("folds", "fold", "validation_fraction")


def write_recommended(
    summary: ComparisonSummary, started: Mapping[str, RunSummary], folder: Path
) -> None:
    for stale in (folder / RECOMMENDED, *folder.glob("advised-*.toml")):
        stale.unlink(missing_ok=True)
    if len(summary.recommendations) != 1:
        return
    run = next(run for run in summary.runs if run.folder == summary.recommendations[0].folder)
    uses = {entry.use: entry for entry in summary.advice}
    runs = {config_name(summary, use): runs_behind(summary, e)[0] for use, e in uses.items()}
    for name, own in (runs | {RECOMMENDED: run}).items():
        write_config(folder / name, _on_all_rows(own, summary, started))


def runs_behind(summary: ComparisonSummary, advice: Advice) -> list[PlannedRun]:
    if advice.use == ALONE:
        return runs_alone(summary, advice.partition)
    return counted(
        [
            run
            for run in summary.runs
            if (run.method, run.partition) == (advice.use, advice.partition)
        ]
    )


def config_name(summary: ComparisonSummary, use: str) -> str:
    """Of the file that trains what is advised once more, on all the rows."""
    if use in (recommended.method for recommended in summary.recommendations):
        return RECOMMENDED
    return f"advised-{file_names([use])[0]}.toml"


def _on_all_rows(
    run: PlannedRun, summary: ComparisonSummary, started: Mapping[str, RunSummary]
) -> dict[str, Any]:
    # A new run gets today's privacy defaults, whichever release began the comparison.
    dropped = {*HELD_OUT, *summary.inherited.keys() & PrivacyOptions.model_fields}
    config = {k: v for k, v in run.config.items() if k not in dropped} | {"test_fraction": 0}
    if run.role == "alone":  # each site picks its own round on them
        return config | {"validation_fraction": run.config["validation_fraction"]}
    alike = [
        started[other.folder]
        for other in summary.runs
        if (other.partition, other.method, other.setting)
        == (run.partition, run.method, run.setting)
    ]
    return config | _usual_choices(alike, run.config["param"])


def _usual_choices(runs: Sequence[RunSummary], params: Mapping[str, Any]) -> dict[str, Any]:
    """The medians of what validation rows chose in each split, as none will be left to choose on."""
    names = {name for run in runs for name in run.chosen_params}
    chosen = {
        name: median_low(run.chosen_params[name] for run in runs if name in run.chosen_params)
        for name in sorted(names)
    }
    options: dict[str, Any] = {"param": {**params, **chosen}}
    if thresholds := [run.threshold for run in runs if run.threshold is not None]:
        options["threshold"] = median_low(thresholds)
    if searches := [run.search for run in runs if run.search is not None]:
        lr = median_low(search.lr for search in searches)
        # The rounds suit one rate only.
        rounds, steps = median_low((s.rounds, s.steps or 0) for s in searches if s.lr == lr)
        options |= {"rounds": rounds, "steps": steps or None, "lr": lr, "converge": False}
    return options
