"""Finding a publisher's files on disk, or downloading them, by checksum."""

import hashlib
import os
import zipfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO

import pooch
from rich.console import Console
from rich.progress import DownloadColumn, Progress

from unskew.core.errors import InputError
from unskew.core.files import PARTIAL_SUFFIX

OFFLINE = "UNSKEW_OFFLINE"
MOST_BYTES = 2 * 10**9
CHUNK_BYTES = 2**16


@dataclass(frozen=True)
class Published:
    """A file at `url`. Without `checksums` it is a zip archive, whose own sums must do."""

    url: str
    checksums: tuple[str, ...]  # MD5 or SHA-256: the publisher's, then those of faithful repackings
    saved_as: str = ""
    unpacked: str = ""  # the folder that the archive unpacks to, which serves as well
    members: Mapping[str, str] = field(default_factory=dict)  # checksums of files in that folder

    @property
    def name(self) -> str:
        return self.saved_as or self.url.rpartition("/")[2]

    def is_at(self, path: Path) -> bool:
        return _matches(path, self.checksums) if self.checksums else zipfile.is_zipfile(path)

    def find(self, places: Sequence[Path]) -> Path | None:
        for place in places:
            if self.is_at(place / self.name):
                return place / self.name
        folders = (place / self.unpacked for place in places if self.unpacked)
        return next(filter(self._is_unpacked_at, folders), None)

    def _is_unpacked_at(self, folder: Path) -> bool:
        if self.members:
            return all(_matches(folder / name, [md5]) for name, md5 in self.members.items())
        # The folder that we download into may have the same name, but it has none below it.
        return folder.is_dir() and any(path.is_dir() for path in folder.iterdir())


def default_data_dir() -> Path:
    return Path(pooch.os_cache("unskew"))


def fetch(files: Sequence[Published], folder: Path, elsewhere: Sequence[Path] = ()) -> list[Path]:
    """The path of each file: in `folder`, in one of `elsewhere`, or downloaded into `folder`."""
    found = [file.find([folder, *elsewhere]) for file in files]
    missing = [file for file, path in zip(files, found, strict=True) if path is None]
    for file in missing:
        if (folder / file.name).exists():
            raise InputError(
                f"{folder / file.name} is not the published file ({_fault(file)}). Delete it to "
                f"download it again, or replace it with {file.url}"
            )
    for done, file in enumerate(missing):
        if cause := _download(file, folder):
            wanted = "".join(_wanted(left, elsewhere) for left in missing[done:])
            raise InputError(
                f"Could not download {file.name} ({cause}). Fetch what is missing yourself:{wanted}"
                f"\nPut it in {folder}, or name the folder that has it with --data-dir."
            )
    return [path or folder / file.name for file, path in zip(files, found, strict=True)]


def _wanted(file: Published, places: Sequence[Path]) -> str:
    namesakes = [place / file.name for place in places if (place / file.name).exists()]
    but = f" (not {namesakes[0]}: {_fault(file)})" if namesakes else ""
    return f"\n  {file.name} from {file.url}{but}"


def _download(file: Published, folder: Path) -> str | None:
    """Why it failed, if it did. Nothing appears under the file's name until it is checked."""
    if os.environ.get(OFFLINE):
        return f"{OFFLINE} is set"
    partial = folder / f"{file.name}.{os.getpid()}{PARTIAL_SUFFIX}"
    console = Console(stderr=True)
    console.print(f"Downloading {file.url}", markup=False, highlight=False, soft_wrap=True)
    columns = (*Progress.get_default_columns(), DownloadColumn())
    try:
        folder.mkdir(parents=True, exist_ok=True)
        bar = Progress(*columns, console=console, disable=not console.is_terminal)
        with bar, partial.open("wb") as target:
            meter = _Meter(bar, file.name, target)
            pooch.HTTPDownloader(meter, CHUNK_BYTES)(file.url, target, None)
        if not file.is_at(partial):
            return _fault(file)
        partial.replace(folder / file.name)
    except OSError as error:
        status = getattr(getattr(error, "response", None), "status_code", None)
        return f"the server answered {status}" if status else error.strerror or "the link failed"
    finally:
        if partial.exists():
            partial.unlink()
    return None


class _Meter:
    """What pooch expects of a progress bar. It also stops a download that has no end."""

    def __init__(self, bar: Progress, name: str, target: IO[bytes]) -> None:
        self.total = 0
        self._bar, self._task, self._target = bar, bar.add_task(name, total=None), target

    def update(self, _: int) -> None:
        if max(self.total, self._target.tell()) > MOST_BYTES:
            raise OSError(0, f"it is larger than {MOST_BYTES:,} bytes")
        self._bar.update(self._task, total=self.total or None, completed=self._target.tell())

    def reset(self) -> None:
        pass

    def close(self) -> None:
        pass


def _fault(file: Published) -> str:
    return "its checksum is wrong" if file.checksums else "it is not a zip archive"


def _matches(path: Path, checksums: Sequence[str]) -> bool:
    if not path.is_file():
        return False
    algorithm = "md5" if len(checksums[0]) == 32 else "sha256"
    with path.open("rb") as file:
        digest = hashlib.file_digest(file, lambda: hashlib.new(algorithm, usedforsecurity=False))
    return digest.hexdigest() in checksums
