"""The rounds of a search's trial, kept so that the run need not train them again.

A trial scores no test row, and goes on past its best round. So the run cannot simply resume it.
Instead the trial keeps what each round changed, and the run takes those rounds over one by one,
scoring each as if it had trained it. The results are those of a fresh run, bit for bit.
"""

from dataclasses import replace
from pathlib import Path

from unskew.core.store import Store
from unskew.core.tree import Tree, payload_bytes, record
from unskew.engines.base import BaseEngine, EngineState
from unskew.runs.files import checkpoints

FILE = "rounds.sqlite"
MOST_BYTES = 256 * 2**20  # of one trial. The run trains the rounds that did not fit.
ROOM = "room"  # the key of the bytes that may still be kept


@record(tag="runs.KeptRound")
class KeptRound:
    """The end of a round: the method's state, and the engine's with the changes to its store."""

    state: Tree
    engine: EngineState
    stored: dict[str, Tree]
    deleted: list[str]
    seconds: float  # from the start of the trial's first round


class KeptRounds:
    """A file of rounds, numbered from 1, for the trial or the run that `engine` trains."""

    def __init__(self, folder: Path, engine: BaseEngine) -> None:
        self._file = Store(folder / FILE, engine.device, budget=0)
        self._engine = engine

    def __contains__(self, number: int) -> bool:
        return str(number) in self._file

    def add(self, number: int, state: Tree, seconds: float) -> None:
        """Keep the round that has just ended, if all before it are kept and there is room."""
        store, room = self._engine.store, self._file.get(ROOM, MOST_BYTES)
        keys = store.take_changed_keys()
        if number == 1:  # the set-up may have ended before this process began
            keys |= set(store)
        if room <= 0 or (number > 1 and number - 1 not in self):
            return
        changed = sorted(keys - {checkpoints.KEY})
        stored, room = {}, room - payload_bytes(state)
        for key in changed:
            if key in store and room > 0:  # the store may hold far more than memory does
                stored[key] = store[key]
                room -= payload_bytes(stored[key])
        if room > 0:
            deleted = [key for key in changed if key not in store]
            ended = KeptRound(state, self._engine.snapshot(), stored, deleted, seconds)
            self._file[str(number)] = ended
        self._file[ROOM] = room

    def keep_no_more(self) -> None:
        self._file[ROOM] = 0

    def take_over(self, number: int) -> KeptRound:
        """Put the engine at the end of that round, and return it."""
        ended: KeptRound = self._file[str(number)]
        store, runtime = self._engine.store, self._engine.runtime
        store.update(ended.stored)
        for key in ended.deleted:
            store.pop(key, None)
        for note in ended.engine.notes:
            runtime.note(note)
        runtime.plans.update(ended.engine.plans)
        self._engine.restore(replace(ended.engine, plans=runtime.plans, notes=runtime.notes))
        return ended

    def commit(self) -> None:
        self._file.commit()

    def close(self) -> None:
        self._file.close()
