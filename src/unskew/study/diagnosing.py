"""Staging a diagnosis, and making it on an engine."""

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import asdict
from pathlib import Path

from unskew.core.errors import Diverged, InputError
from unskew.core.streams import globals_restored
from unskew.engines.base import BaseEngine
from unskew.federation.server import Federation
from unskew.skew.diagnosis.diagnosing import diagnosis_of
from unskew.skew.diagnosis.findings import DiagnosisSummary
from unskew.skew.measures import MEASURES, named_measures
from unskew.study import folders
from unskew.study.loop import SET_UP
from unskew.study.options.diagnose import USED, DiagnoseConfig
from unskew.study.options.run import RunConfig
from unskew.study.progress import Progress
from unskew.study.resolving import VALIDATION_FRACTION
from unskew.study.staging import Staged

FILE = "diagnosis.json"


def run_config(config: DiagnoseConfig) -> RunConfig:
    """The run whose split and model are diagnosed, still to be resolved."""
    values = {key: value for key, value in config.given().items() if key != "measures"}
    for name in named_measures(config.measures):
        wanted = MEASURES[name].needs_validation
        if wanted and not values.setdefault("validation_fraction", VALIDATION_FRACTION):
            raise InputError(f"{name} needs validation rows. Raise --validation-fraction above 0.")
    return RunConfig.of(values)


def check_free(folder: Path) -> None:
    if (folder / FILE).exists():
        raise InputError(f"{folder} already holds a diagnosis. Choose a new or empty --out.")
    folders.earlier_work(folder, "diagnosis")


def diagnose_staged(
    staged: Staged, measures: Sequence[str], progress: Progress
) -> DiagnosisSummary:
    if len(staged.facts.names) < 2:
        raise InputError(
            "A diagnosis compares sites, and there is only one. Give a --data file for each, name "
            "the --site column, or deal the rows with --partition and --clients."
        )
    for note in filter(None, [staged.facts.description, *staged.facts.notes]):
        progress.say(note)
    with surveying(staged) as engine, progress.shown(), progress.run("diagnosis", 0):
        summary = diagnosis_of(Federation(engine), measures, progress.update)
    summary.notes += staged.facts.notes
    summary.cost = asdict(engine.cost)
    used = staged.config.model_dump(include=USED, exclude_none=True)
    summary.config = used | {"measures": named_measures(measures)}
    return summary


@contextmanager
def surveying(staged: Staged) -> Iterator[BaseEngine]:
    """An engine on which nothing has been trained, and nothing is saved."""
    engine = staged.engine()
    with closing(engine.store), globals_restored(engine.device), engine.running():
        engine.begin_round(SET_UP)
        try:
            yield engine
        except Diverged as error:
            raise InputError(
                f"A trained measure diverged: {error.reason}. Try --normalize or a lower --lr, or "
                "leave that measure out."
            ) from None
