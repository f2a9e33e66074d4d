"""`results.csv`: a row for each run."""

import csv
import io
from collections.abc import Sequence
from typing import Any

from unskew.study.summary import RunSummary

FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def result_row(run: RunSummary) -> dict[str, Any]:
    return {
        "method": run.method,
        "partition": run.partition,
        "seed": run.seed,
        "status": run.status,
        "accuracy": run.test.accuracy,
        "mean_site_accuracy": run.mean_site_accuracy,
        "worst_site_accuracy": run.worst_site_accuracy,
        "balanced_accuracy": run.test.balanced_accuracy,
        "auc": run.test.auc,
        "model": run.test.model,
        **run.cost.model_dump(),
        "rounds": run.rounds_done,
        "seconds": round(run.seconds, 3),
    }


def csv_text(rows: Sequence[dict[str, Any]]) -> str:
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerows([map(_as_text, row) for row in (rows[0], *(row.values() for row in rows))])
    return text.getvalue()


def _as_text(value: Any) -> Any:
    """Keep a spreadsheet from running a user's name as a formula."""
    return f"'{value}" if isinstance(value, str) and value.startswith(FORMULA_STARTS) else value
