"""What `run`, `compare` and `resume` return. Results print as tables, in a notebook too."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import safetensors.torch
from torch import Tensor

from unskew.core.errors import InputError, unknown
from unskew.report.pages import started_runs, tables_html
from unskew.report.spreadsheet import result_row
from unskew.report.tables import Table, by_partition, percent, results_table
from unskew.study.metrics import read_metrics
from unskew.study.summary import (
    ComparisonSummary,
    CostSummary,
    RunSummary,
    ScoreSummary,
    SiteSummary,
)

if TYPE_CHECKING:
    import pandas


@dataclass(frozen=True, repr=False)
class _Result:
    folder: Path

    @property
    def report(self) -> Path:
        return self.folder / "report.html"

    def _tables(self) -> list[Table]:
        return [results_table(group) for group in by_partition(self._summaries()).values()]

    def _summaries(self) -> list[RunSummary]:
        return []

    def _remarks(self) -> list[str]:
        return []

    def __repr__(self) -> str:
        parts = [*map(str, self._tables()), *self._remarks(), f"Report: {self.report}"]
        return "\n\n".join(parts)

    def _repr_html_(self) -> str:
        return tables_html(self._tables())


@dataclass(frozen=True, repr=False)
class RunResult(_Result):
    summary: RunSummary

    @property
    def status(self) -> str:
        return self.summary.status

    @property
    def test(self) -> ScoreSummary:
        return self.summary.test

    @property
    def sites(self) -> list[SiteSummary]:
        return self.summary.sites

    @property
    def cost(self) -> CostSummary:
        return self.summary.cost

    @property
    def metrics(self) -> list[dict[str, Any]]:
        """The lines of `metrics.jsonl`."""
        return read_metrics(self.folder)

    def state_dict(self, site: str | None = None) -> dict[str, Tensor]:
        """The global weights or, given a site's name, those that the site is scored with."""
        files = {entry.name: entry.model_file for entry in self.sites}
        if site is not None and site not in files:
            raise unknown("site", site, files)
        path = self.folder / ((site is not None and files[site]) or "model.safetensors")
        if not path.exists():
            raise InputError(f"{self.summary.method} has no global model. Name a site.")
        return safetensors.torch.load_file(path)

    def _summaries(self) -> list[RunSummary]:
        return [self.summary]

    def _remarks(self) -> list[str]:
        if self.summary.divergence is None:
            return []
        return [f"The last good model was kept; it scores {percent(self.test.accuracy)}."]


@dataclass(frozen=True, repr=False)
class Comparison(_Result):
    summary: ComparisonSummary

    @property
    def runs(self) -> list[RunResult]:
        return [RunResult(*run) for run in started_runs(self.folder, self.summary).items()]

    def to_frame(self) -> "pandas.DataFrame":
        """The rows of `results.csv`."""
        import pandas

        return pandas.DataFrame([result_row(run) for run in self._summaries()])

    def _summaries(self) -> list[RunSummary]:
        return [run.summary for run in self.runs]

    def _remarks(self) -> list[str]:
        return self.summary.notes
