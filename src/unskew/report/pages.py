"""`report.html`, and the files that go with it."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

import jinja2

from unskew.core.files import write_atomic
from unskew.report.spreadsheet import csv_text, result_row
from unskew.report.tables import Table, by_partition, results_table, sites_table
from unskew.study.config_file import config_text
from unskew.study.inputs import label_of
from unskew.study.metrics import read_metrics
from unskew.study.summary import ComparisonSummary, RunSummary, read_summary


def publish(folder: Path) -> None:
    """Write the report of the run or comparison in `folder`, from its files alone."""
    summary = read_summary(folder)
    assert summary is not None
    if isinstance(summary, RunSummary):
        runs, title, sites = {folder: summary}, summary.method, sites_table(summary)
    else:
        runs, sites = started_runs(folder, summary), None
        title = f"{len({run.method for run in summary.runs})} methods compared"
        if not runs:
            return
        rows = [result_row(run) | {"folder": path.name} for path, run in runs.items()]
        write_atomic(folder / "results.csv", csv_text(rows))
    config = next(iter(runs.values())).config
    notes = [*summary.notes, *(note for run in runs.values() for note in run.notes)]
    page = _templates().get_template("report.html")
    html = page.render(
        title=f"{title} on {', '.join(Path(label_of(name)).name for name in config['data'])}",
        model=label_of(config["model"]),
        summary=summary,
        sections=_sections(runs),
        sites=sites,
        notes=list(dict.fromkeys(notes)),
        config=config_text(summary.config),
    )
    write_atomic(folder / "report.html", html)


def started_runs(folder: Path, summary: ComparisonSummary) -> dict[Path, RunSummary]:
    found = {folder / run.folder: read_summary(folder / run.folder) for run in summary.runs}
    return {path: run for path, run in found.items() if isinstance(run, RunSummary)}


def tables_html(tables: Sequence[Table]) -> str:
    return "".join(_templates().get_template("table.html").render(table=table) for table in tables)


def _sections(runs: dict[Path, RunSummary]) -> list[dict[str, Any]]:
    from unskew.report import plots  # Matplotlib is slow to import

    sections = []
    for partition, group in by_partition(list(runs.values())).items():
        curves = [
            (run, read_metrics(path)) for path, run in runs.items() if run.partition == partition
        ]
        sections.append(
            {
                "partition": partition,
                "table": results_table(group),
                "curves": plots.accuracy_curves(curves),
                "labels": plots.label_map(group[0]),
                "seed": group[0].seed,
                "several_seeds": len({run.seed for run in group}) > 1,
            }
        )
    return sections


@cache
def _templates() -> jinja2.Environment:
    return jinja2.Environment(
        loader=jinja2.PackageLoader("unskew.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
