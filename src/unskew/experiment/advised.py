"""The model that a comparison advises a site to use, in its folder or at a real site."""

from pathlib import Path

from pydantic import BaseModel, ValidationError

from unskew.core.errors import InputError
from unskew.core.files import read_json
from unskew.data.names import value_key
from unskew.experiment.comparison.final_config import config_name, runs_behind
from unskew.experiment.names import MODEL
from unskew.experiment.options.files import check_format
from unskew.experiment.summary import ALONE, Advice, ComparisonSummary, Overall, Verdict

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
        config = folder / config_name(summary, use)
        notes.append(f"That is the model of one fold. To train it anew: unskew run {config}")
    return folder / run.folder


def ended_runs(state: Path) -> list[Path]:
    """The folders of a real site's models, the latest last."""
    models = sorted(state.glob(f"runs/*/{MODEL}"), key=lambda file: file.stat().st_mtime_ns)
    return [model.parent for model in models]


def advised_at_site(state: Path, notes: list[str]) -> Path:
    """A later run of the advised method replaces that of the study. Without advice, the latest."""
    runs, found = ended_runs(state), read_verdicts(state)
    if not runs:
        raise InputError(f"No run has ended at the site whose state is {state}. Finish one first.")
    if found is None or found.advice is None or found.run is None:
        notes.append(f"Using the site's latest model, from {runs[-1]}.")
        return runs[-1]
    later = [run for run in runs if run.name not in found.runs]
    again = [run for run in later if _method_of(run.name) == _method_of(found.run)]
    chosen = again[-1] if again else state / "runs" / found.run
    what = "the site's own model" if found.advice.use == ALONE else found.advice.use
    notes.append(f"Using {what}, as advised, from {chosen}.")
    if later and later[-1] != chosen:
        notes.append(f"Another method has run since. For its model, give {later[-1]}.")
    return chosen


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
