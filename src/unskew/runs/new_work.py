"""The check of a simulation's data that is made only before its work begins."""

from pathlib import Path

from unskew.runs.files.summary import read_summary
from unskew.runs.inputs import Inputs
from unskew.runs.progress import Progress


def hold_new_work_to_codebook(inputs: Inputs, out: Path, progress: Progress) -> None:
    """Refuse data that `--schema` rules out. What was begun in `out` goes on with its data."""
    if read_summary(out) is None:
        for warning in inputs.hold_to_codebook():
            progress.warn(warning)
