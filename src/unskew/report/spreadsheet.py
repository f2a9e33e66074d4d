"""`results.csv`, `verdicts.csv`, and predictions."""

import csv
import io
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

from unskew.data.names import is_number
from unskew.report.targets import spent_to
from unskew.runs.files.summary import (
    ComparisonSummary,
    PlannedRun,
    RunSummary,
    ScoreSummary,
    setting_text,
)
from unskew.runs.inputs import label_of

FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n", "＝", "＋", "－", "＠")
SETTINGS = ("epochs", "steps", "batch_size", "optimizer", "momentum", "lr")
BESIDE_MAIN = {"classes": ("balanced_accuracy", "auc"), "regression": ("mae", "r2"), "survival": ()}


def result_rows(
    summary: ComparisonSummary, started: Mapping[str, RunSummary], folder: Path
) -> list[dict[str, Any]]:
    target = summary.config.get("target")
    return [
        _result_row(run, started[run.folder])
        | ({} if target is None else _to_target(target, started[run.folder], folder / run.folder))
        for run in summary.runs
        if run.folder in started
    ]


def _to_target(target: float, run: RunSummary, folder: Path) -> dict[str, int | None]:
    rounds, sent = spent_to(target, run, folder) or (None, None)
    return {"rounds_to_target": rounds, "bytes_to_target": sent}


def verdict_rows(summary: ComparisonSummary) -> list[dict[str, Any]]:
    return [verdict.model_dump() for verdict in summary.verdicts]


def _result_row(planned: PlannedRun, run: RunSummary) -> dict[str, Any]:
    validation = run.validation or ScoreSummary()
    main = run.outcome.main
    sites = [score for site in run.sites if (score := site[main]) is not None]
    return {
        "method": run.method,
        "partition": run.partition,
        "seed": run.seed,
        "status": run.status,
        main: run.test[main],
        f"mean_site_{main}": fmean(sites) if sites else None,
        f"worst_site_{main}": min(sites, key=run.outcome.metrics[main].merit, default=None),
        "site_spread": run.site_spread,
        **{name: run.test[name] for name in BESIDE_MAIN[run.outcome.kind]},
        "model": run.test.model,
        **run.cost.model_dump(),
        "rounds": run.rounds_done,
        "seconds": round(run.seconds, 3),
        "fold": planned.fold,
        "setting": setting_text(planned.setting),
        "chosen": planned.chosen,
        f"validation_{main}": validation[main],
        **(
            {f"last_rounds_{main}": run.ranked("test")[main]}
            if run.config.get("last_rounds")
            else {}
        ),
        **{
            f"test_{name}": run.test.own_metrics.get(name)
            for name in map(label_of, run.config.get("own_metric", []))
        },
        "folder": planned.folder,
        **{key: run.config[key] for key in SETTINGS},
        "param": setting_text(run.config["param"] | run.chosen_params),
        # `model` says already whether the global or the personal ones were scored.
        **{"model_name" if key == "model" else key: v for key, v in planned.condition.items()},
    }


def csv_text(rows: Sequence[dict[str, Any]]) -> str:
    return csv_of_lines([rows[0], *(row.values() for row in rows)])


def csv_of_lines(lines: Iterable[Iterable[Any]]) -> str:
    """The first line is the header. None is a blank cell."""
    text = io.StringIO()
    csv.writer(text).writerows(map(_as_text, line) for line in lines)
    return text.getvalue()


def predictions_csv(frame: Any) -> str:
    header = list(map(_as_text, frame.columns))
    digits = 12 if header[-1] == "prediction" else 8  # a label may have any offset
    frame = frame.set_axis(range(len(header)), axis=1)  # a kept column may have any name
    for place, cells in frame.select_dtypes(exclude="number").items():
        frame[place] = cells.map({value: _as_text(value) for value in cells.unique()})
    return frame.to_csv(
        header=header, index=False, float_format=f"%.{digits}g", lineterminator="\n"
    )


def _as_text(value: Any) -> Any:
    """Keep a spreadsheet from running a user's name as a formula."""
    runs = isinstance(value, str) and value.startswith(FORMULA_STARTS) and len(value) > 1
    return f"'{value}" if runs and not is_number(value) else value
