"""A file's bytes, whether or not it is compressed."""

import bz2
import gzip
import io
import lzma
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path, PurePosixPath
from typing import IO, Any

import pyarrow as pa

from unskew.core.errors import InputError, listed
from unskew.data import limits

_DECOMPRESSORS: dict[str, Callable[[IO[bytes]], Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zst": partial(pa.input_stream, compression="zstd"),
}
NAME_IT = "If it is compressed, end its name with .gz, .bz2, .xz, .zst or .zip."
_DAMAGE = (OSError, EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, NotImplementedError)


@contextmanager
def unpacked(path: Path) -> Iterator[IO[bytes]]:
    """Open a file for reading, and unpack it if the end of its name says that it is compressed."""
    limits.check(
        path.stat().st_size, limits.FILE_BYTES, f"{path} has {{}} bytes", "Use fewer rows."
    )
    try:
        with ExitStack() as stack:
            file, suffix = stack.enter_context(path.open("rb")), path.suffix.lower()
            if suffix == ".zip" or suffix in _DECOMPRESSORS:
                inner = (
                    _only_member(file, path) if suffix == ".zip" else _DECOMPRESSORS[suffix](file)
                )
                yield io.BufferedReader(_Limited(stack.enter_context(inner), file, path))
            else:
                yield file
    except PermissionError:
        raise InputError(f"{path} may not be read. Check its permissions, or close it.") from None
    except _DAMAGE as error:
        raise InputError(
            f"{path} is damaged or cut short ({error}), or is not what its name says. Copy it "
            "again, or correct its name."
        ) from None


def share_read(file: IO[bytes], path: Path) -> float:
    """How much of the file on disk is behind a stream that `unpacked` gave."""
    raw = getattr(file, "raw", None)
    return (raw.packed if isinstance(raw, _Limited) else file).tell() / path.stat().st_size


def check_unpacked(size: int, path: Path, limit: int | None = None) -> None:
    what = f"{path} unpacks to at least {{}} bytes"
    limits.check(size, limit or limits.UNPACKED_BYTES, what, "Use fewer rows.")


def check_growth(size: int, packed_size: int, path: Path) -> None:
    """Refuse a small file that would fill the memory, long before it does."""
    limits.check(
        size,
        max(limits.SMALL_UNPACKED_BYTES, limits.UNPACKING_FACTOR * packed_size),
        f"From {packed_size:,} bytes, {path} unpacks to at least {{}}",
        "If it is the right file, give the table as CSV without compression.",
    )


def _only_member(file: IO[bytes], path: Path) -> IO[bytes]:
    archive = zipfile.ZipFile(file)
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
    check_growth(members[0].file_size, path.stat().st_size, path)
    return archive.open(members[0])


class _Limited(io.RawIOBase):
    """An unpacked stream that refuses to grow beyond the limits."""

    def __init__(self, inner: IO[bytes], packed: IO[bytes], path: Path) -> None:
        self._inner, self.packed, self._path, self._count = inner, packed, path, 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._inner.read(len(buffer))
        self._count += len(data)
        check_unpacked(self._count, self._path)
        check_growth(self._count, self.packed.tell(), self._path)
        buffer[: len(data)] = data
        return len(data)
