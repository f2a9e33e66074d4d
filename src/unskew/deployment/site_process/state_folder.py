"""A site's state folder: who it is, its audit log, and a folder for each run."""

import re
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from unskew.certificates.bundle import write_private
from unskew.comparison.site_verdicts import earlier_verdicts
from unskew.core.errors import InputError, Refusal
from unskew.core.files import (
    check_format,
    creating_privately,
    read_json,
    restrict_to_owner,
    write_atomic,
    write_json,
)
from unskew.deployment.site_process.audit import AuditLog
from unskew.deployment.site_process.studies import StudyFolder
from unskew.report.state_page import EARLIER_REPORT, state_page
from unskew.runs.files import folders
from unskew.runs.files.names import REPORT, SITE
from unskew.site.study_record import STUDIES

FORMAT = 1
SEED = "seed"


class StateFolder:
    def __init__(self, folder: Path, name: str) -> None:
        self.folder, self.name = folder, name
        if not (folder / SITE).exists():
            write_private(folder / SEED, secrets.token_bytes(32))
            about = {"format": FORMAT, "name": name, "identity": secrets.token_hex(16)}
            write_json(folder / SITE, about)
        about = read_json(folder / SITE, "site's record")
        check_format(about.get("format"), FORMAT, folder / SITE)
        if about["name"] != name:
            raise InputError(f"{folder} is the state of {about['name']}. Give {name} its own.")
        self._restrict()
        self.identity = str(about["identity"])
        self.seed = (folder / SEED).read_bytes()
        self.audit = AuditLog(folder)

    def run(self, name: str) -> Path:
        if not re.fullmatch(r"\w[\w.+=-]{0,120}", name):
            raise Refusal("It was sent a run name that is no plain folder name.")
        return self.folder / "runs" / name

    def study(self, fingerprint: str) -> StudyFolder:
        return StudyFolder(self.folder / STUDIES / fingerprint)

    def write_page(self, max_epsilon: float | None) -> None:
        """Rewrite the page that shows the site's studies, what it sent and the budget spent."""
        path, earlier = self.folder / REPORT, self.folder / EARLIER_REPORT
        if path.exists() and not earlier.exists() and earlier_verdicts(self.folder):
            path.replace(earlier)
        self.audit.save_totals()
        write_atomic(path, state_page(self.folder, self.name, self.audit.totals, max_epsilon))

    def close(self) -> None:
        self.audit.close()
        self._restrict()

    def _restrict(self) -> None:
        restrict_to_owner(self.folder.resolve(), *self.folder.rglob("*"))


@contextmanager
def open_state_folder(folder: Path, name: str) -> Iterator[StateFolder]:
    """Claim the folder. Only its owner can read what it holds, and what is written meanwhile."""
    ours = {folders.LOCK, SEED, f"{SEED}.new", f"{SITE}.partial"}
    if folder.is_file() or (
        folder.is_dir()
        and not (folder / SITE).exists()
        and {path.name for path in folder.iterdir()} - ours
    ):
        raise InputError(f"{folder} holds other files. Give --state a new or empty folder.")
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    with creating_privately(), folders.claimed(folder):
        state_folder = StateFolder(folder, name)
        try:
            yield state_folder
        finally:
            state_folder.close()
