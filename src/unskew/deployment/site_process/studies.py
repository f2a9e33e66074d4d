"""A site's record of each study that it has met, in a folder for that study alone."""

from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ValidationError

from unskew.core.errors import InputError
from unskew.core.files import check_format, read_json, write_json
from unskew.deployment.plans.outline import PlanOutline

FORMAT = 1
RECORD = "study.json"
Status = Literal["proposed", "approved", "refused", "stopped", "finished"]


class Event(BaseModel):
    """A change of a study's status. `detail` says how it was approved, or why it did not go on."""

    time: datetime
    status: Status
    detail: str = ""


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

    @property
    def status(self) -> Status:
        return self.events[-1].status if self.events else "proposed"


class StudyFolder:
    """The folder `studies/<fingerprint>` of a state folder. `record` is None for a new study."""

    def __init__(self, path: Path) -> None:
        self.path, self.fingerprint = path, path.name
        self.record = self._read() if (path / RECORD).exists() else None

    def save(self, record: StudyRecord) -> None:
        self.path.mkdir(parents=True, exist_ok=True)
        write_json(self.path / RECORD, record.model_dump(mode="json"))
        self.record = record

    def note(self, status: Status, detail: str = "") -> None:
        """Add an event, unless it would repeat the last."""
        assert self.record is not None
        events = self.record.events
        if not events or (events[-1].status, events[-1].detail) != (status, detail):
            event = Event(time=datetime.now(UTC), status=status, detail=detail)
            self.save(self.record.model_copy(update={"events": [*events, event]}))

    def _read(self) -> StudyRecord:
        path = self.path / RECORD
        values = read_json(path, "record of a study")
        check_format(values.get("format") if isinstance(values, dict) else None, FORMAT, path)
        try:
            return StudyRecord.model_validate(values)
        except ValidationError:
            raise InputError(f"{path} is damaged. Restore it from a backup.") from None


def studies_in(state: Path) -> list[StudyFolder]:
    """Return the studies of a state folder, in the order of their fingerprints."""
    return [StudyFolder(file.parent) for file in sorted(state.glob(f"studies/*/{RECORD}"))]
