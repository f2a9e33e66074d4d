"""`read`."""

from pathlib import Path

from pydantic import ValidationError

from unskew.analyses.diagnosis import FILE
from unskew.api.arguments import PathLike
from unskew.api.diagnose import Diagnosis
from unskew.api.results import Comparison, RunResult
from unskew.api.train import read_result
from unskew.core.errors import InputError
from unskew.core.files import check_format, read_json
from unskew.skew.diagnosis.findings import DiagnosisSummary


def read(folder: PathLike) -> RunResult | Comparison | Diagnosis:
    """Open the result in a folder. Nothing is trained or written, and no data or code is needed.

    Args:
        folder: The `out` of a run, a comparison or a diagnosis.

    Returns:
        What that call returned. For work that was stopped, `summary.status` says so.

    Example:
        >>> unskew.read("runs/study").to_latex()
    """
    path = Path(folder).expanduser().resolve() / FILE
    if not path.is_file():
        return read_result(path.parent)
    values = read_json(path, "diagnosis")
    if isinstance(values, dict):
        check_format(values.get("format"), DiagnosisSummary.model_fields["format"].default, path)
    try:
        return Diagnosis(path.parent, DiagnosisSummary.model_validate(values))
    except ValidationError:
        raise InputError(f"{path} is damaged. Restore it, or diagnose again.") from None
