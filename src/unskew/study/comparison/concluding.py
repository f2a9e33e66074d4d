"""From a comparison's runs to its ranking, its recommendations and its verdicts."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from unskew.core.grouping import grouped
from unskew.study.comparison.choosing import Chooser
from unskew.study.comparison.gains import Gain, Metric
from unskew.study.comparison.ranking import Seeds, fill_scores, paired_difference
from unskew.study.comparison.verdicts import Pairing, pairing_of, verdicts_of
from unskew.study.summary import ComparisonSummary, PlannedRun, RunSummary, Standing, read_summary

REFERENCE = "fedavg"

AskSites = Callable[[Pairing, int], Sequence[Gain | None]]


def started_runs(folder: Path, summary: ComparisonSummary) -> dict[str, RunSummary]:
    found = {run.folder: read_summary(folder / run.folder) for run in summary.runs}
    return {name: run for name, run in found.items() if isinstance(run, RunSummary)}


def rank(summary: ComparisonSummary, started: Mapping[str, RunSummary]) -> None:
    """Fill in all that follows from the runs' own summaries."""
    for run in summary.runs:
        run.status = started[run.folder].status if run.folder in started else "waiting"
        run.accuracy = started[run.folder].test.accuracy if run.folder in started else None
    summary.ranking, summary.recommendations = [], []
    ended = all(run.has_ended for run in summary.runs)
    for runs in grouped(summary.runs, lambda run: run.partition).values():
        finished = {run.folder: started[run.folder] for run in runs if run.status == "finished"}
        chooser = Chooser(finished, _wanted(summary))
        for own in grouped(runs, lambda run: run.method).values():
            chooser.mark_chosen(own, summary.separate_test)
        summary.ranking += _standings(runs, finished, chooser)
        if ended and (best := chooser.recommend(runs)):
            summary.recommendations.append(best)


def judge(summary: ComparisonSummary, started: Mapping[str, RunSummary], ask: AskSites) -> None:
    """Fill in the verdicts of a ranked comparison."""
    summary.verdicts, summary.ceilings = [], []
    for runs in grouped(summary.runs, lambda run: run.partition).values():
        methods = [counted(own) for own in grouped(runs, lambda run: run.method).values()]
        alone = next((own for own in methods if own and own[0].role == "alone"), [])
        for own in methods:
            pairing = pairing_of(alone, own, _wanted(summary), summary.separate_test)
            if own is not alone and pairing:
                names = [site.name for site in started[own[0].folder].sites]
                gains = dict(zip(names, ask(pairing, len(names)), strict=True))
                into = summary.verdicts if own[0].role == "federated" else summary.ceilings
                into += verdicts_of(own[0], gains)


def counted(runs: Sequence[PlannedRun]) -> list[PlannedRun]:
    """Those of one method's runs that are reported: the chosen, under seeds that finished whole."""
    seeds = grouped((run for run in runs if run.chosen), lambda run: run.seed).values()
    return [run for folds in seeds if all(r.status == "finished" for r in folds) for run in folds]


def reference_of(runs: Sequence[PlannedRun]) -> str:
    """The method that others are set against: FedAvg, or else the first federated one."""
    return min(runs, key=lambda run: (run.method != REFERENCE, run.role != "federated")).method


def _wanted(summary: ComparisonSummary) -> Metric | None:
    metric = summary.config.get("metric", "auto")
    return None if metric == "auto" else metric


def _standings(
    runs: Sequence[PlannedRun], finished: Mapping[str, RunSummary], chooser: Chooser
) -> list[Standing]:
    methods = grouped(runs, lambda run: run.method)
    seeds: dict[str, Seeds] = {
        method: {
            seed: [finished[run.folder] for run in folds]
            for seed, folds in grouped(counted(own), lambda run: run.seed).items()
        }
        for method, own in methods.items()
    }
    alone = next((seeds[run.method] for run in runs if run.role == "alone"), None)
    reference = reference_of(runs)
    standings = []
    for method, own in methods.items():
        standing = Standing(
            partition=own[0].partition,
            method=method,
            role=own[0].role,
            metric=chooser.metric,
            validation=chooser.score(chooser.best_setting(own)),
            trials=chooser.trials(own) if own[0].setting else [],
        )
        fill_scores(standing, seeds[method], None if own[0].role == "alone" else alone)
        if method != reference:
            standing.difference = paired_difference(seeds[method], seeds[reference], reference)
        standings.append(standing)
    # A mean over fewer seeds would flatter a method that diverges on the hard ones.
    return sorted(standings, key=lambda s: (-len(s.seeds), -(s.accuracy or 0)))
