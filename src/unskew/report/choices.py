"""Sentences on what runs chose for themselves."""

from collections.abc import Iterable, Sequence

from unskew.core.amounts import amount
from unskew.core.errors import listed
from unskew.core.groups import grouped
from unskew.report.findings import Findings
from unskew.runs.files.summary import Search


def lengths_chosen(found: Findings) -> list[str]:
    """Empty if every run was given its length."""
    runs = [found.started[run.folder] for run in found.runs if run.folder in found.started]
    searches = [(run.method, run.search) for run in runs if run.search and run.search.trials]
    if not searches:
        return []
    each = (
        f"{method} {_length([search for _, search in pairs])}"
        for method, pairs in grouped(searches, lambda pair: pair[0]).items()
    )
    trials = [trial for _, search in searches for trial in search.trials]
    sent = sum(trial.cost.bytes_up + trial.cost.bytes_down for trial in trials)
    return [
        f"Chosen on validation rows: {listed(each, 8)}. The trials for that took "
        f"{sum(len(trial.losses) for trial in trials):,} more rounds and {amount(sent, 'B')}."
    ]


def _length(searches: Sequence[Search]) -> str:
    rounds, rate = _span(s.rounds for s in searches), _span(s.lr for s in searches)
    return f"{rounds} round{'s' * (rounds != '1')} at rate {rate}"


def _span(values: Iterable[float]) -> str:
    ordered = sorted(set(values))
    return f"{ordered[0]:g}" + f" to {ordered[-1]:g}" * (len(ordered) > 1)
