"""The content of `summary.json`, for a run and for a comparison."""

import platform
from importlib.metadata import version
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, Field, ValidationError

from unskew.core.errors import InputError
from unskew.core.files import read_json
from unskew.core.version import VERSION
from unskew.study.config_file import check_format

FORMAT = 1
Status = Literal["finished", "diverged", "interrupted"]


def _versions() -> dict[str, str]:
    libraries = {name: version(name) for name in ("torch", "numpy")}
    return {"unskew": VERSION, "python": platform.python_version(), **libraries}


class ScoreSummary(BaseModel):
    """Scores over all sites' rows together. `model` and `origin` say what was scored, and on what."""

    accuracy: float | None = None
    balanced_accuracy: float | None = None
    auc: float | None = None
    loss: float | None = None
    rows: int = 0
    model: Literal["global", "personal"] = "global"
    origin: str = ""


class SiteSummary(BaseModel):
    name: str
    n_train: int
    n_test: int
    accuracy: float | None = None
    balanced_accuracy: float | None = None
    auc: float | None = None
    label_counts: list[int]
    validation: ScoreSummary | None = None
    model_file: str | None = None


class CostSummary(BaseModel):
    bytes_up: int = 0
    bytes_down: int = 0
    round_trips: int = 0
    gradient_samples: int = 0


class Divergence(BaseModel):
    round: int
    site: str | None
    reason: str

    def __str__(self) -> str:
        place = "at the server" if self.site is None else f"at client {self.site}"
        return f"in round {self.round} {place}: {self.reason}"


class RunSummary(BaseModel):
    format: int = FORMAT
    kind: Literal["run"] = "run"
    status: Status = "interrupted"
    method: str
    partition: str
    seed: int
    rounds_done: int = 0
    resumed_from: int = 0
    seconds: float = 0
    divergence: Divergence | None = None
    test: ScoreSummary = ScoreSummary()
    validation: ScoreSummary | None = None
    mean_site_accuracy: float | None = None
    worst_site_accuracy: float | None = None
    cost: CostSummary = CostSummary()
    notes: list[str] = []
    classes: list[str]
    sites: list[SiteSummary]
    collaboration: list[list[float]] | None = None
    inputs: dict[str, Any] = {}
    plans: dict[str, str] = {}
    config: dict[str, Any]
    fingerprints: dict[str, str]
    versions: dict[str, str] = Field(default_factory=_versions)


class PlannedRun(BaseModel):
    folder: str
    method: str
    partition: str
    seed: int
    status: Status | Literal["waiting"] = "waiting"
    accuracy: float | None = None
    config: dict[str, Any]


class ComparisonSummary(BaseModel):
    format: int = FORMAT
    kind: Literal["comparison"] = "comparison"
    status: Literal["finished", "interrupted"] = "interrupted"
    notes: list[str] = []
    runs: list[PlannedRun]
    config: dict[str, Any]
    versions: dict[str, str] = Field(default_factory=_versions)


def read_summary(folder: Path) -> RunSummary | ComparisonSummary | None:
    """The folder's summary, or None if it has none of ours."""
    path = folder / "summary.json"
    values = read_json(path, "summary") if path.is_file() else None
    if not isinstance(values, dict) or values.get("kind") not in ("run", "comparison"):
        return None
    check_format(values.get("format"), FORMAT, path)
    try:
        return (RunSummary if values["kind"] == "run" else ComparisonSummary).model_validate(values)
    except ValidationError as error:
        field = ".".join(map(str, error.errors()[0]["loc"]))
        raise InputError(
            f"{path} is damaged at '{field}'. Restore it, or use another --out."
        ) from None
