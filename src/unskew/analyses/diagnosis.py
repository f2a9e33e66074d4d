"""Running a diagnosis on the sites of a prepared run."""

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import asdict
from pathlib import Path

from unskew.core.errors import Diverged, InputError
from unskew.core.streams import globals_restored
from unskew.data.splits.partitions.spec import parse
from unskew.engines.base import BaseEngine
from unskew.federation.server import Federation
from unskew.learners.mixed.fit import suits_mixed
from unskew.options.diagnose import USED, DiagnoseConfig
from unskew.options.run import RunConfig
from unskew.options.usual import VALIDATION_FRACTION
from unskew.runs.files import folders
from unskew.runs.loop import SET_UP
from unskew.runs.prepare import PreparedRun
from unskew.runs.progress import Progress
from unskew.skew.diagnosis.diagnose import diagnosis_of
from unskew.skew.diagnosis.findings import DiagnosisSummary
from unskew.skew.measures import MEASURES, named_measures

FILE = "diagnosis.json"
SIMULATED = (
    "These sites are simulated: the rows were dealt out by --partition {}, and any skew between "
    "them comes from that. For real sites, give a --data file for each, or name the --site column."
)


def run_config(config: DiagnoseConfig) -> RunConfig:
    """The run whose split and model are diagnosed, still to be resolved."""
    values = {key: value for key, value in config.given().items() if key != "measures"}
    for name in named_measures(config.measures):
        wanted = MEASURES[name].needs_validation
        if wanted and not values.setdefault("validation_fraction", VALIDATION_FRACTION):
            raise InputError(f"{name} needs validation rows. Raise --validation-fraction above 0.")
    return RunConfig.of(values | {"converge": False})


def check_free(folder: Path, mailbox: str | None = None) -> None:
    if mailbox and folders.has_journal(folder):
        return
    if (folder / FILE).exists():
        raise InputError(f"{folder} already holds a diagnosis. Choose a new or empty --out.")
    folders.earlier_work(folder, "diagnosis")


def diagnose_run(
    prepared: PreparedRun, measures: Sequence[str], progress: Progress
) -> DiagnosisSummary:
    if len(prepared.info.names) < 2:
        raise InputError(
            "A diagnosis compares sites, and there is only one. Give a --data file for each, name "
            "the --site column, or split the rows with --partition and --clients."
        )
    progress.say(prepared.info.description)
    with idle_engine(prepared) as engine, progress.shown():
        progress.begin_run("diagnosis")
        fed = Federation(engine)
        as_table = suits_mixed(fed.input_shape, fed.outcome.n_outputs)
        summary = diagnosis_of(fed, measures, progress.update, as_table)
    summary.notes += prepared.info.notes
    if parse(prepared.config.partition or "natural").kind != "natural":
        summary.notes.insert(0, SIMULATED.format(prepared.config.partition))
    summary.cost = asdict(engine.cost)
    used = prepared.config.model_dump(include=USED, exclude_none=True)
    summary.config = used | {"measures": named_measures(measures, prepared.info.outcome.kind)}
    return summary


@contextmanager
def idle_engine(prepared: PreparedRun) -> Iterator[BaseEngine]:
    """An engine on which nothing has been trained, and nothing is saved."""
    engine = prepared.engine()
    with closing(engine.store), globals_restored(engine.device), engine.running():
        engine.begin_round(SET_UP)
        try:
            yield engine
        except Diverged as error:
            raise InputError(
                f"A trained measure diverged: {error.reason}. Try --normalize or a lower --lr, or "
                "leave that measure out."
            ) from None
