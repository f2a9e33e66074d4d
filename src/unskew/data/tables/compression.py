"""A file's bytes, whether or not it is compressed."""

import bz2
import gzip
import io
import lzma
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path, PurePosixPath
from typing import IO, Any

import pyarrow as pa

from unskew.core.errors import InputError, listed
from unskew.data import limits

ZIP = b"PK\x03\x04"
_DAMAGE = (OSError, EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, NotImplementedError)


@contextmanager
def unpacked(path: Path) -> Iterator[IO[bytes]]:
    """The content decides how it is unpacked, not the file's name."""
    limits.check(
        path.stat().st_size, limits.FILE_BYTES, f"{path} has {{}} bytes", "Use fewer rows."
    )
    try:
        with ExitStack() as stack:
            file = stack.enter_context(path.open("rb"))
            inner = _decompressor(file, path)
            if inner is None:
                yield file
            else:
                yield io.BufferedReader(_Limited(stack.enter_context(inner), file, path))
    except PermissionError:
        raise InputError(f"{path} may not be read. Check its permissions, or close it.") from None
    except _DAMAGE as error:
        raise InputError(f"{path} is damaged or cut short ({error}). Copy it again.") from None


def share_read(file: IO[bytes], path: Path) -> float:
    """How much of the file on disk is behind a stream that `unpacked` gave."""
    raw = getattr(file, "raw", None)
    return (raw.packed if isinstance(raw, _Limited) else file).tell() / path.stat().st_size


def check_unpacked(size: int, path: Path, limit: int | None = None) -> None:
    what = f"{path} unpacks to at least {{}} bytes"
    limits.check(size, limit or limits.UNPACKED_BYTES, what, "Use fewer rows.")


def _decompressor(file: io.BufferedReader, path: Path) -> Any:
    magic = file.peek(10)
    if magic.startswith(b"\x1f\x8b"):
        return gzip.open(file)
    if magic.startswith(b"BZh") and magic[4:10] == b"1AY&SY":
        return bz2.open(file)
    if magic.startswith(b"\xfd7zXZ\x00"):
        return lzma.open(file)
    if magic.startswith(b"\x28\xb5\x2f\xfd"):
        return pa.input_stream(file, compression="zstd")
    return _only_member(file, path) if magic.startswith(ZIP) else None


def _only_member(file: IO[bytes], path: Path) -> IO[bytes] | None:
    archive = zipfile.ZipFile(file)
    if "[Content_Types].xml" in archive.namelist():  # a workbook, which is read as it is
        file.seek(0)
        return None
    if "mimetype" in archive.namelist():
        raise InputError(f"{path} is an OpenDocument file. Save it as .xlsx or CSV.")
    members = [
        member
        for member in archive.infolist()
        if not member.is_dir() and not PurePosixPath(member.filename).name.startswith(".")
    ]
    if len(members) != 1:
        raise InputError(
            f"{path} holds {len(members)} files ({listed(m.filename for m in members)}). Unpack "
            "it, and give each table with its own --data."
        )
    if members[0].flag_bits & 1:
        raise InputError(f"{path} needs a password. Unpack it first.")
    check_unpacked(members[0].file_size, path)
    return archive.open(members[0])


class _Limited(io.RawIOBase):
    def __init__(self, inner: IO[bytes], packed: IO[bytes], path: Path) -> None:
        self._inner, self.packed, self._path, self._count = inner, packed, path, 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._inner.read(len(buffer))
        self._count += len(data)
        check_unpacked(self._count, self._path)
        buffer[: len(data)] = data
        return len(data)
