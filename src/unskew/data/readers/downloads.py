"""Finding a publisher's files on disk, or downloading them, by checksum."""

import hashlib
import os
import tempfile
import zipfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import platformdirs
from rich.console import Console
from rich.progress import DownloadColumn, Progress

from unskew.core.errors import InputError
from unskew.core.files import PARTIAL_SUFFIX
from unskew.core.version import VERSION

OFFLINE, MIRROR = "UNSKEW_OFFLINE", "UNSKEW_MIRROR"
MOST_BYTES = 2 * 10**9
RETRIES = 5  # of a source whose connection fails. A transfer goes on from where it broke
SILENCE_SECONDS = 30


@dataclass(frozen=True)
class PublishedFile:
    """A file at `url`. Without `checksums` it is a zip archive, whose own sums must do."""

    url: str
    checksums: tuple[str, ...]  # MD5 or SHA-256: the publisher's, then those of faithful repackings
    saved_as: str = ""
    unpacked: str = ""  # the folder that the archive unpacks to, which serves as well
    members: Mapping[str, str] = field(default_factory=dict)  # checksums of files in that folder
    mirrors: tuple[str, ...] = ()  # other addresses of the same bytes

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
    return platformdirs.user_cache_path("unskew")


def fetch(
    files: Sequence[PublishedFile], folder: Path, elsewhere: Sequence[Path] = ()
) -> list[Path]:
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


def _wanted(file: PublishedFile, places: Sequence[Path]) -> str:
    namesakes = [place / file.name for place in places if (place / file.name).exists()]
    but = f" (not {namesakes[0]}: {_fault(file)})" if namesakes else ""
    return f"\n  {file.name} from {file.url}{but}"


class _Failure(Exception):
    """Why a source did not give the file."""


def _download(file: PublishedFile, folder: Path) -> str | None:
    """Try each source in turn. If all fail, return why the publisher's address did."""
    if os.environ.get(OFFLINE):
        return f"{OFFLINE} is set"
    mirror = os.environ.get(MIRROR, "").rstrip("/")
    users_mirror = [f"{mirror}/{folder.name}/{file.name}"] if mirror else []
    console = Console(stderr=True, markup=False, highlight=False, soft_wrap=True)
    causes = {}
    for url in (*users_mirror, file.url, *file.mirrors):
        console.print(f"Downloading {url}")
        try:
            _try_download(file, url, folder, console)
        except _Failure as failure:
            console.print(f"That failed: {failure}.")
            causes[url] = str(failure)
        else:
            return None
    return causes[file.url]


def _try_download(file: PublishedFile, url: str, folder: Path, console: Console) -> None:
    """Download from one source. Nothing appears under the file's name until it is checked."""
    import gdown  # slow to import. It takes any address, and passes Google Drive's confirmation
    from gdown.exceptions import DownloadError, FileURLRetrievalError
    from requests import HTTPError, RequestException

    columns = (*Progress.get_default_columns(), DownloadColumn())
    bar = Progress(*columns, console=console, disable=not console.is_terminal)
    task = bar.add_task(file.name, total=None)

    def advance(received: int, total: int | None) -> None:
        if max(received, total or 0) > MOST_BYTES:
            raise _Failure(f"it is larger than {MOST_BYTES:,} bytes")
        bar.update(task, total=total, completed=received)

    try:
        folder.mkdir(parents=True, exist_ok=True)
        with bar, tempfile.TemporaryDirectory(PARTIAL_SUFFIX, dir=folder) as scratch:
            draft = Path(scratch, file.name)
            gdown.download(
                url,
                str(draft),
                quiet=True,
                use_cookies=False,
                # Google Drive, whose files have no checksums, wants a browser's.
                user_agent=f"unskew/{VERSION}" if file.checksums else None,
                progress=advance,
                timeout=SILENCE_SECONDS,
                retries=RETRIES,
            )
            if not file.is_at(draft):
                raise _Failure(_fault(file))
            draft.replace(folder / file.name)
    except HTTPError as error:
        status = getattr(error.response, "status_code", 0)
        advice = ", so try again later" if status == 429 or status >= 500 else ""
        raise _Failure(f"the server answered {status}{advice}") from None
    except FileURLRetrievalError:
        raise _Failure("Google Drive does not hand it out now") from None
    except (DownloadError, RequestException):
        raise _Failure("the connection failed") from None
    except OSError as error:
        raise InputError(
            f"Could not write in {folder}: {error.strerror}. Free some space, or name another "
            "folder with --data-dir."
        ) from None


def _fault(file: PublishedFile) -> str:
    return "its checksum is wrong" if file.checksums else "it is not a zip archive"


def _matches(path: Path, checksums: Sequence[str]) -> bool:
    if not path.is_file():
        return False
    algorithm = "md5" if len(checksums[0]) == 32 else "sha256"
    with path.open("rb") as file:
        digest = hashlib.file_digest(file, lambda: hashlib.new(algorithm, usedforsecurity=False))
    return digest.hexdigest() in checksums
