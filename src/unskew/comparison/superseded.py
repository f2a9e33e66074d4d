"""Runs that a comparison must train again, because it has come to need validation rows."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from unskew.core.errors import InputError
from unskew.runs.files import folders
from unskew.runs.files.summary import PlannedRun
from unskew.runs.progress import Progress

SUPERSEDED = "without-validation"


def superseded_runs(earlier: Sequence[PlannedRun], planned: Sequence[PlannedRun]) -> list[str]:
    """The folders of the `earlier` runs that are planned again, now with validation rows."""
    unvalidated = {_without_validation(run) for run in planned if run.config["validation_fraction"]}
    return [
        run.folder
        for run in earlier
        if not run.config["validation_fraction"] and _without_validation(run) in unvalidated
    ]


def _without_validation(run: PlannedRun) -> str:
    return folders.identity(run.config | {"validation_fraction": None})


@contextmanager
def set_aside(names: Sequence[str], folder: Path, progress: Progress) -> Iterator[None]:
    """Move these runs out of their successors' way, and back if the block refuses the new plan."""
    if not names:
        yield
        return
    aside = folder / SUPERSEDED
    with folders.claimed(folder):
        aside.mkdir(exist_ok=True)
        for name in names:
            (folder / name).rename(aside / name)
        try:
            yield
        except InputError:
            for name in names:
                (aside / name).rename(folder / name)
            raise
    progress.say(
        "This comparison now needs validation rows, on which its earlier runs were trained. They "
        f"are trained again without those rows, and the old ones are kept in {aside}."
    )
