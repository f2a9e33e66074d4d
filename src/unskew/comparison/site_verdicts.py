"""A real site's `verdict.json`: what it concluded from one comparison."""

from pathlib import Path

from pydantic import BaseModel, ValidationError

from unskew.core.errors import InputError
from unskew.core.files import check_format, read_json, write_json
from unskew.runs.files.summary import Advice, Overall, Verdict

FORMAT = 1
VERDICT = "verdict.json"
EARLIER_VERDICT = "earlier-verdict.json"


class SiteVerdicts(BaseModel):
    """`run` holds the advised model, and `runs` are those that were compared.

    An earlier release's verdict has no `study`, and its `runs` are all that had ended.
    """

    format: int = FORMAT
    site: str
    advice: Advice | None
    featured: str
    verdicts: list[Verdict]
    overall: list[Overall]
    run: str | None
    runs: list[str]
    study: str | None = None


def read_verdicts(path: Path) -> SiteVerdicts | None:
    if not path.exists():
        return None
    values = read_json(path, "site's verdict")
    check_format(values.get("format") if isinstance(values, dict) else None, FORMAT, path)
    try:
        return SiteVerdicts.model_validate(values)
    except ValidationError:
        raise InputError(f"{path} is damaged. Restore it from a backup.") from None


def earlier_verdicts(state: Path) -> SiteVerdicts | None:
    """Return the verdict that a release without records of studies left in a state folder."""
    verdicts = read_verdicts(state / EARLIER_VERDICT) or read_verdicts(state / VERDICT)
    return verdicts if verdicts and verdicts.study is None else None


def write_verdicts(state: Path, study: Path, verdicts: SiteVerdicts) -> None:
    """Keep a verdict with its study. The state folder gets a copy of the latest."""
    write_json(study / VERDICT, verdicts.model_dump())
    if earlier_verdicts(state) and not (state / EARLIER_VERDICT).exists():
        (state / VERDICT).replace(state / EARLIER_VERDICT)
    write_json(state / VERDICT, verdicts.model_dump())
