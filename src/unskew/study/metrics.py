"""`metrics.jsonl`: a line for each round."""

import json
import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from unskew.study.names import METRICS

TAIL_BYTES = 4096


class MetricsLog:
    """Opens at the length that the checkpoint recorded, dropping the rounds to be replayed."""

    def __init__(self, folder: Path, length: int) -> None:
        self._file = (folder / METRICS).open("ab")
        self._file.truncate(min(length, self._file.tell()))

    def add(self, line: Mapping[str, Any]) -> None:
        self._file.write(json.dumps(line, allow_nan=False).encode() + b"\n")
        self._file.flush()

    def synced_length(self) -> int:
        os.fsync(self._file.fileno())
        return os.fstat(self._file.fileno()).st_size

    def close(self) -> None:
        self._file.close()


def read_metrics(folder: Path) -> list[dict[str, Any]]:
    path = folder / METRICS
    whole_lines = path.read_text().split("\n")[:-1] if path.is_file() else []
    return [json.loads(line) for line in whole_lines]


def rounds_logged(folder: Path) -> int:
    """By a run in another process. Only the end of the file is read."""
    with suppress(OSError, ValueError, IndexError), (folder / METRICS).open("rb") as file:
        file.seek(max(file.seek(0, os.SEEK_END) - TAIL_BYTES, 0))
        return json.loads(file.read().split(b"\n")[-2])["round"]
    return 0
