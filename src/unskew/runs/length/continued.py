"""The loop of a run that continues from its search's best trial."""

import time
from contextlib import closing

from unskew.core.tree import Tree
from unskew.runs.files.names import CHECKPOINT
from unskew.runs.length.kept_rounds import KeptRounds
from unskew.runs.loop import Loop


class ContinuedLoop(Loop):
    """Takes over the rounds that the trial kept, and trains the others.

    It always trains its last round, since the method's `finish` goes on from within that one.
    """

    def train(self, title: str) -> None:
        with closing(KeptRounds(self._folder / CHECKPOINT, self._engine)) as self._kept:
            super().train(title)

    def _set_up(self, started: bool) -> None:
        if not started and self._is_next_kept():  # the first round comes with the set-up's results
            self._engine.begin_round(0)
        else:
            super()._set_up(started)

    def _next_round(self) -> Tree:
        if not self._is_next_kept():
            return super()._next_round()
        self._last_whole = self.position.state
        ended = self._kept.take_over(self.position.rounds + 1)
        self._origin = time.monotonic() - max(ended.seconds, self.position.seconds)
        return ended.state

    def _is_next_kept(self) -> bool:
        return self.position.rounds + 1 in self._kept and not self._is_last()
