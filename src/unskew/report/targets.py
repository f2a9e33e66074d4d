"""`--target`: what a run had spent when its test score first reached a level."""

from pathlib import Path
from statistics import fmean
from typing import NamedTuple

from unskew.core.amounts import amount
from unskew.outcomes.base import MISSING
from unskew.report.findings import Findings
from unskew.runs.files.metrics import read_metrics
from unskew.runs.files.summary import RunSummary


class Spent(NamedTuple):
    rounds: int
    bytes: int


def spent_to(target: float, run: RunSummary, folder: Path) -> Spent | None:
    """None if no scored round reached it."""
    main = run.outcome.metrics[run.outcome.main]
    for line in read_metrics(folder)[: run.rounds_done]:
        if main.merit(line.get(f"test_{main.name}")) >= main.merit(target):
            return Spent(line["round"], line["bytes_up"] + line["bytes_down"])
    return None


def target_columns(found: Findings) -> dict[str, dict[str, str]]:
    """By header and method. A mean over only the runs that got there says how many did."""
    if (target := found.summary.config.get("target")) is None:
        return {}
    rounds, sent = {}, {}
    for method, runs in found.reported.items():
        every = (spent_to(target, found.started[r.folder], found.folder / r.folder) for r in runs)
        if reached := list(filter(None, every)):
            share = f" ({len(reached)} of {len(runs)})" * (len(reached) < len(runs))
            rounds[method] = f"{round(fmean(s.rounds for s in reached), 1):,g}{share}"
            sent[method] = amount(round(fmean(s.bytes for s in reached)), "B")
        else:
            rounds[method], sent[method] = "not reached" if runs else MISSING, MISSING
    outcome = found.example.outcome
    level = outcome.metrics[outcome.main].text(target)
    return {f"rounds to {level}": rounds, f"sent to {level}": sent}
