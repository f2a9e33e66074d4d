"""When to checkpoint, and what a checkpoint holds besides the sites' state."""

import time
from dataclasses import asdict

from unskew.core.tree import Tree, record
from unskew.engines.simulator import Simulator
from unskew.federation.engine import Cost
from unskew.study.config_file import check_format

FORMAT = 1
KEY = "checkpoint"
SHORTEST_SECONDS, LONGEST_SECONDS = 1.0, 20.0
USUAL_WORK_PER_SAVE, LEAST_WORK_PER_SAVE = 100, 25


@record
class Checkpoint:
    """The server's side after `rounds` rounds. It is committed together with the sites' state."""

    rounds: int
    state: Tree
    seconds: float
    metrics_bytes: int
    cost: dict[str, int]
    plans: dict[str, str]
    format: int = FORMAT


class Checkpoints:
    def __init__(self, engine: Simulator, every: int | None) -> None:
        self._engine = engine
        self._every = every
        self._saved_at = time.monotonic()
        self._wait = SHORTEST_SECONDS

    def restore(self) -> Checkpoint | None:
        found: Checkpoint | None = self._engine.store.get(KEY)
        if found is not None:
            check_format(found.format, FORMAT, "The checkpoint")
            self._engine.cost = Cost(**found.cost)
            self._engine.plans.update(found.plans)
        return found

    def is_due(self, rounds: int) -> bool:
        if self._every is not None:
            return rounds % self._every == 0
        return time.monotonic() - self._saved_at >= self._wait

    def save(self, rounds: int, state: Tree, seconds: float, metrics_bytes: int) -> None:
        engine, began = self._engine, time.monotonic()
        cost = asdict(engine.cost)
        engine.store[KEY] = Checkpoint(rounds, state, seconds, metrics_bytes, cost, engine.plans)
        engine.store.commit()
        engine.journal.forget_finished_rounds()
        self._saved_at = time.monotonic()
        self._wait = wait_after(self._saved_at - began)


def wait_after(saving_seconds: float) -> float:
    """Aim for 1% of the time. Spend up to 4% to keep the gap short."""
    usual = min(max(USUAL_WORK_PER_SAVE * saving_seconds, SHORTEST_SECONDS), LONGEST_SECONDS)
    return max(usual, LEAST_WORK_PER_SAVE * saving_seconds)
