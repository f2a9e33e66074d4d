"""A site's audit log: a line for each message, written before that leaves."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from unskew.site.runtime import Leaving

FORMAT = 1
AUDIT = "audit.jsonl"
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
    """

    study: str | None
    run: str | None
    request: str
    received: int
    message: bytes
    leaving: Sequence[Leaving] = ()
    query: Any = None
    failure: str | None = None


def entry_of(outgoing: Outgoing) -> Entry:
    return {
        "format": FORMAT,
        "time": datetime.now(UTC).isoformat(timespec="milliseconds"),
        "study": outgoing.study,
        "run": outgoing.run,
        "request": outgoing.request,
        "releases": [part.release.name for part in outgoing.leaving],
        "bytes_in": outgoing.received,
        "bytes_out": len(outgoing.message),
        "sha256_out": hashlib.sha256(outgoing.message).hexdigest(),
    }


class AuditLog:
    def __init__(self, state: Path) -> None:
        self.path = state / AUDIT
        self._file = self.path.open("a", encoding="utf-8", buffering=1)

    def append(self, entry: Entry) -> None:
        self._file.write(json.dumps(entry) + "\n")

    def has(self, entry: Entry) -> bool:
        """Tell whether a stored answer's entry is in the log. A crash may have come between them."""
        with self.path.open(encoding="utf-8") as lines:
            return json.dumps(entry) + "\n" in lines

    def close(self) -> None:
        self._file.close()
