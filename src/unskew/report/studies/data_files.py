"""The results at full precision, as the tables from which the CSV files and data frames are made."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from unskew.analyses.describe.results import Description, Survival
from unskew.analyses.estimate import inference
from unskew.analyses.estimate.results import Estimates, Fitted
from unskew.report.spreadsheet import csv_of_lines

TABLE1 = ("column", "level", "group", "n", "missing", "mean", "sd", "median", "q1", "q3")
TABLE1_EXTRAS = ("share", "ones", "difference", "step", "kind")
POINT = ("time", "at_risk", "survival", "low", "high")
BY_SITE = ("site", "term", "n", "estimate", "se", "low", "high", "weight")
MISSING_BY_SITE = ("site", "column", "missing", "share")


@dataclass(frozen=True)
class DataTable:
    """Values under column names. None stands for one that is withheld or undefined."""

    columns: list[str]
    rows: list[list[Any]]

    def csv(self) -> str:
        return csv_of_lines([self.columns, *plain(self.rows)])


def plain(value: Any) -> Any:
    """Turn nested values into those of strict JSON: Python's own, with None for any not finite."""
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple | np.ndarray):
        return list(map(plain, value))
    value = value.item() if isinstance(value, np.generic) else value
    return None if isinstance(value, float) and not math.isfinite(value) else value


def description_data(description: Description) -> dict[str, DataTable]:
    """Return the tables by the stems of their files."""
    tables = {"table1": _of_records(description.rows, TABLE1 + TABLE1_EXTRAS)}
    if description.missing_by_site:
        tables["missing_by_site"] = _of_records(description.missing_by_site, MISSING_BY_SITE)
    if survival := description.survival:
        tables["survival"] = _points(survival, "at_times")
        tables["survival_curves"] = _points(survival, "steps")
    return tables


def estimates_data(estimates: Estimates) -> dict[str, DataTable]:
    """Return the tables by the stems of their files."""
    names, covariance = estimates.design.names, estimates.fitted.covariance
    rows = [[name, *row] for name, row in zip(names, covariance, strict=True)]
    tables = {
        "coefficients": _coefficients(estimates),
        "covariance": DataTable(["term", *names], rows),
    }
    if estimates.by_site:
        tables["by_site"] = _of_records(estimates.by_site.estimates, BY_SITE)
    return tables


def _coefficients(estimates: Estimates) -> DataTable:
    fitted = estimates.fitted
    columns = {"term": estimates.design.names, "estimate": fitted.beta, **_errors(fitted)}
    columns |= {"statistic": inference.t_values(fitted), "df": fitted.freedom}
    if fitted.missing_information is not None:
        columns["missing_information"] = fitted.missing_information
    if widened := inference.quasi_poisson(estimates):
        columns |= {f"quasi_{name}": values for name, values in _errors(widened).items()}
    return DataTable(list(columns), [list(row) for row in zip(*columns.values(), strict=True)])


def _errors(fitted: Fitted) -> dict[str, np.ndarray]:
    low, high = inference.intervals(fitted).T
    se, p = inference.standard_errors(fitted), inference.p_values(fitted)
    return {"se": se, "low": low, "high": high, "p": p}


def _of_records(records: Any, fields: tuple[str, ...]) -> DataTable:
    return DataTable(list(fields), [[getattr(r, name) for name in fields] for r in records])


def _points(survival: Survival, which: str) -> DataTable:
    rows = [
        [
            curve.group,
            int(p.time) if p.time % 1 == 0 else p.time,
            p.at_risk,
            p.survival,
            p.low,
            p.high,
        ]
        for curve in survival.curves
        for p in getattr(curve, which)
    ]
    return DataTable(["group", *POINT], rows)
