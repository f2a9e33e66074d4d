"""Reading the members of archives. Nothing is extracted, so no member can choose where it lands."""

import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any

from unskew.core.errors import InputError

MOST_BYTES = 4 * 10**9
MOST_MEMBERS = 500_000
# zipfile raises RuntimeError for passwords and for compression that it does not know.
DAMAGE = (OSError, RuntimeError, EOFError, zlib.error, zipfile.BadZipFile, tarfile.TarError)


class Archive:
    """The plain files of an archive or of the folder it unpacks to, by their paths below `top`."""

    def __init__(self, path: Path, members: Mapping[str, Callable[[], bytes]], top: str) -> None:
        self.path = path
        self._members = {name.removeprefix(f"{top}/"): read for name, read in members.items()}

    def names(self, pattern: str) -> list[str]:
        matching = (name for name in self._members if PurePosixPath(name).match(pattern))
        return sorted(name for name in matching if "/." not in f"/{name}")

    def read(self, name: str) -> bytes:
        if name not in self._members:
            raise not_as_published(self.path, f"it has no {name}")
        return self._members[name]()

    def lines(self, name: str) -> list[list[str]]:
        """The words of each line of a text file."""
        return [line.split() for line in self.read(name).decode().splitlines() if line.strip()]


@contextmanager
def opened(path: Path, top: str = "") -> Iterator[Archive]:
    """A failure to read or understand the archive becomes one message that names it."""
    try:
        with ExitStack() as stack:
            yield Archive(path, _members(path, stack), top)
    except (*DAMAGE, ValueError) as error:
        raise not_as_published(path, str(error)) from None


def not_as_published(path: Path, fault: str) -> InputError:
    return InputError(f"{path} is damaged or not laid out as expected ({fault}). Fetch it again.")


def _members(path: Path, stack: ExitStack) -> dict[str, Callable[[], bytes]]:
    if path.is_dir():
        files = (file for file in path.rglob("*") if file.is_file())
        return {file.relative_to(path).as_posix(): file.read_bytes for file in files}
    if path.suffix == ".zip":
        zipped = stack.enter_context(zipfile.ZipFile(path))
        infos = [info for info in zipped.infolist() if not info.is_dir()]
        _check_limits(len(infos), sum(info.file_size for info in infos))
        return {info.filename: partial(zipped.read, info) for info in infos}
    tarred = stack.enter_context(tarfile.TarFile.open(path))
    members: dict[str, Callable[[], bytes]] = {}
    size = 0
    for count, member in enumerate(tarred, 1):
        size += member.size
        _check_limits(count, size)
        if member.isfile():  # links and devices are never followed
            members[member.name.removeprefix("./")] = partial(_tarred_bytes, tarred, member)
    return members


def _tarred_bytes(tarred: Any, member: tarfile.TarInfo) -> bytes:
    return tarred.extractfile(member).read()


def _check_limits(count: int, size: int) -> None:
    if count > MOST_MEMBERS or size > MOST_BYTES:
        raise ValueError(f"it unpacks to over {MOST_MEMBERS:,} files or {MOST_BYTES:,} bytes")
