"""Writing the guide's results: the file that `diagnose` reads, and the manual's tables."""

import csv
import re
from collections.abc import Callable
from pathlib import Path

import settings

from unskew.core.amounts import amount
from unskew.methods.catalogue import METHODS

ROOT = Path(__file__).parents[2]
RESULTS, PAGE = ROOT / "src/unskew/skew/diagnosis/guide.csv", ROOT / "docs/guide.md"
COSTED = "dirichlet:0.5"
KINDS = {"shared": "One shared model", "personal": "A model a site", "yardstick": "Yardsticks"}


def publish(columns: dict) -> None:
    rows = [row for name, study in columns.items() for row in _rows(name, study)]
    with RESULTS.open("w", newline="") as file:
        writer = csv.DictWriter(file, rows[0], lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)
    cells = {(row["method"], row["setting"]): row for row in rows}
    tables = {
        "accuracy": _scores(cells, list(columns), "accuracy"),
        "worst site": _scores(cells, list(columns), "worst_site"),
        "cost": _costs(cells),
    }
    text = PAGE.read_text()
    for name, table in tables.items():
        marks = f"<!-- {name} -->\n", "<!-- end -->"
        text = re.sub("(?s)" + ".*?".join(marks), f"{table}\n".join(marks), text)
    PAGE.write_text(text)


def _rows(setting: str, study) -> list[dict]:
    rates = {run.method: run.config["lr"] for run in study.summary.runs}
    standings = {s.method: s for s in study.ranking}

    def row(method: str) -> dict:
        standing, kind, cost = standings[method], METHODS[method], standings[method].cost
        scores = {
            "validation": standing.validation,
            "accuracy": standing.accuracy,
            "deviation": standing.deviation,
            "worst_site": standing.worst_site_accuracy,
        }
        return {
            "setting": setting,
            "method": method,
            "model": "yardstick"
            if not kind.federated
            else "personal"
            if kind.personal
            else "shared",
            "lr": rates[method],
            "diverged": len(settings.SEEDS) - len(standing.seeds),
            **{name: score and round(score, 5) for name, score in scores.items()},
            "bytes": cost and cost.bytes_up + cost.bytes_down,
            "round_trips": cost and cost.round_trips,
            "gradient_samples": cost and cost.gradient_samples,
        }

    return list(map(row, METHODS))


def _scores(cells: dict, columns: list[str], score: str) -> str:
    def cell(method: str, setting: str) -> str:
        row = cells[method, setting]
        if row[score] is None:
            return "diverged"
        rivals = [
            r for r in cells.values() if (r["setting"], r["model"]) == (setting, row["model"])
        ]
        best = max(r[score] for r in rivals if not r["diverged"])
        leads = row["model"] != "yardstick" and row[score] == best
        text = ("**{:.1f}**" if leads else "{:.1f}").format(100 * row[score])
        if score == "accuracy" and row["deviation"] is not None:
            text += f" ±{100 * row['deviation']:.1f}"
        return text + f" ({row['diverged']} diverged)" * bool(row["diverged"])

    return _table(cells, columns, lambda method: [cell(method, setting) for setting in columns])


def _costs(cells: dict) -> str:
    def line(method: str) -> list[str]:
        row = cells[method, COSTED]
        sent, gradients = amount(row["bytes"], "B"), amount(row["gradient_samples"])
        return [sent, f"{row['round_trips']:,}", gradients]

    return _table(cells, ["Sent", "Round trips", "Gradients"], line)


def _table(cells: dict, headers: list[str], line: Callable[[str], list[str]]) -> str:
    lines = [["Method", *headers], ["---", *["--:"] * len(headers)]]
    for kind, title in KINDS.items():
        lines.append([f"*{title}*"])
        for method in (m for m in METHODS if cells[m, COSTED]["model"] == kind):
            lines.append([f"`{method}`" + "†" * (method in settings.REDUCED), *line(method)])
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)
