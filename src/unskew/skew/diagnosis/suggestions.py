"""Which methods to compare for which skew: those that did best on the guide's validation rows."""

import csv
from collections.abc import Iterator
from functools import cache
from importlib.resources import files
from typing import Literal

from pydantic import BaseModel

from unskew.skew.diagnosis.findings import STRONG, Skews, Suggestion

SETTING_FOR = {
    "labels differ in meaning": "swapped:2",
    "strong label skew": "classes:2",
    "label skew": "dirichlet:0.5",
    "feature skew": "noise:0.5",
    "quantity skew": "quantity:0.5",
    "no skew": "iid",
}
CLEAR_LEAD = 0.01  # in validation accuracy
MANY_TRIPS = 3  # times FedAvg's
YARDSTICK = "The yardstick: a remedy has to beat plain averaging to be worth its cost."


class Measured(BaseModel):
    """A row of guide.csv, which benchmarks/guide writes. Test accuracy is only ever quoted."""

    setting: str
    method: str
    model: Literal["shared", "personal", "yardstick"]
    diverged: int
    validation: float
    accuracy: float
    round_trips: int


def suggestions(skews: Skews) -> list[Suggestion]:
    """All the leaders for the weightiest finding, and the first for each other one."""
    whys: dict[str, str] = {}
    for place, finding in enumerate(findings_of(skews)):
        rows = [row for row in guide() if row.setting == SETTING_FOR[finding]]
        fedavg = next(row for row in rows if row.method == "fedavg")
        if finding == "labels differ in meaning":  # no shared model can be right for both camps
            rows = [row for row in rows if row.model == "personal"]
        for row in leaders(rows, fedavg, frugal=place > 0 or finding == "no skew"):
            whys.setdefault(row.method, f"{finding.capitalize()}: {_evidence(row, fedavg)}.")
    whys.setdefault("fedavg", YARDSTICK)
    return [Suggestion(method=method, why=why) for method, why in whys.items()]


def findings_of(skews: Skews) -> list[str]:
    """The keys of `SETTING_FOR` that apply, the weightiest first."""
    labels = skews.label_skew
    applies = {
        "labels differ in meaning": bool(skews.relabelled),
        "strong label skew": labels.skewed and labels.score >= STRONG,
        "label skew": labels.skewed and labels.score < STRONG,
        "feature skew": skews.feature_skew.skewed,
        "quantity skew": skews.quantity_skew.skewed,
    }
    return [finding for finding, found in applies.items() if found] or ["no skew"]


def leaders(rows: list[Measured], fedavg: Measured, frugal: bool) -> list[Measured]:
    """The best of each kind of model among the cheap methods, and any dear one that is better."""

    def of_kind(kind: str) -> Iterator[Measured]:
        lead, sound = fedavg, [row for row in rows if row.model == kind and not row.diverged]
        cheap = [row for row in sound if not _is_dear(row, fedavg)]
        for rivals in [cheap] if frugal else [cheap, sound]:
            best = max(rivals, key=lambda row: row.validation, default=lead)
            if best.validation > lead.validation + CLEAR_LEAD:
                yield (lead := best)

    found = sorted([*of_kind("shared"), *of_kind("personal")], key=lambda row: -row.validation)
    return found[:1] if frugal else found


@cache
def guide() -> list[Measured]:
    lines = files(__package__).joinpath("guide.csv").read_text().splitlines()
    return [Measured.model_validate(row) for row in csv.DictReader(lines) if row["validation"]]


def _is_dear(row: Measured, fedavg: Measured) -> bool:
    return row.round_trips > MANY_TRIPS * fedavg.round_trips


def _evidence(row: Measured, fedavg: Measured) -> str:
    text = f"{row.accuracy:.0%} to FedAvg's {fedavg.accuracy:.0%} in the guide's {row.setting} runs"
    text += ", with a model for each site" * (row.model == "personal")
    trips = f", for {row.round_trips / fedavg.round_trips:.0f} times the round trips"
    return text + trips * _is_dear(row, fedavg)
