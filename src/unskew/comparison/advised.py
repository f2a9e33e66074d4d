"""The model that a comparison's folder advises a site to use."""

import shlex
from pathlib import Path

from unskew.comparison.final_config import config_name, runs_behind
from unskew.data.names import value_key
from unskew.runs.files.summary import ALONE, ComparisonSummary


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
