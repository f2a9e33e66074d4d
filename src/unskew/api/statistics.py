"""`statistics`: noisy means, spreads and counts, from files here or from real sites."""

import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import tomli_w

from unskew.api.arguments import Arguments, PathLike, gather
from unskew.api.launch import stoppable
from unskew.core import extras
from unskew.core.errors import InputError
from unskew.core.files import write_atomic, write_json
from unskew.data.schema.schema import Schema
from unskew.experiment import folders, secure
from unskew.experiment.inputs import Inputs
from unskew.experiment.names import STATEMENT
from unskew.experiment.options.run import Options
from unskew.experiment.options.statistics import StatisticsConfig, statistics_config
from unskew.experiment.private import DELTA
from unskew.experiment.progress import Progress
from unskew.experiment.statistics.estimates import Statistics, measured_codebook, statistics_of
from unskew.experiment.statistics.release import Release, columns_to_measure, read_bounds
from unskew.experiment.statistics.simulated import SimulatedSurvey
from unskew.experiment.statistics.statement import statement_of
from unskew.report.statistics import statistics_tables

FILE, SCHEMA, RECORD = "statistics.json", "schema.toml", "release.json"


class Survey(Protocol):
    """Sites that have agreed to the public schema."""

    names: list[str]
    schema: Schema
    notes: list[str]

    def total(self, release: Release) -> np.ndarray: ...


@dataclass(frozen=True)
class StatisticsResult:
    folder: Path
    summary: Statistics

    def __str__(self) -> str:
        spent = f"Each site spent ε = {self.summary.epsilon:g}: {self.folder / STATEMENT}"
        use = f"To train with these scales: --schema {shlex.quote(str(self.folder / SCHEMA))}"
        return "\n\n".join([*map(str, statistics_tables(self.summary)), f"{spent}\n{use}"])


def statistics(
    config: PathLike | None = None, *, quiet: bool = False, **options: Any
) -> StatisticsResult:
    """The options are those of `unskew statistics`. With `certs`, the sites are real."""
    if options.get("epsilon") is None:  # a config file's is that of its runs
        raise InputError("Give --epsilon: what each site is to spend on these statistics.")
    given, progress = gather(config, options, "statistics"), Progress(quiet)
    settings, out = statistics_config(given.values), given.out
    assert settings.schema and settings.epsilon
    extras.require("privacy", "unskew statistics")
    codebook, public = read_bounds(Path(settings.schema))
    _check_free(out)
    with _surveyed(settings, given, public, progress) as survey, folders.claimed(out):
        for note in survey.notes:
            progress.warn(note)
        columns = columns_to_measure(codebook, survey.schema)
        release = Release(columns, settings.epsilon, settings.delta or DELTA)
        unit = "group" if settings.group else "row"
        about = survey.names, unit, bool(settings.secure_aggregation)
        _check_free(out)
        found = statistics_of(release, survey.total(release), *about)
        write_atomic(out / STATEMENT, statement_of(release, *about, settings.certs is None))
        write_atomic(out / SCHEMA, tomli_w.dumps(measured_codebook(codebook, found)))
        write_json(out / FILE, found.model_dump())
    return StatisticsResult(out, found)


@contextmanager
def _surveyed(
    settings: StatisticsConfig, given: Arguments, public: Schema, progress: Progress
) -> Iterator[Survey]:
    options = Options.of(settings.model_dump(include={*Options.model_fields}, exclude_unset=True))
    if settings.certs is None:
        if "data" not in given.values:
            raise InputError("Give --data the sites' files or, for real sites, --certs.")
        survey = SimulatedSurvey(Inputs(options, given.objects).dataset, public)
        secure.check_cohort(options, len(survey.names))
        yield survey
        return
    extras.require("sites", "--certs")
    from unskew.deployment.coordinator.coordinator import Coordinator, listening
    from unskew.deployment.coordinator.serve import without_simulation
    from unskew.deployment.coordinator.statistics import SitesSurvey

    settings = statistics_config(without_simulation(given.values, progress))
    with stoppable(given.out) as stop, listening(settings, stop, progress.tell) as link:
        secure.check_cohort(options, len(link.server.names))
        yield SitesSurvey(Coordinator(link, settings), settings, public, given.out / RECORD)


def _check_free(out: Path) -> None:
    if (out / FILE).exists():
        raise InputError(
            f"{out} already holds statistics, and new ones would spend more. Use its {SCHEMA}, or "
            "choose another --out."
        )
    if not (out / RECORD).exists():
        folders.earlier_work(out, "statistics")
