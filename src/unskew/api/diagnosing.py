"""`diagnose` and `measure`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from unskew.api.arguments import PathLike, gather
from unskew.core.errors import InputError, unknown
from unskew.federation.server import Federation
from unskew.report.diagnosis import blocks, publish_diagnosis
from unskew.report.pages import render
from unskew.skew.diagnosis.findings import DiagnosisSummary, Relabelled, SiteFacts, Skew, Suggestion
from unskew.skew.measures import MEASURES, Survey
from unskew.study import folders
from unskew.study.diagnosing import check_free, diagnose_staged, run_config, surveying
from unskew.study.inputs import Inputs
from unskew.study.names import REPORT
from unskew.study.options.diagnose import UNUSED, diagnose_config
from unskew.study.progress import Progress
from unskew.study.resolving import resolve_run
from unskew.study.staging import Stage, Staged


@dataclass(frozen=True, repr=False)
class Diagnosis:
    """`summary` holds all of `diagnosis.json`."""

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


def diagnose(config: PathLike | None = None, *, quiet: bool = False, **options: Any) -> Diagnosis:
    """Say how the sites' data differ, and suggest methods.

    It takes the options of `unskew diagnose`, and objects as `run` does.
    """
    given = gather(config, _checked(options), "diagnosis")
    settings = diagnose_config(given.values)
    check_free(given.out)
    staged = _staged(given.values, given.objects)
    return conduct_diagnosis(staged, settings.measures, given.out, Progress(quiet))


def conduct_diagnosis(
    staged: Staged, measures: Sequence[str], out: Path, progress: Progress
) -> Diagnosis:
    with folders.claimed(out):
        check_free(out)
        summary = diagnose_staged(staged, measures, progress)
        publish_diagnosis(out, summary)
    return Diagnosis(out, summary)


def measure(name: str, config: PathLike | None = None, **options: Any) -> np.ndarray:
    """One measure's matrix, by site and site. It takes `diagnose`'s options, and writes nothing."""
    if name not in MEASURES:
        raise unknown("measure", name, MEASURES)
    given = gather(config, _checked(options) | {"measures": [name]}, "diagnosis")
    with surveying(_staged(given.values, given.objects)) as engine:
        return MEASURES[name].matrix(Survey(Federation(engine)))


def _checked(options: Mapping[str, Any]) -> dict[str, Any]:
    if needless := sorted(key for key in options.keys() & UNUSED if options[key] is not None):
        raise InputError(f"A diagnosis has no use for '{needless[0]}'. Drop it.")
    return dict(options)


def _staged(values: Mapping[str, Any], objects: Mapping[str, Any]) -> Staged:
    config = run_config(diagnose_config(values))
    inputs = Inputs(config, objects)
    return Stage(inputs).prepare(resolve_run(config, inputs))
