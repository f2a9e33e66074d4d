"""The content of `summary.json`, for a run and for a comparison."""

import platform
from collections.abc import Mapping
from functools import cache
from importlib.metadata import version
from pathlib import Path
from statistics import pstdev
from typing import Any, Literal

from pydantic import BaseModel, Field, ValidationError, computed_field

from unskew.core.errors import InputError
from unskew.core.files import read_json, write_json
from unskew.core.version import VERSION
from unskew.skew.diagnosis.findings import Skews
from unskew.study.comparison.gains import Answer, Metric
from unskew.study.names import SUMMARY
from unskew.study.options.files import check_format

FORMAT = 1
Status = Literal["finished", "diverged", "interrupted"]
Role = Literal["alone", "federated", "ceiling"]


@cache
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
    schema_cost: CostSummary = CostSummary()  # of agreeing a table's schema, before training
    notes: list[str] = []
    description: str = ""  # how the data was understood
    classes: list[str]
    sites: list[SiteSummary]
    collaboration: list[list[float]] | None = None
    inputs: dict[str, Any] = {}
    plans: dict[str, str] = {}
    config: dict[str, Any]
    fingerprints: dict[str, str]
    versions: dict[str, str] = Field(default_factory=lambda: dict(_versions()))

    @property
    def open_sites(self) -> list[SiteSummary]:
        """Those that told their label counts, which a real site may keep to itself."""
        return [site for site in self.sites if any(site.label_counts)]

    @computed_field  # type: ignore[prop-decorator]
    @property
    def site_spread(self) -> float | None:
        """The standard deviation of the sites' accuracies."""
        scored = [site.accuracy for site in self.sites if site.accuracy is not None]
        return pstdev(scored) if scored else None


class PlannedRun(BaseModel):
    """`setting` holds its swept values, and `chosen` says whether validation picked them."""

    folder: str
    method: str
    role: Role = "federated"
    partition: str
    seed: int
    fold: int | None = None
    setting: dict[str, Any] = {}
    chosen: bool = True
    status: Status | Literal["waiting"] = "waiting"
    accuracy: float | None = None
    config: dict[str, Any]

    @property
    def has_ended(self) -> bool:
        return self.status in ("finished", "diverged")

    @property
    def split(self) -> tuple[int, int | None]:
        return self.seed, self.fold

    @property
    def title(self) -> str:
        fold = "" if self.fold is None else f", fold {self.fold}"
        return (
            f"{with_setting(self.method, self.setting)}, {self.partition}, seed {self.seed}{fold}"
        )


class Verdict(BaseModel):
    """One method at one site, against training alone. The figures are None without test rows."""

    site: str
    method: str
    partition: str
    metric: Metric = "accuracy"
    alone: float | None = None
    score: float | None = None
    gain: float | None = None
    low: float | None = None
    high: float | None = None
    verdict: Answer = "unclear"
    rows: int = 0
    caveat: str = ""


class Difference(BaseModel):
    """In test accuracy to another method, paired by seed."""

    to: str
    mean: float
    low: float | None = None
    high: float | None = None


class Trial(BaseModel):
    """One setting of a sweep, and in how many splits it was chosen or diverged."""

    setting: dict[str, Any]
    validation: float | None
    chosen: int
    failed: int


class Standing(BaseModel):
    """A method's means over the `seeds` that it finished. `validation` is its `metric` there."""

    partition: str
    method: str
    role: Role
    personal: bool = False
    seeds: list[int] = []
    accuracy: float | None = None
    deviation: float | None = None
    difference: Difference | None = None
    balanced_accuracy: float | None = None
    auc: float | None = None
    metric: Metric = "accuracy"
    validation: float | None = None
    mean_site_accuracy: float | None = None
    worst_site_accuracy: float | None = None
    site_spread: float | None = None
    beat_alone: float | None = None
    cost: CostSummary | None = None
    seconds: float | None = None
    trials: list[Trial] = []


class Recommendation(BaseModel):
    """The federated method with the best validation score, and the folder of one of its runs."""

    partition: str
    method: str
    setting: dict[str, Any]
    metric: Metric
    validation: float
    folder: str


class ComparisonSummary(BaseModel):
    format: int = FORMAT
    kind: Literal["comparison"] = "comparison"
    status: Literal["finished", "interrupted"] = "interrupted"
    notes: list[str] = []
    separate_test: bool = False
    recommendations: list[Recommendation] = []
    ranking: list[Standing] = []
    verdicts: list[Verdict] = []
    ceilings: list[Verdict] = []  # as `verdicts`, for pooled training
    skews: dict[str, Skews] = {}  # by partition, in its first split
    runs: list[PlannedRun]
    config: dict[str, Any]
    versions: dict[str, str] = Field(default_factory=lambda: dict(_versions()))


def setting_text(setting: Mapping[str, Any]) -> str:
    return ", ".join(f"{key}={value}" for key, value in setting.items())


def with_setting(method: str, setting: Mapping[str, Any]) -> str:
    return f"{method} ({setting_text(setting)})" if setting else method


def write_summary(folder: Path, summary: RunSummary | ComparisonSummary) -> None:
    write_json(folder / SUMMARY, summary.model_dump())


def read_summary(folder: Path) -> RunSummary | ComparisonSummary | None:
    """The folder's summary, or None if it has none of ours."""
    path = folder / SUMMARY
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
