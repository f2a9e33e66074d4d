"""A site's audit log: a line for each message, written before that leaves."""

import hashlib
import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from pydantic_core import from_json, to_json

from unskew.core.files import write_atomic
from unskew.privacy.mask_key import MaskKey
from unskew.site.audit_totals import AuditTotals
from unskew.site.runtime import Leaving
from unskew.site.sent import sent_in

FORMAT = 1
AUDIT, TOTALS = "audit.jsonl", "audit-totals.json"
Entry = dict[str, Any]  # one line, as JSON holds it


@dataclass(frozen=True)
class Outgoing:
    """A message that is about to leave.

    Attributes:
        study: The fingerprint of its study, if the site knows of one.
        run: The name of its run, if it has one.
        request: The kind of request that it answers.
        received: The bytes of that request.
        message: What leaves.
        leaving: The releases in it.
        query: What was asked, where that could be read.
        failure: If the site cannot answer, the reason that it sends.
        key: The key for the next masked sum, if the message has one.
    """

    study: str | None
    run: str | None
    request: str
    received: int
    message: bytes
    leaving: Sequence[Leaving] = ()
    query: Any = None
    failure: str | None = None
    key: MaskKey | None = None


def entry_of(outgoing: Outgoing) -> Entry:
    """Make a message's line, with a readable copy of all that it holds."""
    entry = {
        "format": FORMAT,
        "time": datetime.now(UTC).isoformat(timespec="milliseconds"),
        "study": outgoing.study,
        "run": outgoing.run,
        "request": outgoing.request,
        "releases": [part.release.name for part in outgoing.leaving],
        "bytes_in": outgoing.received,
        "bytes_out": len(outgoing.message),
        "sha256_out": hashlib.sha256(outgoing.message).hexdigest(),
        "content": [sent.to_json() for sent in sent_in(outgoing.leaving)],
    }
    if outgoing.key is not None and outgoing.key.people is not None:
        entry["people_behind_update"] = outgoing.key.people
    if outgoing.failure is not None:
        entry["failure"] = outgoing.failure
    return entry


class AuditLog:
    """The log, and the `totals` of its lines. Opening it reads only the lines that they lack."""

    def __init__(self, state: Path) -> None:
        self.path, self._totals_path = state / AUDIT, state / TOTALS
        self._file = self.path.open("a+b")
        self.totals = self._stored_totals()
        self._file.seek(self.totals.log_bytes)
        line = b"\n"
        for line in self._file:
            with suppress(ValueError, KeyError, TypeError):  # a torn line's message never left
                self.totals.add(from_json(line))
        if not line.endswith(b"\n"):
            self._file.write(b"\n")

    def append(self, entry: Entry) -> None:
        self._file.write(_line(entry))
        self._file.flush()
        self.totals.add(entry)

    def has(self, entry: Entry) -> bool:
        """Tell whether a stored answer's entry is in the log. A crash may have come between them."""
        with self.path.open("rb") as lines:
            return _line(entry) in lines

    def save_totals(self) -> None:
        self.totals.log_bytes = self._file.seek(0, os.SEEK_END)
        self.totals.log_start = self._start()
        write_atomic(self._totals_path, self.totals.model_dump_json())

    def close(self) -> None:
        with self._file:
            self.save_totals()

    def _stored_totals(self) -> AuditTotals:
        """They are counted anew if they are damaged, or if the log was archived or replaced."""
        try:
            totals = AuditTotals.model_validate_json(self._totals_path.read_bytes())
        except (FileNotFoundError, ValidationError):
            return AuditTotals()
        is_whole = totals.log_bytes <= self.path.stat().st_size
        return totals if is_whole and totals.log_start == self._start() else AuditTotals()

    def _start(self) -> str:
        self._file.seek(0)
        return hashlib.sha256(self._file.readline()).hexdigest()


def _line(entry: Entry) -> bytes:
    return to_json(entry, inf_nan_mode="strings") + b"\n"
