"""`results.csv`, `verdicts.csv`, and predictions."""

import csv
import io
from collections.abc import Mapping, Sequence
from typing import Any

from unskew.data.names import is_number
from unskew.study.summary import ComparisonSummary, PlannedRun, RunSummary, setting_text

FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def result_rows(
    summary: ComparisonSummary, started: Mapping[str, RunSummary]
) -> list[dict[str, Any]]:
    return [_result_row(run, started[run.folder]) for run in summary.runs if run.folder in started]


def verdict_rows(summary: ComparisonSummary) -> list[dict[str, Any]]:
    return [verdict.model_dump() for verdict in summary.verdicts]


def _result_row(planned: PlannedRun, run: RunSummary) -> dict[str, Any]:
    return {
        "method": run.method,
        "partition": run.partition,
        "seed": run.seed,
        "status": run.status,
        "accuracy": run.test.accuracy,
        "mean_site_accuracy": run.mean_site_accuracy,
        "worst_site_accuracy": run.worst_site_accuracy,
        "site_spread": run.site_spread,
        "balanced_accuracy": run.test.balanced_accuracy,
        "auc": run.test.auc,
        "model": run.test.model,
        **run.cost.model_dump(),
        "rounds": run.rounds_done,
        "seconds": round(run.seconds, 3),
        "fold": planned.fold,
        "setting": setting_text(planned.setting),
        "chosen": planned.chosen,
        "validation_accuracy": run.validation.accuracy if run.validation else None,
        "folder": planned.folder,
    }


def csv_text(rows: Sequence[dict[str, Any]]) -> str:
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerows([map(_as_text, row) for row in (rows[0], *(row.values() for row in rows))])
    return text.getvalue()


def predictions_csv(frame: Any) -> str:
    for name in frame.columns[: list(frame.columns).index("prediction") + 1]:
        frame[name] = frame[name].map({value: _as_text(value) for value in frame[name].unique()})
    return frame.to_csv(index=False, float_format="%.8g", lineterminator="\n")


def _as_text(value: Any) -> Any:
    """Keep a spreadsheet from running a user's name as a formula."""
    runs = isinstance(value, str) and value.startswith(FORMULA_STARTS) and len(value) > 1
    return f"'{value}" if runs and not is_number(value) else value
