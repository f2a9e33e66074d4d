"""One run in its folder, from claiming it to the final files."""

import shutil
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

from unskew.core.errors import Interrupted
from unskew.core.fingerprint import code_digest
from unskew.core.notes import Note, NoteKind
from unskew.core.runtime import Runtime
from unskew.core.stop import StopRequest
from unskew.core.streams import globals_restored
from unskew.engines.base import BaseEngine
from unskew.executors.hardware import host_tensors_explained
from unskew.options.files import write_config
from unskew.options.upgrade import FORMER_NAMES
from unskew.runs.files import checkpoints, folders
from unskew.runs.files.metrics import rounds_logged
from unskew.runs.files.names import CHECKPOINT, CONFIG, REPORT, STATEMENT
from unskew.runs.files.summary import RunSummary, read_summary, write_summary
from unskew.runs.inputs import METHOD_CODE, MODEL_LAYERS
from unskew.runs.length.continued import ContinuedLoop
from unskew.runs.length.search import config_as_chosen, is_still_improving, settle
from unskew.runs.loop import Loop
from unskew.runs.prepare import PreparedRun
from unskew.runs.privacy.statement import write_statement
from unskew.runs.progress import Progress
from unskew.runs.results import blank_summary, conclude, record_position
from unskew.runs.scoring.divergence import reject_astray, reject_blown_up

Publish = Callable[[Path], None]


def earlier_run(prepared: PreparedRun, folder: Path) -> RunSummary | None:
    """What `folder` holds of this run. Any other work in it is refused."""
    earlier = folders.earlier_work(folder, "run")
    if earlier is None or not folders.has_progress(folder):
        return None
    config, digests = config_as_chosen(prepared, earlier), prepared.fingerprints
    if earlier.inherited and METHOD_CODE in digests:
        kinds = getattr(prepared.method, "kinds", {"": type(prepared.method)})
        former = code_digest(tuple(kinds.values()), FORMER_NAMES)
        if earlier.fingerprints.get(METHOD_CODE) == former:
            digests = digests | {METHOD_CODE: former}
    if prepared.net is None and MODEL_LAYERS in earlier.fingerprints:  # of a net it never used
        digests = digests | {MODEL_LAYERS: earlier.fingerprints[MODEL_LAYERS]}
    folders.check_same_run(folder, earlier, config, digests)
    if earlier.status == "interrupted":
        folders.check_same_schema(folder, earlier, prepared.info.schema)
    return earlier


def execute_run(
    prepared: PreparedRun, folder: Path, progress: Progress, stop: StopRequest, publish: Publish
) -> RunSummary:
    """Train, or go on training, unless the run has ended already. `publish` writes the report."""
    earlier_run(prepared, folder)  # before the lock file, so that a refused folder stays untouched
    with folders.claimed(folder):
        summary = earlier_run(prepared, folder)
        if summary is None or summary.status == "interrupted":
            summary = _begin(prepared, folder, summary, progress)
            progress.begin_run(title_of(summary))
            prepared = settle(prepared, summary, folder, progress, stop)
            engine = prepared.engine(Runtime(folder / CHECKPOINT, stop, progress.say))
            if not prepared.config.mailbox:  # whose journal has every answer
                _note_lost_work(engine, folder)
            loop = (ContinuedLoop if summary.search else Loop)(prepared, engine, folder, progress)
            with (
                closing(engine.store),
                globals_restored(engine.device),
                host_tensors_explained(engine.device),
                engine.running(),
            ):
                try:
                    loop.train(title_of(summary))
                    reject_blown_up(loop.position, prepared, engine, folder)
                    reject_astray(loop.position, loop.watch, prepared, engine)
                    conclude(summary, prepared, engine, loop.position, folder)
                    summary.still_improving = is_still_improving(prepared, summary, folder)
                except KeyboardInterrupt:
                    summary.status = "interrupted"
                    record_position(summary, engine, loop.position, folder)
                    raise Interrupted from None
            record_position(summary, engine, loop.position, folder)
        shutil.rmtree(folder / CHECKPOINT, ignore_errors=True)
        if not (folder / REPORT).exists():
            publish(folder)
        progress.end_run()
        return summary


def title_of(summary: RunSummary) -> str:
    return f"{summary.method}, {summary.partition}, seed {summary.seed}"


def _begin(
    prepared: PreparedRun, folder: Path, earlier: RunSummary | None, progress: Progress
) -> RunSummary:
    summary = blank_summary(prepared)
    if stored := read_summary(folder):
        summary.inherited = stored.inherited
    _prepare_checkpoint(folder / CHECKPOINT, earlier, summary)
    write_summary(folder, summary)  # before all else, as it marks the folder as this run's
    (folder / CHECKPOINT).mkdir(exist_ok=True)
    write_config(folder / CONFIG, summary.config)
    write_statement(folder, prepared, title_of(summary))
    progress.say(prepared.info.description, topic="data")
    if prepared.config.engine == "sites":
        progress.say(f"What leaves the sites: {folder / STATEMENT}", topic="statement")
    for note in summary.notes:
        progress.warn(note)
    return summary


def _prepare_checkpoint(checkpoint: Path, earlier: RunSummary | None, summary: RunSummary) -> None:
    before = summary.config | (earlier.config if earlier else {})  # an old run lacks newer options
    if any(before[key] != summary.config[key] for key in folders.HARDWARE):
        summary.notes.append("Resumed on other hardware, so its last digits may not repeat.")
        for snapshot in checkpoint.rglob("*.job"):  # jobs are formed by the number of workers
            snapshot.unlink()
    if dropped := checkpoints.drop_damaged_snapshots(checkpoint):
        summary.notes.append(
            f"{dropped} of the checkpoint's fits were damaged, and are done again."
        )


def _note_lost_work(engine: BaseEngine, folder: Path) -> None:
    if (rounds := rounds_logged(folder)) and checkpoints.KEY not in engine.store:
        text = (
            f"This run had reached round {rounds}, but its checkpoint is missing, empty or was not "
            "yet written. It starts again from round 1."
        )
        engine.note(Note(text, NoteKind.LOST_WORK))
