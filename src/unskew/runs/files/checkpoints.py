"""When to checkpoint, and what a checkpoint holds besides the sites' state."""

import time
from pathlib import Path

from unskew.core.codec import CodecError, decode
from unskew.core.files import check_format
from unskew.core.store import Store
from unskew.core.tree import Tree, record

FORMAT = 1
KEY = "checkpoint"
SHORTEST_SECONDS, LONGEST_SECONDS = 1.0, 20.0
USUAL_WORK_PER_SAVE, LEAST_WORK_PER_SAVE = 100, 25


@record(tag="study.Checkpoint")
class Checkpoint:
    """The server's side after `rounds` whole rounds. It is committed with the sites' state."""

    rounds: int
    state: Tree
    engine: Tree
    seconds: float
    metrics_bytes: int
    dearest_stretch: float
    format: int = FORMAT


class Checkpoints:
    def __init__(self, store: Store, every: int | None) -> None:
        self._store = store
        self._every = every
        self._saved_at = time.monotonic()
        self._wait = SHORTEST_SECONDS

    def restore(self) -> Checkpoint | None:
        found: Checkpoint | None = self._store.get(KEY)
        if found is not None:
            check_format(found.format, FORMAT, "The checkpoint")
        return found

    def is_due(self, rounds_ended: int | None = None) -> bool:
        """At the end of a round or, without `rounds_ended`, partway through one."""
        waited = time.monotonic() - self._saved_at
        if self._every is None:
            return waited >= self._wait
        if rounds_ended is None:
            return waited >= max(self._wait, LONGEST_SECONDS)
        return rounds_ended % self._every == 0

    def save(self, checkpoint: Checkpoint) -> None:
        began = time.monotonic()
        self._store[KEY] = checkpoint
        self._store.commit()
        self._saved_at = time.monotonic()
        self._wait = wait_after(self._saved_at - began)


def drop_damaged_snapshots(folder: Path) -> int:
    """How many snapshots of long fits could not be read. Their fits are done again."""
    dropped = 0
    for snapshot in folder.rglob("*.job"):
        try:
            decode(snapshot.read_bytes())
        except CodecError:
            snapshot.unlink()
            dropped += 1
    return dropped


def wait_after(saving_seconds: float) -> float:
    """Aim for 1% of the time. Spend up to 4% to keep the gap short."""
    usual = min(max(USUAL_WORK_PER_SAVE * saving_seconds, SHORTEST_SECONDS), LONGEST_SECONDS)
    return max(usual, LEAST_WORK_PER_SAVE * saving_seconds)
