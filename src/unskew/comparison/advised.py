"""The model that a comparison advises a site to use, in its folder or at a real site."""

import shlex
from pathlib import Path

from pydantic import BaseModel, ValidationError

from unskew.comparison.final_config import config_name, runs_behind
from unskew.core.errors import InputError
from unskew.core.files import check_format, read_json
from unskew.core.groups import grouped
from unskew.data.names import matching, number_text, value_key
from unskew.runs.files.model_file import read_model
from unskew.runs.files.names import MODEL
from unskew.runs.files.summary import ALONE, Advice, ComparisonSummary, Overall, Verdict

FORMAT = 1
VERDICT = "verdict.json"


class SiteVerdicts(BaseModel):
    """A real site's `verdict.json`. `run` holds the advised model, and `runs` all that had ended."""

    format: int = FORMAT
    site: str
    advice: Advice | None
    featured: str
    verdicts: list[Verdict]
    overall: list[Overall]
    run: str | None
    runs: list[str]


def advised_in(
    folder: Path, summary: ComparisonSummary, site: str | None, notes: list[str]
) -> Path | None:
    """The run that a comparison advises for `site`, or for every site alike."""
    advice = summary.advice
    if summary.status != "finished" or len({entry.partition for entry in advice}) != 1:
        return None
    if site is not None:
        exact = [entry for entry in advice if entry.site == site]
        advice = exact or [entry for entry in advice if value_key(entry.site) == value_key(site)]
    if len(uses := {entry.use for entry in advice}) != 1 or (site is None and uses == {ALONE}):
        return None
    run, use = runs_behind(summary, advice[0])[0], advice[0].use
    what = "the site's own model" if use == ALONE else use
    notes.append(f"Using {what}, as advised, from {folder / run.folder}.")
    if run.fold is not None:
        config = shlex.quote(str(folder / config_name(summary, use)))
        notes.append(f"That is the model of one fold. To train it anew: unskew run {config}")
    return folder / run.folder


def ended_runs(state: Path) -> list[Path]:
    """The folders of a real site's models, the latest last."""
    models = sorted(state.glob(f"runs/*/{MODEL}"), key=lambda file: file.stat().st_mtime_ns)
    return [model.parent for model in models]


def advised_at_site(state: Path, notes: list[str]) -> Path:
    """Choose the run whose model a real site's state folder stands for.

    It is the advised run, or a later run of the same method. Without advice it is the latest run.
    If the site has models of several outcomes, the user must choose.
    """
    runs, verdicts = ended_runs(state), read_verdicts(state)
    if not runs:
        raise InputError(f"No run has ended at the site whose state is {state}. Finish one first.")
    by_outcome = grouped(runs, _outcome_of)
    if len(by_outcome) > 1:
        choices = "".join(
            f"\n  {outcome}: {_choose(its_runs, verdicts, [])}"
            for outcome, its_runs in by_outcome.items()
        )
        raise InputError(
            f"{state} holds models of {len(by_outcome)} outcomes. In its place, give the run folder "
            f"of the one that you mean:{choices}\nThese are the advised or else the latest runs. "
            f"Any others are in {state / 'runs'}."
        )
    return _choose(runs, verdicts, notes)


def _choose(runs: list[Path], verdicts: SiteVerdicts | None, notes: list[str]) -> Path:
    """Choose among the runs of one outcome. Advice on another outcome does not count."""
    advised = next((run for run in runs if verdicts and run.name == verdicts.run), None)
    if verdicts is None or verdicts.advice is None or advised is None:
        notes.append(f"Using the site's latest model, from {runs[-1]}.")
        return runs[-1]
    later = [run for run in runs if run.name not in verdicts.runs]
    again = [run for run in later if _method_of(run.name) == _method_of(advised.name)]
    chosen = again[-1] if again else advised
    what = "the site's own model" if verdicts.advice.use == ALONE else verdicts.advice.use
    notes.append(f"Using {what}, as advised, from {chosen}.")
    if later and later[-1] != chosen:
        notes.append(f"Another method has run since. For its model, give {later[-1]}.")
    return chosen


def _outcome_of(run: Path) -> str:
    """Describe what a run's model predicts, in the same words for all runs of one outcome."""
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


def read_verdicts(state: Path) -> SiteVerdicts | None:
    if not (path := state / VERDICT).exists():
        return None
    values = read_json(path, "site's verdict")
    check_format(values.get("format") if isinstance(values, dict) else None, FORMAT, path)
    try:
        return SiteVerdicts.model_validate(values)
    except ValidationError:
        raise InputError(
            f"{path} is damaged. Restore it, or give the folder of a run under {state / 'runs'}."
        ) from None


def _method_of(run: str) -> str:
    return run.rpartition("-seed")[0]
