"""Output folders: claiming one, and refusing one that holds other work."""

import json
import re
import sqlite3
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import filelock

from unskew.core.errors import InputError
from unskew.core.files import PARTIAL_SUFFIX
from unskew.core.fingerprint import differ
from unskew.study.inputs import label_of
from unskew.study.names import CHECKPOINT, METRICS
from unskew.study.options.sites import SiteOptions
from unskew.study.summary import ComparisonSummary, RunSummary, read_summary

LOCK = ".lock"
HARDWARE = ("workers", "device")
FILES = ("data", "data_dir", "test", "init", "schedule")  # known by their digests, so they may move
FREE_TO_CHANGE = {
    "checkpoint_every",
    "scheduler",
    "track",
    *FILES,
    *HARDWARE,
    *SiteOptions.model_fields,
}


@contextmanager
def claimed(folder: Path) -> Iterator[None]:
    """Hold `folder` against other processes."""
    with writing(folder), filelock.FileLock(folder / LOCK, timeout=0):
        yield


@contextmanager
def writing(folder: Path) -> Iterator[None]:
    """Make `folder`, and explain any failure to write to it."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        yield
    except filelock.Timeout:
        raise InputError(
            f"Another process is working in {folder}. Wait for it, or stop it."
        ) from None
    except (OSError, sqlite3.OperationalError) as error:
        raise InputError(
            f"Could not write in {folder}: {error}. What was saved is intact. Free some space or "
            "fix the permissions, then run the command again."
        ) from error
    except sqlite3.DatabaseError as error:
        raise InputError(
            f"The checkpoint in {folder} is damaged ({error}). Delete its checkpoint folder to "
            "start that run again."
        ) from error


def earlier_work(folder: Path, kind: str) -> Any:
    """The summary of the run or comparison in `folder`, or None if the folder is free."""
    if not folder.exists():
        return None
    if not folder.is_dir():
        raise InputError(f"{folder} is a file. Give --out a folder.")
    summary: RunSummary | ComparisonSummary | None = read_summary(folder)
    if summary is not None and summary.kind == kind:
        return summary
    if any(p.name != LOCK and p.suffix != PARTIAL_SUFFIX for p in folder.iterdir()):
        content = f"a {summary.kind}" if summary else "other files"
        raise InputError(f"{folder} already holds {content}. Choose a new or empty --out.")
    return None


def has_progress(folder: Path) -> bool:
    summary = read_summary(folder)
    metrics = folder / METRICS
    ended = summary is not None and summary.status != "interrupted"
    has_rounds = metrics.is_file() and metrics.stat().st_size > 0
    return ended or has_rounds or any((folder / CHECKPOINT).glob("*"))


def check_same_run(
    folder: Path, earlier: RunSummary, config: Mapping[str, Any], fingerprints: Mapping[str, str]
) -> None:
    changed = differences(earlier.config, config) + [
        f"the {role} has changed"
        for role in sorted({*earlier.fingerprints, *fingerprints})
        if differ(earlier.fingerprints.get(role), fingerprints.get(role))
    ]
    if changed:
        raise InputError(
            f"{folder} holds a different run: {'; '.join(changed)}. Undo that, choose another "
            "--out, or delete that folder."
        )


def differences(before: Mapping[str, Any], now: Mapping[str, Any]) -> list[str]:
    old, new = _comparable(before), _comparable(now)
    return [
        f"{key} was {json.dumps(old.get(key))} and is now {json.dumps(new.get(key))}"
        for key in {**old, **new}
        if key not in FREE_TO_CHANGE and old.get(key) != new.get(key)
    ]


def identity(config: Mapping[str, Any]) -> str:
    """Equal for two configs that have no `differences`."""
    values = _comparable(config).items()
    return repr(sorted((k, v) for k, v in values if k not in FREE_TO_CHANGE and v is not None))


def _comparable(config: Mapping[str, Any]) -> dict[str, Any]:
    values = {key: value for key, value in config.items() if key != "param"}
    for key in {"model", "method"} & values.keys():
        values[key] = values[key] and label_of(values[key])
    return values | {f"param {key}": value for key, value in config.get("param", {}).items()}


def file_names(names: list[str]) -> list[str]:
    """Distinct names for `names` that are safe on any file system."""
    safe = [re.sub(r"[^\w.+-]+", "-", name).strip(".-")[:80] or "unnamed" for name in names]
    if len({name.casefold() for name in safe}) == len(safe):
        return safe
    return [f"{number}-{name}" for number, name in enumerate(safe)]
