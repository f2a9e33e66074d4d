"""What a site's `study.json` holds, for one study that it has met."""

from datetime import datetime
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from unskew.core.files import read_stored
from unskew.site.plan_outline import PlanOutline

FORMAT = 1
STUDIES, RECORD = "studies", "study.json"
Status = Literal["proposed", "approved", "refused", "stopped", "finished"]


class Event(BaseModel):
    """A change of a study's status. `detail` says how it was approved, or why it did not go on."""

    time: datetime
    status: Status
    detail: str = ""


class Result(BaseModel):
    """The `run` with a study's model. If a comparison advises it, `advice` is its method or "alone"."""

    time: datetime
    run: str
    advice: str | None = None


class StudyRecord(BaseModel):
    """A study's `study.json`.

    Attributes:
        digest: Of the plan and the sites' keys. The fingerprint is its start.
        plan_digest: Of the plan alone.
        keys: The digest of each site's public key, by the site's name.
        kind: That of the plan.
        outline: What its operator was shown.
        events: In order of time.
        runs: The names of its folders under `runs`.
        data: A keyed digest of the site's data, for each carrying-out of the plan.
        training_digest: Of the plan without its purpose.
        finals: For a comparison, what each of the configs that it wrote trains on all the rows, by
            that config's `training_digest`.
        stated: What has left for `describe` and `estimate`, with its form, as `privacy.md` says.
        result: Its model, from the time when it last finished.
    """

    format: int = FORMAT
    digest: str
    plan_digest: str
    keys: dict[str, str]
    kind: str
    outline: PlanOutline
    events: list[Event] = []
    runs: list[str] = []
    data: dict[str, str] = {}
    training_digest: str = ""
    finals: dict[str, str] = {}
    stated: list[tuple[str, str]] = []
    result: Result | None = None

    @property
    def status(self) -> Status:
        return self.events[-1].status if self.events else "proposed"


def read_record(study: Path) -> StudyRecord:
    return read_stored(study / RECORD, StudyRecord, "record of a study", FORMAT)


def study_folders(state: Path) -> list[Path]:
    """Return the folders of a site's studies, in the order of their fingerprints."""
    return [file.parent for file in sorted(state.glob(f"{STUDIES}/*/{RECORD}"))]


def records_in(state: Path) -> dict[Path, StudyRecord]:
    """Read the record of each of a site's studies, by the study's folder."""
    return {study: read_record(study) for study in study_folders(state)}


def day_of(time: datetime) -> str:
    """Write a date in this machine's time zone, as in "3 May 2027"."""
    local = time.astimezone()
    return f"{local.day} {local:%B %Y}"


def moment_of(time: datetime | str) -> str:
    """Write a date with its time of day, in this machine's time zone."""
    time = datetime.fromisoformat(time) if isinstance(time, str) else time
    local = time.astimezone()
    return f"{local.day} {local:%b %Y, %H:%M}"
