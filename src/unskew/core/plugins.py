"""Loading a user's own code, named as `FILE.py:NAME` or `module:NAME`."""

import importlib
import re
import sys
import sysconfig
import traceback
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any

from unskew.core.errors import InputError, unknown
from unskew.core.files import existing_file

PREFIX = "unskew_plugin_"
_LIBRARY_FOLDERS = (
    str(Path(__file__).parents[1]),
    *(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")),
    "<",
)
_loaded: dict[str, tuple[Path, bytes, ModuleType]] = {}
_added: set[str] = set()  # to sys.path


def is_reference(text: str) -> bool:
    return ":" in text or text.endswith(".py")


def parts_of(name: str, base: Path = Path()) -> list[str]:
    """The parts of `a+b.py:C`. A plus within a file's path joins nothing."""
    ends_in_a_class = name.rpartition(":")[2].isidentifier()
    if ends_in_a_class and (file := file_of(name)) and (base / file).is_file():
        return [name]
    return re.findall(r"(?:^|\+)([\w-]*(?=\+|$)|[^<].*?:\w+(?=\+|$)|[^+]+)", name)


def file_of(reference: str) -> Path | None:
    source = reference.rpartition(":")[0]
    return Path(source) if source.endswith(".py") else None


def load(reference: str, role: str) -> Any:
    source, _, name = reference.rpartition(":")
    if not source or not name.isidentifier():
        raise InputError(f"Say which {role} in '{reference}' to use, as in my_file.py:NAME.")
    path = file_of(reference)
    try:
        module = _run_file(existing_file(path, f"{role} file")) if path else _import(source)
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"Loading {source} failed: {explain(error)}. Correct it.") from error
    if not hasattr(module, name):
        own = [
            k for k, v in vars(module).items() if getattr(v, "__module__", "") == module.__name__
        ]
        raise unknown(f"{role} in {source}:", name, own)
    return getattr(module, name)


def is_users(file: str) -> bool:
    return not file.startswith(_LIBRARY_FOLDERS)


def place_of(error: BaseException) -> str | None:
    """The deepest line of the user's own code that an exception passed through."""
    frames = traceback.extract_tb(error.__traceback__)
    own = [frame for frame in frames if is_users(frame.filename)]
    return f"{Path(own[-1].filename).name}, line {own[-1].lineno}" if own else None


def explain(error: BaseException) -> str:
    """An exception in one line."""
    text, place = f"{type(error).__name__}: {' '.join(str(error).split())}", place_of(error)
    return text.rstrip(".") + (f" ({place})" if place else "")


def _import(name: str) -> ModuleType:
    _make_importable(Path.cwd())
    return importlib.import_module(name)


def sources() -> dict[Path, bytes]:
    """The users' files that have run in this process."""
    return {path: source for path, source, _ in _loaded.values()}


def adopt(files: Mapping[Path, bytes]) -> None:
    """Run another process's `sources()`, on a cluster's worker that cannot see the files."""
    for path, source in files.items():
        _run_source(path, source)


def _run_file(path: Path) -> ModuleType:
    return _run_source(path.resolve(), path.read_bytes())


def _run_source(path: Path, source: bytes) -> ModuleType:
    # The name is stored with the file's records, so it must not depend on where the file lies.
    name = PREFIX + path.stem
    _make_importable(path.parent)
    if name in _loaded and _loaded[name][:2] == (path, source):
        return _loaded[name][2]
    module = sys.modules[name] = ModuleType(name)
    module.__file__ = str(path)
    exec(compile(source, path, "exec"), vars(module))
    _loaded[name] = (path, source, module)
    return module


@contextmanager
def path_restored() -> Iterator[None]:
    """Take users' folders off `sys.path` again, once their code has had its chance to import."""
    before = set(_added)
    try:
        yield
    finally:
        for folder in _added - before:
            _added.remove(folder)
            sys.path[:] = [entry for entry in sys.path if entry != folder]


def _make_importable(folder: Path) -> None:
    """Let the user's file import its neighbours, without shadowing installed packages."""
    if str(folder) not in sys.path:
        sys.path.append(str(folder))
        _added.add(str(folder))
