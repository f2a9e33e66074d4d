"""The model that a real site's state folder, or the folder of one of its studies, stands for.

A state folder stands for a model only while one finished study has given any. Training what a
comparison recommended on all the rows completes that comparison, and is no second study.
"""

import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path

from unskew.comparison.site_verdicts import VERDICT, earlier_verdicts, read_verdicts
from unskew.core.errors import InputError, printable
from unskew.core.groups import grouped
from unskew.data.names import matching, number_text
from unskew.runs.files.model_file import read_model
from unskew.runs.files.names import MODEL, REPORT, SITE
from unskew.runs.files.summary import ALONE
from unskew.site.study_record import RECORD, Result, StudyRecord, day_of, read_record, records_in

RUNS = "runs"
LONGEST_PURPOSE = 100  # characters, in a message


@dataclass(frozen=True)
class SiteModel:
    """One model that a site could predict with.

    Attributes:
        run: The folder that holds it.
        time: When its study finished or, if none did, when it was saved.
        advice: If a comparison advises it, its method or "alone".
        study: Its study's folder. A run of an earlier release has none.
        record: That study's.
        remark: What else its user should know.
    """

    run: Path
    time: datetime
    advice: str | None = None
    study: Path | None = None
    record: StudyRecord | None = None
    remark: str = ""

    @property
    def folder(self) -> Path:
        """The folder to give for this model."""
        return self.study or self.run

    @property
    def outcome(self) -> str:
        """What it predicts, in the same words for all the models of one outcome."""
        return outcome_of(self.run)

    @property
    def origin(self) -> str:
        if self.study is None or self.record is None:
            return f"a study of {day_of(self.time)}, from before this site kept their plans"
        purpose = printable(self.record.outline.purpose, LONGEST_PURPOSE)
        about = f'"{purpose}"' if purpose else "no purpose given"
        return f"the study {self.study.name} of {day_of(self.time)} ({about})"

    def notes(self) -> list[str]:
        """Say which study and which outcome are used, and why this model."""
        what = "the site's own model" if self.advice == ALONE else self.advice
        why = f"It is {what}, as advised, from" if what else "It is in"
        notes = [f"Using the model of {self.outcome} from {self.origin}.", f"{why} {self.run}."]
        return [*notes, self.remark] if self.remark else notes


class WhichModel(InputError):
    """The user must say which study's model is meant."""

    def __init__(self, problem: str, models: Sequence[SiteModel], state: Path) -> None:
        super().__init__(problem)
        self._problem, self._models, self._state = problem, models, state
        self.command: tuple[Sequence[str], Sequence[str]] = (), ()  # before and after the folder

    def __str__(self) -> str:
        before, after = self.command
        choices = "".join(
            f"\n  {printable(model.outcome)}, from {model.origin}:"
            f"\n    {shlex.join([*before, str(model.folder), *after])}"
            for model in self._models
        )
        how = "Run the command of" if before else "In its place, give the folder of"
        page = f"\n{self._state / REPORT} describes each study." * any(
            m.study for m in self._models
        )
        return f"{self._problem} {how} the one that you mean:{choices}{page}"


def model_at_site(path: Path) -> SiteModel | None:
    """Choose the model for a site's state folder, or for a study or a run in it.

    It returns None for any other path.
    """
    if (path / SITE).is_file():
        return _only_model(path)
    state = _state_above(path)
    if (path / RECORD).is_file():
        return _model_of_study(state, path.resolve().name, path)
    if (state / SITE).is_file() and (path / MODEL).is_file():
        owners = (s for s in records_in(state).items() if path.resolve().name in s[1].runs)
        study, record = next(owners, (None, None))
        return SiteModel(path, _saved_at(path), study=study, record=record)
    return None


def models_in_use(state: Path) -> list[SiteModel]:
    """List the model of each finished study, the earliest first, less those that were replaced."""
    records = records_in(state)
    finished = _finished(state, records)
    claimed = {name for record in records.values() for name in record.runs}
    unclaimed = [run for run in ended_runs(state) if run.name not in claimed]
    current = [model for model in finished if not any(_goes_on(m, model) for m in finished)]
    first = [model for model in current if not any(_completes(model, m) for m in current)]
    completed = {model.run: model for model in (_completed(model, current) for model in first)}
    return [*_of_earlier_releases(state, unclaimed), *completed.values()]


def result_of(study: Path, record: StudyRecord, time: datetime) -> Result | None:
    """Pick a study's model as it stands: the advised one or, without advice, the latest."""
    ended = [run.name for run in ended_runs(_state_above(study)) if run.name in record.runs]
    verdicts = read_verdicts(study / VERDICT)
    if verdicts and verdicts.advice and verdicts.run in ended:
        return Result(time=time, run=verdicts.run, advice=verdicts.advice.use)
    return Result(time=time, run=ended[-1]) if ended else None


def ended_runs(state: Path) -> list[Path]:
    """Return the folders of a real site's models, the latest last."""
    models = sorted(state.glob(f"{RUNS}/*/{MODEL}"), key=lambda file: file.stat().st_mtime_ns)
    return [model.parent for model in models]


