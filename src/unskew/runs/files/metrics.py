"""`metrics.jsonl`: a line for each round."""

import json
import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from unskew.core.files import write_atomic
from unskew.runs.files.names import METRICS

TAIL_BYTES = 4096


class MetricsLog:
    """Opens after the checkpoint's `rounds`, dropping those to be replayed and any damaged line."""

    def __init__(self, folder: Path, rounds: int, note: Callable[[str], None]) -> None:
        path = folder / METRICS
        kept = [line for line in read_metrics(folder) if line["round"] <= rounds] if rounds else []
        if lost := rounds - len(kept):
            note(
                f"{METRICS} had lost {lost} of its first {rounds} rounds, which the curves now lack. "
                "The model is not affected."
            )
        if path.exists():
            write_atomic(path, "".join(json.dumps(line) + "\n" for line in kept))
        self._file = path.open("ab")

    def add(self, line: Mapping[str, Any]) -> None:
        self._file.write(json.dumps(line, allow_nan=False).encode() + b"\n")
        self._file.flush()

    def synced_length(self) -> int:
        os.fsync(self._file.fileno())
        return os.fstat(self._file.fileno()).st_size

    def close(self) -> None:
        self._file.close()


def read_metrics(folder: Path) -> list[dict[str, Any]]:
    """The whole lines. A run that is under way, or a copy that was cut short, has others too."""
    path = folder / METRICS
    return _whole_lines(path.read_bytes()) if path.is_file() else []


def last_line(folder: Path) -> dict[str, Any]:
    """Empty if there is none. Only the end of the file is read."""
    with suppress(OSError, IndexError), (folder / METRICS).open("rb") as file:
        file.seek(max(file.seek(0, os.SEEK_END) - TAIL_BYTES, 0))
        return _whole_lines(file.read())[-1]
    return {}


def rounds_logged(folder: Path) -> int:
    """By a run in another process, or an earlier one."""
    return last_line(folder).get("round", 0)


def _whole_lines(content: bytes) -> list[dict[str, Any]]:
    lines = []
    for text in content.splitlines():
        with suppress(ValueError, RecursionError):
            lines.append(json.loads(text))
    return [line for line in lines if isinstance(line, dict) and "round" in line]
