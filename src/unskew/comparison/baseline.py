"""The runs behind a verdict's "alone"."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from unskew.comparison.conclusions import counted, in_order, seeds_of
from unskew.comparison.ranking import fill_scores, paired_difference
from unskew.core.groups import grouped
from unskew.outcomes.catalogue import metric_named
from unskew.runs.files.summary import ComparisonSummary, MethodRank, PlannedRun, RunSummary

BEST = "best"


def baseline_of(config: Mapping[str, Any]) -> str:
    return config.get("baseline", BEST)


def runs_alone(summary: ComparisonSummary, partition: str) -> list[PlannedRun]:
    wanted = "alone", baseline_of(summary.config), partition
    every = [*summary.runs, *summary.baselines]
    return counted([run for run in every if (run.role, run.method, run.partition) == wanted])


def best_runs(summary: ComparisonSummary, started: Mapping[str, RunSummary]) -> list[PlannedRun]:
    """One after each reported run of `local`, with its length and rate, and in its folder."""
    if not _adds_best(summary):
        return []
    return [
        _best_after(run, started[run.folder])
        for run in summary.runs
        if run.role == "alone" and run.chosen and run.status == "finished"
    ]


def count_best_runs(summary: ComparisonSummary) -> int:
    """Count the runs that `best_runs` will plan, if all the runs of `local` finish."""
    splits = {(r.partition, r.method, r.split) for r in summary.runs if r.role == "alone"}
    return len(splits) if _adds_best(summary) else 0


def _adds_best(summary: ComparisonSummary) -> bool:
    federates = any(run.role == "federated" for run in summary.runs)
    listed = any(run.method == BEST for run in summary.runs)
    return baseline_of(summary.config) == BEST and federates and not listed


def _best_after(run: PlannedRun, ended: RunSummary) -> PlannedRun:
    config = run.config | {key: ended.config[key] for key in ("epochs", "steps", "lr")}
    config |= {"method": BEST, "rounds": ended.rounds_done, "converge": False, "eval_every": 0}
    config |= {"budget_bytes": None, "budget_gradients": None, "track": [], "callback": None}
    changes = {"folder": f"{run.folder}/{BEST}", "method": BEST, "config": config}
    return run.model_copy(update=changes | {"status": "waiting", "accuracy": None})


def with_best_for_local(
    summary: ComparisonSummary, started: Mapping[str, RunSummary]
) -> ComparisonSummary:
    """Return a copy for a report, in which the runs of `best` stand in for those that they follow.

    The report then has one model for training alone, the one behind its verdicts and advice.
    """
    baselines = {run.folder: run for run in summary.baselines if run.folder in started}
    has_variants = len({run.method for run in summary.runs if run.role == "alone"}) > 1
    if not baselines or has_variants or any(r.status != "finished" for r in summary.baselines):
        return summary
    runs = [
        baselines.get(f"{run.folder}/{BEST}") or run.model_copy(update={"method": BEST})
        if run.role == "alone"
        else run
        for run in summary.runs
    ]
    ranking = [_as_best(e, runs, started) if e.role == "alone" else e for e in summary.ranking]
    partitions = grouped(ranking, lambda entry: entry.partition).values()
    ranking = [entry for entries in partitions for entry in in_order(entries)]
    return summary.model_copy(update={"runs": runs, "ranking": ranking})


def _as_best(
    local: MethodRank, runs: Sequence[PlannedRun], started: Mapping[str, RunSummary]
) -> MethodRank:
    methods = grouped((r for r in runs if r.partition == local.partition), lambda r: r.method)
    entry = local.model_copy(update={"method": BEST, "validation": None})
    fill_scores(entry, seeds := seeds_of(methods[BEST], started), None)
    if local.difference:
        reference, lead = local.difference.to, metric_named(local.lead)
        others = seeds_of(methods[reference], started)
        entry.difference = paired_difference(seeds, others, reference, lead)
    return entry


def models_behind(runs: Sequence[RunSummary]) -> dict[str, str]:
    """By site: the kinds of model that these runs chose, the most frequent first."""
    kinds: dict[str, Counter[str]] = {site.name: Counter() for site in runs[0].sites}
    for run in runs:
        for row in run.tables.get("chosen", []):
            kinds[row["site"]][row["model"]] += 1
    return {site: most_frequent_first(own) or runs[0].method for site, own in kinds.items()}


def most_frequent_first(kinds: Counter[str]) -> str:
    return "/".join(kind for kind, _ in kinds.most_common())