def outcome_of(run: Path) -> str:
    """Describe what a run's model predicts."""
    schema = read_model(run / MODEL)[1]
    reading = schema.reading
    columns = [
        column
        for wanted in reading.label_columns.values()
        for column in matching(wanted, schema.headers) or [wanted]
    ]
    name = " and ".join(columns) or "the label"
    if reading.label_above is not None:
        name += f" above {number_text(reading.label_above)}"
    kind = ", ".join(schema.classes) or schema.outcome_kind
    return f"{name} ({kind})"


def _only_model(state: Path) -> SiteModel:
    models = models_in_use(state)
    if len(models) == 1:
        return models[0]
    if models:
        outcomes = len({model.outcome for model in models})
        several = f"{outcomes} outcomes" if outcomes > 1 else f"{len(models)} studies"
        raise WhichModel(f"{state} holds models of {several}.", models, state)
    unfinished = (_unfinished(state, *study) for study in records_in(state).items())
    models = [model for model in unfinished if model]
    if len(models) == 1 and _has_all_results(models[0]):
        return replace(models[0], remark="")
    if models:
        problem = f"{state} has models only from studies that it has not seen finish."
        raise WhichModel(f"{problem} Wait for the end, or use one as it stands.", models, state)
    raise InputError(
        f"No run has ended at the site whose state is {state}, so it has no model. "
        "Describing and estimating give none. Ask the coordinator for a study that trains one."
    )


def _has_all_results(model: SiteModel) -> bool:
    """Tell whether a study lacks only word of its end, as when its closing notice is on its way."""
    assert model.record is not None and model.study is not None
    is_complete = model.record.kind == "run" or (model.study / VERDICT).exists()
    return is_complete and model.record.status == "approved"


def _model_of_study(state: Path, fingerprint: str, given: Path) -> SiteModel:
    records = records_in(state)
    finished = _finished(state, records)
    for model in finished:
        if model.folder.name == fingerprint:
            return _completed(model, finished)
    if not (state / SITE).is_file():
        raise InputError(f"{given} is not in its state folder, which has its model. Move it back.")
    if unfinished := _unfinished(state, given, read_record(given)):
        return unfinished
    raise InputError(
        f"The study in {given} has trained no model. {state / REPORT} shows which studies have."
    )


def _finished(state: Path, records: Mapping[Path, StudyRecord]) -> list[SiteModel]:
    models = [
        SiteModel(state / RUNS / result.run, result.time, result.advice, study, record)
        for study, record in records.items()
        if (result := record.result) and (state / RUNS / result.run / MODEL).is_file()
    ]
    return sorted(models, key=lambda model: model.time)


def _unfinished(state: Path, study: Path, record: StudyRecord) -> SiteModel | None:
    if (result := result_of(study, record, datetime.now(UTC))) is None:
        return None
    run, remark = state / RUNS / result.run, "That study has not finished, so its model may change."
    return SiteModel(run, _saved_at(run), result.advice, study, record, remark)


def _goes_on(later: SiteModel, earlier: SiteModel) -> bool:
    """Tell whether a study took over another's work, as a comparison with one more method does."""
    assert later.record is not None
    return later.time > earlier.time and earlier.run.name in later.record.runs


def _completes(final: SiteModel, comparison: SiteModel) -> bool:
    """Tell whether a study served, unchanged, one of the configs that a comparison wrote."""
    assert final.record is not None and comparison.record is not None
    is_written = final.record.training_digest in comparison.record.finals
    return is_written and final.outcome == comparison.outcome


def _completed(model: SiteModel, finished: Sequence[SiteModel]) -> SiteModel:
    """Put the final model in the place of a comparison's, unless the site is advised another."""
    assert model.record is not None
    chosen, uses = model, model.record.finals
    for final in (other for other in finished if _completes(other, model)):
        assert final.record is not None
        if model.advice in (None, use := uses[final.record.training_digest]):
            chosen = replace(final, advice=model.advice)
        else:
            how = "alone" if use == ALONE else f"by {use}"
            remark = f"A final model was also trained {how}. For that one, give {final.folder}."
            chosen = replace(chosen, remark=remark)
    return chosen


def _of_earlier_releases(state: Path, runs: list[Path]) -> Iterator[SiteModel]:
    """Choose for each outcome as those releases did, which recorded no studies.

    That is the advised run or a later one of its method and, without advice, the latest run.
    """
    verdicts = earlier_verdicts(state) if runs else None
    for alike in grouped(runs, outcome_of).values():
        advised = next((run for run in alike if verdicts and run.name == verdicts.run), None)
        if verdicts is None or verdicts.advice is None or advised is None:
            yield SiteModel(alike[-1], _saved_at(alike[-1]))
            continue
        later = [run for run in alike if run.name not in verdicts.runs]
        chosen = [advised, *(run for run in later if _method_of(run) == _method_of(advised))][-1]
        remark = ""
        if later and later[-1] != chosen:
            remark = f"Another method has run since. For its model, give {later[-1]}."
        yield SiteModel(chosen, _saved_at(chosen), verdicts.advice.use, remark=remark)


def _state_above(folder: Path) -> Path:
    """Return the folder two levels up, by a path as short as the user's if that leads there."""
    above = folder.resolve().parent.parent
    return folder.parent.parent if folder.parent.parent.resolve() == above else above


def _saved_at(run: Path) -> datetime:
    return datetime.fromtimestamp((run / MODEL).stat().st_mtime, UTC)


def _method_of(run: Path) -> str:
    return run.name.rpartition("-seed")[0]
