"""Results as tables of text, for the terminal, a page or a notebook."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import fmean, stdev

from unskew.core.amounts import amount
from unskew.study.summary import RunSummary

MISSING = "–"


@dataclass(frozen=True)
class Table:
    """The first column names the rows. The others hold figures."""

    title: str
    headers: list[str]
    rows: list[list[str]]
    notes: list[str] = field(default_factory=list)

    def __str__(self) -> str:
        lines = [self.headers, *self.rows]
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        lines.insert(1, ["-" * width for width in widths])
        laid_out = [
            "  ".join([name.ljust(widths[0]), *map(str.rjust, figures, widths[1:])])
            for name, *figures in lines
        ]
        return "\n".join([self.title, *laid_out, *self.notes])


def percent(value: float | None) -> str:
    return MISSING if value is None else f"{value:.1%}"


def by_partition(runs: Sequence[RunSummary]) -> dict[str, list[RunSummary]]:
    groups = defaultdict(list)
    for run in runs:
        groups[run.partition].append(run)
    return groups


def results_table(runs: Sequence[RunSummary]) -> Table:
    """One partition's runs: a row for each method, best first, with means over its seeds."""
    finished: dict[str, list[RunSummary]] = {run.method: [] for run in runs}
    for run in runs:
        finished[run.method] += [run] if run.status == "finished" else []
    ranked = sorted(
        finished, key=lambda m: -fmean([r.test.accuracy or 0 for r in finished[m]] or [-1])
    )
    headers = ["method", "accuracy", "mean site", "worst site", "down", "up", "trips", "gradients"]
    seeds = sorted({run.seed for run in runs})
    over = f"seed {seeds[0]}" if len(seeds) == 1 else f"mean ± sd over {len(seeds)} seeds"
    return Table(
        f"{runs[0].partition}, {len(runs[0].sites):,} sites, {over}",
        headers,
        [_result_row(method, finished[method], len(headers)) for method in ranked],
        _table_notes(runs),
    )


def sites_table(run: RunSummary) -> Table:
    rows = [
        [
            site.name,
            f"{site.n_train:,}",
            f"{site.n_test:,}",
            percent(site.accuracy),
            percent(site.balanced_accuracy),
            MISSING if site.auc is None else f"{site.auc:.3f}",
        ]
        for site in run.sites
    ]
    model = "its own model" if run.test.model == "personal" else "the global model"
    headers = ["site", "training rows", "test rows", "accuracy", "balanced", "AUC"]
    return Table(f"Each site's test rows, scored with {model}", headers, rows)


def _result_row(method: str, runs: Sequence[RunSummary], width: int) -> list[str]:
    if not runs:
        return [method, *[MISSING] * (width - 1)]
    accuracies = [run.test.accuracy or 0 for run in runs]
    spread = f" ± {100 * stdev(accuracies):.1f}" if len(runs) > 1 else ""
    return [
        method + "*" * (runs[0].test.model == "personal"),
        percent(fmean(accuracies)) + spread,
        percent(fmean(run.mean_site_accuracy or 0 for run in runs)),
        percent(fmean(run.worst_site_accuracy or 0 for run in runs)),
        amount(fmean(run.cost.bytes_down for run in runs), "B"),
        amount(fmean(run.cost.bytes_up for run in runs), "B"),
        f"{fmean(run.cost.round_trips for run in runs):,.0f}",
        amount(fmean(run.cost.gradient_samples for run in runs)),
    ]


def _table_notes(runs: Sequence[RunSummary]) -> list[str]:
    notes = []
    finished = [run for run in runs if run.status == "finished"]
    if finished:
        test = finished[0].test
        notes.append(f"The last round's global model on {test.rows:,} test rows ({test.origin}).")
    if any(run.test.model == "personal" for run in finished):
        notes.append("* Each site's own model on that site's share of the same rows.")
    if any(site.accuracy is None for run in finished for site in run.sites):
        notes.append("Mean and worst site leave out the sites without test rows.")
    for run in runs:
        if run.status != "finished":
            fate = f"diverged {run.divergence}" if run.divergence else "has not finished"
            notes.append(f"Left out: {run.method}, seed {run.seed}, {fate}.")
    return notes
