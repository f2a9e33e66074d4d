"""What a run with two classes stores besides: its clinical scores, and `risks.json`."""

from pathlib import Path

import numpy as np
from pydantic import BaseModel, computed_field

from unskew.core.files import check_format, read_json, write_json
from unskew.outcomes.risks import EDGES, RATES, RiskCounts, wilson

FORMAT = 1
RISKS = "risks.json"


class ClinicalScores(BaseModel):
    """None unless there are two classes. A row is called positive from `threshold` upwards."""

    average_precision: float | None = None
    brier: float | None = None
    calibration_intercept: float | None = None
    calibration_slope: float | None = None
    threshold: float | None = None
    sensitivity: float | None = None
    specificity: float | None = None
    ppv: float | None = None
    npv: float | None = None
    true_positives: int | None = None
    false_positives: int | None = None
    false_negatives: int | None = None
    true_negatives: int | None = None

    @computed_field  # type: ignore[prop-decorator]
    @property
    def intervals(self) -> dict[str, tuple[float, float]]:
        """Wilson's 95% interval for each of the four rates that is defined."""
        counts = {name: [getattr(self, n) or 0 for n in pair] for name, pair in RATES.items()}
        return {name: wilson(a, a + b) for name, (a, b) in counts.items() if a + b}


def write_risks(folder: Path, counts: RiskCounts) -> None:
    used = np.flatnonzero(counts.bins.any(0))
    values = {
        "format": FORMAT,
        "used_bins": used.tolist(),
        "bins": counts.bins[:, used].tolist(),
        "calls": counts.calls.tolist(),
        "decisions": counts.decisions.tolist(),
        "squared_error": counts.squared_error,
    }
    write_json(folder / RISKS, values)


def read_risks(folder: Path) -> RiskCounts | None:
    """The counts of a run's test rows, if it kept any."""
    if not (folder / RISKS).exists():
        return None
    values = read_json(folder / RISKS, "file of risk counts")
    check_format(values.get("format"), FORMAT, folder / RISKS)
    bins = np.zeros((2, len(EDGES)), np.int64)
    bins[:, values["used_bins"]] = values["bins"]
    calls, decisions = np.array(values["calls"]), np.array(values["decisions"])
    return RiskCounts(bins, calls, decisions, values["squared_error"])
