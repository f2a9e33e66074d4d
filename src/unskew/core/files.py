"""Reading users' text files, and writing ours so that a crash never leaves half of one."""

import codecs
import hashlib
import json
import os
import re
import threading
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from unskew.core.errors import InputError, printable
from unskew.core.nesting import check_nesting

Model = TypeVar("Model", bound=BaseModel)

PARTIAL_SUFFIX = ".partial"
OTHERS = 0o077  # the permissions of all but a file's owner
TOML_BYTES, JSON_BYTES = 8 * 2**20, 64 * 2**20  # the largest files that a user may write
RECORD_BYTES = 2**30  # the largest JSON file of those that unskew writes, such as a summary

_CONTENT = re.compile(r"^[ \t]*+[^#\n]", re.MULTILINE)  # a line that is neither blank nor a comment
_UMASK_LOCK = threading.Lock()
_outer_umasks: list[int] = []  # one for each open `creating_privately`


def write_atomic(path: Path, content: bytes | str, mode: int | None = None) -> None:
    """Write a whole file or none. It gets the permissions in `mode`, if its disk keeps any."""
    partial = path.with_name(path.name + PARTIAL_SUFFIX)
    try:
        with partial.open("wb") as file:
            file.write(content.encode() if isinstance(content, str) else content)
            file.flush()
            os.fsync(file.fileno())
        if mode is not None:
            with suppress(OSError):
                partial.chmod(mode)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_json(path: Path, value: Any) -> None:
    write_atomic(path, json.dumps(value, indent=2, ensure_ascii=False, allow_nan=False) + "\n")


def restrict_to_owner(*paths: Path) -> None:
    """Take every permission on these files and folders away from all but their owner (POSIX)."""
    for path in paths if os.name == "posix" else ():
        try:
            if not path.is_symlink() and (mode := path.stat().st_mode) & OTHERS:
                path.chmod(mode & 0o700)
        except FileNotFoundError:  # a temporary file that has just gone
            continue
        except OSError as error:
            raise InputError(
                f"Others can read {path}, and that cannot be changed ({error.strerror}). Use a "
                "folder of your own, on a disk that keeps permissions."
            ) from None


@contextmanager
def creating_privately() -> Iterator[None]:
    """Within this block, the process makes folders with mode 700 and files with mode 600."""
    with _UMASK_LOCK:
        _outer_umasks.append(os.umask(OTHERS))
    try:
        yield
    finally:
        with _UMASK_LOCK:  # blocks may end in any order, and the last restores the first's mask
            os.umask(_outer_umasks.pop())


def existing_file(path: Path | str, role: str) -> Path:
    file = Path(path)
    if not file.is_file():
        problem = "is a folder, not a file" if file.is_dir() else "does not exist"
        raise InputError(f"The {role} {file} {problem}. Check the path.")
    return file


def read_toml(path: Path | str, role: str) -> dict[str, Any]:
    """Parse a user's TOML file. An error quotes the line at fault, and gives its likely fix."""
    text = read_text(path, role)
    try:
        return tomllib.loads(text)
    except ValueError as error:
        lines, place = text.rstrip().split("\n"), re.search(r"at line (\d+)", str(error))
        line = lines[min(int(place[1]), len(lines)) - 1 if place else -1]
        raise InputError(
            f"The {role} {path} is not valid TOML: {error}. {_toml_fix(line, str(error))}\n"
            f"  {printable(line.strip(), 200)}"
        ) from None


def _toml_fix(line: str, error: str) -> str:
    if set(line) & set("\xa0“”„‘’"):
        return "Replace the no-break spaces or curly quotes in this line:"
    if "\\" in line:
        return "In a path, write / in place of \\, on Windows too:"
    if "overwrite" in error:
        return 'A name may stand only once. Make one list of its values, as in ["a", "b"]:'
    return 'Correct this line. Text goes in quotes, as in name = "text":'


def read_text(path: Path | str, role: str, most_bytes: int | None = None) -> str:
    """Return the text of a TOML or JSON file, unless it is empty, too large or nested too deeply.

    A byte-order mark is honoured, and line ends are made plain.
    """
    file = existing_file(path, role)
    most_bytes = most_bytes or (JSON_BYTES if file.suffix.lower() == ".json" else TOML_BYTES)
    if (size := file.stat().st_size) > most_bytes:
        raise InputError(
            f"The {role} {path} has {size:,} bytes, and the limit is {most_bytes:,}. Check that it "
            "is the right file."
        )
    raw = file.read_bytes()
    wide = raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = raw.decode("utf-16" if wide else "utf-8-sig")
    except UnicodeDecodeError as error:
        line = raw[: error.start].count(b"\n") + 1
        raise InputError(
            f"Line {line} of the {role} {path} is not UTF-8. Save it as such."
        ) from None
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    if not _CONTENT.search(text):
        raise InputError(f"The {role} {path} is empty. Fill it in, or give the right file.")
    if text.lstrip().startswith("```"):
        raise InputError(f"The {role} {path} begins with Markdown's ```. Remove those lines.")
    check_nesting(text, f"The {role} {path}")
    return text


def read_json(path: Path | str, role: str, most_bytes: int = RECORD_BYTES) -> Any:
    try:
        return json.loads(read_text(path, role, most_bytes))
    except ValueError as error:
        raise InputError(f"The {role} {path} is not valid JSON: {error}. Correct it.") from None


def read_stored(path: Path, kind: type[Model], role: str, newest: int) -> Model:
    """Read a JSON file that unskew wrote, whose format is at most `newest`."""
    values = read_json(path, role)
    check_format(values.get("format") if isinstance(values, dict) else None, newest, path)
    try:
        return kind.model_validate(values)
    except ValidationError:
        raise InputError(f"{path} is damaged. Restore it from a backup.") from None


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def check_format(found: Any, newest: int, path: Path | str) -> None:
    if not isinstance(found, int) or not 1 <= found <= newest:
        raise InputError(
            f"{path} has format {found!r}, and this version reads up to {newest}. Upgrade unskew."
        )
