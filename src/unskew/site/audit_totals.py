"""How often each release has left a site in each study: the sums of its audit log's lines."""

from collections.abc import Mapping
from typing import Any, Literal

from pydantic import BaseModel

NO_STUDY = ""  # stands for the study in a line that names none


class Times(BaseModel):
    """How often something left, and the log's times of the first and the last."""

    count: int = 0
    first: str = ""
    last: str = ""

    def add(self, time: str) -> None:
        vars(self).update(count=self.count + 1, first=self.first or time, last=time)


class StudyTotals(BaseModel):
    """A study's messages, with their bytes. `releases` go by name and then by form."""

    messages: Times = Times()
    bytes_out: int = 0
    failures: int = 0
    releases: dict[str, dict[str, Times]] = {}


class AuditTotals(BaseModel):
    """The totals of the log's first `log_bytes`. `log_start` is the hash of its first line."""

    format: Literal[1] = 1
    log_bytes: int = 0
    log_start: str = ""
    studies: dict[str, StudyTotals] = {}

    def add(self, entry: Mapping[str, Any]) -> None:
        """Count one line. Those of earlier releases have no study and no content."""
        time, size, study = entry["time"], entry["bytes_out"], entry.get("study") or NO_STUDY
        if study not in self.studies:
            self.studies[study] = StudyTotals()
        totals = self.studies[study]
        totals.messages.add(time)
        totals.bytes_out += size
        if "failure" in entry:
            totals.failures += 1
        for part in entry.get("content", ()):
            forms = totals.releases.setdefault(part["release"], {})
            if part["form"] not in forms:
                forms[part["form"]] = Times()
            forms[part["form"]].add(time)
