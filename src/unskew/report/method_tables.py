"""Tables with a row for each method."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from unskew.core.amounts import amount
from unskew.core.errors import listed
from unskew.core.grouping import grouped
from unskew.report.findings import METRIC_NAMES, Findings
from unskew.report.tables import MISSING, Table, interval, percent, points
from unskew.study.inputs import label_of
from unskew.study.summary import Standing, setting_text

MOST_FAILURES = 8

Columns = Mapping[str, Callable[[Standing], str]]


def ranking_table(found: Findings) -> Table:
    metric, flattered = found.ranking[0].metric, _keeping_best(found)
    to = next((entry.difference.to for entry in found.ranking if entry.difference), "")
    columns: Columns = {
        "accuracy": _accuracy,
        f"vs {to}": lambda s: points(s.difference.mean if s.difference else None),
        "95% interval": lambda s: (
            interval(s.difference.low, s.difference.high) if s.difference else MISSING
        ),
        METRIC_NAMES[metric]: lambda s: (
            _accuracy(s) if metric == "accuracy" else percent(getattr(s, metric))
        ),
        # A method that picks its round on those rows is flattered there.
        "validation": lambda s: MISSING if s.method in flattered else percent(s.validation),
        "sent": lambda s: amount(s.cost.bytes_up + s.cost.bytes_down, "B") if s.cost else MISSING,
        "trips": lambda s: f"{s.cost.round_trips:,}" if s.cost else MISSING,
        "gradients": lambda s: amount(s.cost.gradient_samples) if s.cost else MISSING,
    }
    seeds = found.seeds
    over = f"seed {seeds[0]}" if len(seeds) == 1 else f"mean ± sd over {_seeds([found])}"
    folds = f", {found.folds}-fold cross-validation" if found.folds > 1 else ""
    title = f"{found.partition}, {len(found.example.sites):,} sites{folds}, {over}"
    table = _table(title, found.ranking, columns, _ranking_notes(found))
    leader = _leader(found.ranking)
    if leader is None:
        return table
    return replace(table, best=frozenset({(found.ranking.index(leader), 1)}))


def fairness_table(found: Findings) -> Table:
    def count(answer: str) -> Callable[[Standing], str]:
        return lambda s: f"{answers[s.method][answer]:,}" if s.method in answers else MISSING

    answers: dict[str, Counter[str]] = {
        m: Counter(v.verdict for v in verdicts) for m, verdicts in found.verdicts.items()
    }
    columns: Columns = {
        "mean site": lambda s: percent(s.mean_site_accuracy),
        "worst site": lambda s: percent(s.worst_site_accuracy),
        "spread": lambda s: MISSING if s.site_spread is None else f"{100 * s.site_spread:.1f}",
        "beat alone": lambda s: MISSING if s.beat_alone is None else f"{s.beat_alone:.0%}",
        **{answer: count(answer) for answer in ("helps", "unclear", "hurts")},
    }
    notes = ["Spread is the standard deviation over sites, in points."]
    if answers:
        notes[0] += " Beat alone is the share of sites above training alone, by any margin."
    if any(site.n_test == 0 for site in found.example.sites) and found.folds == 1:
        notes.append("These figures leave out the sites without test rows.")
    return _table(f"Accuracy across the sites{found.qualifier}", found.ranking, columns, notes)


def sweep_table(found: Findings) -> Table | None:
    splits = len(found.seeds) * found.folds
    rows = [
        [
            entry.method,
            setting_text(trial.setting),
            percent(trial.validation),
            _times(trial.chosen, splits),
            _times(trial.failed, splits),
        ]
        for entry in found.ranking
        for trial in entry.trials
    ]
    if not rows:
        return None
    how = "Each method is reported with the setting that validation rows chose"
    by_split = splits > 1 and not found.summary.separate_test
    note = f"{how}, split by split." if by_split else f"{how}."
    headers = ["method", "setting", f"validation {METRIC_NAMES[found.ranking[0].metric]}"]
    return Table(f"The sweep{found.qualifier}", [*headers, "chosen", "diverged"], rows, [note], 2)


def overview_table(partitions: Sequence[Findings]) -> Table:
    """Test accuracy by method and partition."""
    methods = list(grouped(partitions[0].summary.runs, lambda run: run.method))
    entries = [{entry.method: entry for entry in found.ranking} for found in partitions]
    rows = [[_name(entries[0][m]), *(_accuracy(column[m]) for column in entries)] for m in methods]
    leaders = [_leader(found.ranking) for found in partitions]
    best = frozenset((methods.index(s.method), j) for j, s in enumerate(leaders, 1) if s)
    seeds = len(partitions[0].seeds)
    notes = ["* Each site's own model on that site's test rows."]
    if not any(entry.personal for entry in entries[0].values()):
        notes.clear()
    if any(len(entry.seeds) < seeds for column in entries for entry in column.values()):
        notes.append("Runs that diverged or have not finished are left out.")
    notes.append(_setting(partitions[0]))
    title = "Test accuracy by partition" + f", mean ± sd over {_seeds(partitions)}" * (seeds > 1)
    return Table(
        title, ["method", *(found.partition for found in partitions)], rows, notes, 1, best
    )


def _seeds(partitions: Sequence[Findings]) -> str:
    count = len(partitions[0].seeds)
    whole = all(len(entry.seeds) == count for found in partitions for entry in found.ranking)
    return f"{'' if whole else 'up to '}{count} seeds"


def _setting(found: Findings) -> str:
    run, rounds = found.example, {run.config["rounds"] for run in found.runs}
    data = listed((Path(label_of(name)).name for name in run.config["data"]), 4)
    length = f", {run.config['rounds']} rounds" if len(rounds) == 1 and None not in rounds else ""
    return f"Data {data}, model {label_of(run.config['model'])}, {len(run.sites):,} sites{length}."


def _table(title: str, ranking: Sequence[Standing], columns: Columns, notes: list[str]) -> Table:
    """Of the columns after the first, it keeps those that have a figure."""
    cells = {header: list(map(cell, ranking)) for header, cell in columns.items()}
    kept = {h: c for place, (h, c) in enumerate(cells.items()) if not place or set(c) != {MISSING}}
    rows = zip(map(_name, ranking), *kept.values(), strict=True)
    return Table(title, ["method", *kept], list(map(list, rows)), notes)


def _name(entry: Standing) -> str:
    return entry.method + "*" * entry.personal


def _accuracy(entry: Standing) -> str:
    spread = "" if entry.deviation is None else f" ± {100 * entry.deviation:.1f}"
    return percent(entry.accuracy) + spread


def _leader(ranking: Sequence[Standing]) -> Standing | None:
    rivals = [entry for entry in ranking if entry.role == "federated" and entry.seeds]
    return rivals[0] if len(rivals) > 1 else None


def _times(count: int, splits: int) -> str:
    return "" if not count else "yes" if count == splits else f"{count} of {splits}"


def _keeping_best(found: Findings) -> list[str]:
    """The yardsticks that pick their round on the validation rows."""
    runs = [
        run for run in found.runs if run.role != "federated" and run.config["validation_fraction"]
    ]
    return list(dict.fromkeys(run.method for run in runs if run.config["param"].get("keep_best")))


def _ranking_notes(found: Findings) -> list[str]:
    notes = []
    if shown := next(filter(None, found.reported.values()), None):
        tests = [found.started[run.folder].test for run in shown if run.seed == shown[0].seed]
        rows = f"{sum(test.rows for test in tests):,} test rows ({tests[0].origin})"
        if all(entry.personal for entry in found.ranking):
            notes.append(f"* Each site's own model on its share of {rows}.")
        else:
            notes.append(f"The last round's global model on {rows}.")
            if any(entry.personal for entry in found.ranking):
                notes.append("* Each site's own model on that site's share of the same rows.")
    if keeping := _keeping_best(found):
        notes.append(f"For {' and '.join(keeping)}, the round with the lowest validation loss.")
    if any(run.role == "alone" and run.config["param"].get("min_steps") for run in found.runs):
        notes.append("local takes extra steps at small sites, so that it is no weak baseline.")
    if found.ranking[0].metric != "accuracy" and any(e.validation for e in found.ranking):
        notes.append(f"The validation score is {METRIC_NAMES[found.ranking[0].metric]}.")
    failed = [run for run in found.runs if run.chosen and run.status != "finished"]
    for run in failed[:MOST_FAILURES]:
        divergence = found.started[run.folder].divergence if run.status == "diverged" else None
        fate = f"diverged {divergence}" if divergence else "has not finished"
        fold = "" if run.fold is None else f" in fold {run.fold}"
        notes.append(f"Left out: {run.method}, seed {run.seed}{fold}, {fate}.")
    if len(failed) > MOST_FAILURES:
        notes.append(f"So are {len(failed) - MOST_FAILURES:,} more runs.")
    return notes
