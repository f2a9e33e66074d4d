"""What a site can expect from a model that was trained without it."""

from collections.abc import Callable, Sequence
from functools import partial

from unskew.core.errors import listed
from unskew.core.groups import grouped
from unskew.outcomes.base import MISSING, Outcome
from unskew.report.clinical import CALIBRATION, RATE_TITLES, RISK_TITLES, score_text, subject_of
from unskew.report.findings import Findings
from unskew.report.site_tables import BY_SITE
from unskew.report.tables import TextTable
from unskew.runs.files.summary import LeftOut

CLINICAL = ("auc", "sensitivity", "specificity", "calibration_intercept", "calibration_slope")

Column = tuple[str, Callable[[float | None], str]]  # a title, and how its values are written


def _score_columns(outcome: Outcome, clinical: bool) -> dict[str, Column]:
    """The scores that say most about rows from elsewhere, the main one first."""
    if clinical:
        return {k: ((RATE_TITLES | RISK_TITLES)[k], partial(score_text, k)) for k in CLINICAL}
    shown = [m for name, m in outcome.metrics.items() if name in BY_SITE]
    return {metric.name: (metric.title, metric.text) for metric in shown}


def left_out_sentences(found: Findings) -> list[str]:
    if not (methods := _methods(found)):
        return []
    method, results = next(iter(methods.items()))
    name, (title, text) = next(iter(_columns(found).items()))
    if not (scored := sorted((v, r.site) for r in results if (v := r.test[name]) is not None)):
        return []
    span = " to ".join(dict.fromkeys(f"{text(v)} ({site})" for v, site in (scored[0], scored[-1])))
    return [f"At a site that it was not trained on, {method} has {title} {span}."]


def left_out_table(found: Findings, every_site: bool) -> TextTable | None:
    """Each method's range over the sites, after the sites themselves if they are wanted."""
    if not (methods := _methods(found)):
        return None
    columns, rows = _columns(found), []
    for method, results in methods.items():
        for result in results if every_site else ():
            cells = (text(result.test[name]) for name, (_, text) in columns.items())
            rows.append([method, result.site, f"{result.test.rows:,}", *cells])
        spans = (_span(results, name, text) for name, (_, text) in columns.items())
        rows.append([method, "range", "", *spans])
    headers = ["method", "left out", "rows", *(title for title, _ in columns.values())]
    return TextTable("Each site left out in turn", headers, rows, _notes(found), words=2)


def _methods(found: Findings) -> dict[str, list[LeftOut]]:
    """The method that the report is about comes first."""
    results = sorted(found.summary.leave_site_out, key=lambda r: r.method != subject_of(found))
    return grouped(results, lambda result: result.method)


def _columns(found: Findings) -> dict[str, Column]:
    return _score_columns(found.example.outcome, len(found.example.classes) == 2)


def _span(results: Sequence[LeftOut], name: str, text: Callable[[float | None], str]) -> str:
    values = [value for result in results if (value := result.test[name]) is not None]
    return f"{text(min(values))} to {text(max(values))}" if values else MISSING


def _notes(found: Findings) -> list[str]:
    results = found.summary.leave_site_out
    notes = [
        f"Everything is fitted and chosen on the other sites, under seed {found.seeds[0]}, and then "
        "all of the site's rows are scored."
    ]
    if len(found.example.classes) == 2:
        notes.append(CALIBRATION)
    if personal := [e.method for e in found.ranking if e.method not in _methods(found)]:
        notes.append(f"These have no model for a new site: {listed(personal)}.")
    if failed := [f"{r.method} without {r.site}" for r in results if not r.test.rows]:
        notes.append(f"Training diverged for {listed(failed)}.")
    return notes
