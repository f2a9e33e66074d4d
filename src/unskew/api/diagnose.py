"""`diagnose` and `measure`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Unpack

import numpy as np

from unskew.analyses.diagnosis import check_free, diagnose_run, idle_engine, run_config
from unskew.api.arguments import PathLike, gather
from unskew.api.option_types import DiagnoseOptions
from unskew.core.errors import InputError, unknown
from unskew.core.plugins import path_restored
from unskew.federation.server import Federation
from unskew.options.diagnose import UNUSED, diagnose_config
from unskew.report.diagnosis import blocks, publish_diagnosis
from unskew.report.pages import render
from unskew.runs.files import folders
from unskew.runs.files.names import REPORT
from unskew.runs.inputs import Inputs
from unskew.runs.prepare import PreparedRun
from unskew.runs.progress import Progress
from unskew.runs.resolve import resolve_run
from unskew.runs.simulation import SimulatedSites
from unskew.skew.diagnosis.findings import DiagnosisSummary, Relabelled, SiteFacts, Skew, Suggestion
from unskew.skew.measures import MEASURES, Measurements


@dataclass(frozen=True, repr=False)
class Diagnosis:
    """What `diagnose` found. It prints as tables.

    Attributes:
        folder: Where its files are.
        summary: All of `diagnosis.json`.

    Example:
        >>> unskew.diagnose(data="digits").suggested
    """

    folder: Path
    summary: DiagnosisSummary

    @property
    def report(self) -> Path:
        return self.folder / REPORT

    @property
    def sites(self) -> list[SiteFacts]:
        return self.summary.sites

    @property
    def label_skew(self) -> Skew:
        return self.summary.label_skew

    @property
    def feature_skew(self) -> Skew:
        return self.summary.feature_skew

    @property
    def quantity_skew(self) -> Skew:
        return self.summary.quantity_skew

    @property
    def relabelled(self) -> list[Relabelled]:
        return self.summary.relabelled

    @property
    def groups(self) -> dict[str, list[list[str]]]:
        return self.summary.groups

    @property
    def matrices(self) -> dict[str, np.ndarray]:
        return {name: np.array(rows) for name, rows in self.summary.matrices.items()}

    @property
    def suggested(self) -> list[Suggestion]:
        return self.summary.suggested

    def __repr__(self) -> str:
        return "\n\n".join([*map(str, blocks(self.summary)), f"Report: {self.report}"])

    def _repr_html_(self) -> str:
        return render("blocks.html", blocks=blocks(self.summary))


@path_restored()
def diagnose(
    config: PathLike | None = None, *, quiet: bool = False, **options: Unpack[DiagnoseOptions]
) -> Diagnosis:
    """Measure how the sites' data differ, and suggest methods.

    Args:
        config: A TOML file of options, which `options` override.
        quiet: Print no progress.
        **options: The flags of `unskew diagnose`, and objects as for `run`.

    Returns:
        The findings, which are also written to a report.

    Example:
        >>> unskew.diagnose(data=["a.csv", "b.csv"], label="disease").label_skew
    """
    given = gather(config, _checked(options), "diagnosis")
    settings = diagnose_config(given.values)
    check_free(given.out)
    prepared = _prepared(given.values, given.objects)
    return launch_diagnosis(prepared, settings.measures, given.out, Progress(quiet))


def launch_diagnosis(
    prepared: PreparedRun, measures: Sequence[str], out: Path, progress: Progress
) -> Diagnosis:
    with folders.claimed(out):
        check_free(out, prepared.config.mailbox)
        summary = diagnose_run(prepared, measures, progress)
        publish_diagnosis(out, summary)
    return Diagnosis(out, summary)


@path_restored()
def measure(
    name: str, config: PathLike | None = None, **options: Unpack[DiagnoseOptions]
) -> np.ndarray:
    """Compute one measure of skew between each pair of sites. Nothing is written.

    Args:
        name: The measure, as in `unskew diagnose --measures`.
        config: A TOML file of options, which `options` override.
        **options: As for `diagnose`.

    Returns:
        A matrix with a row and a column for each site.

    Example:
        >>> unskew.measure("pfedsv", data="digits", clients=4)
    """
    if name not in MEASURES:
        raise unknown("measure", name, MEASURES)
    given = gather(config, _checked(options) | {"measures": [name]}, "diagnosis")
    with idle_engine(_prepared(given.values, given.objects)) as engine:
        return MEASURES[name].matrix(Measurements(Federation(engine)))


def _checked(options: Mapping[str, Any]) -> dict[str, Any]:
    if needless := sorted(key for key in options.keys() & UNUSED if options[key] is not None):
        raise InputError(f"A diagnosis has no use for '{needless[0]}'. Drop it.")
    return dict(options)


def _prepared(values: Mapping[str, Any], objects: Mapping[str, Any]) -> PreparedRun:
    config = run_config(diagnose_config(values))
    inputs = Inputs(config, objects)
    return SimulatedSites(inputs).prepare(resolve_run(config, inputs))
