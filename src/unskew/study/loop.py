"""The run loop: rounds, evaluation and checkpoints."""

import time
from contextlib import closing
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from unskew.core.errors import Diverged, Interrupted
from unskew.core.tree import Tree, payload_bytes
from unskew.engines.simulator import Simulator
from unskew.federation.server import Federation
from unskew.study.checkpoints import Checkpoints
from unskew.study.metrics import MetricsLog
from unskew.study.progress import Progress
from unskew.study.staging import Staged
from unskew.study.summary import Divergence


@dataclass
class Position:
    """How far a run has come. `state` is that of the last good round."""

    state: Tree = None
    rounds: int = 0
    resumed_from: int = 0
    seconds: float = 0
    divergence: Divergence | None = None


class Loop:
    def __init__(self, staged: Staged, engine: Simulator, folder: Path, progress: Progress) -> None:
        self.position = Position()
        self._config, self._method = staged.config, staged.method
        self._engine = engine
        self._fed = Federation(engine)
        self._folder = folder
        self._progress = progress
        self._checkpoints = Checkpoints(engine, staged.config.checkpoint_every)

    def train(self, title: str) -> None:
        """Go on to the last round or to divergence, or raise `Interrupted` when asked to stop."""
        saved = self._checkpoints.restore()
        if saved is not None:
            self.position = Position(saved.state, saved.rounds, saved.rounds, saved.seconds)
            self._progress.say(f"{title}: resuming after round {saved.rounds}")
        position = self.position
        with (
            closing(MetricsLog(self._folder, saved.metrics_bytes if saved else 0)) as log,
            self._progress.run(title, position.rounds, self._config.rounds),
        ):
            try:
                if saved is None:
                    self._engine.begin_round(-1)
                    position.state = self._method.start(self._fed)
                    payload_bytes(position.state)  # refuse now what no checkpoint could hold
                self._rounds(log)
            except Diverged as error:
                position.divergence = Divergence(
                    round=position.rounds + 1, site=error.site, reason=error.reason
                )

    def _rounds(self, log: MetricsLog) -> None:
        position, stop = self.position, self._engine.simulation.stop
        origin = time.monotonic() - position.seconds
        while position.rounds < self._config.rounds:
            is_last = position.rounds + 1 == self._config.rounds
            line = self._round(is_last)
            position.seconds = time.monotonic() - origin
            log.add({"round": position.rounds, "seconds": round(position.seconds, 6), **line})
            self._progress.round_ended(line)
            stopping = stop.made and not is_last
            if stopping or self._checkpoints.is_due(position.rounds):
                length = log.synced_length()
                self._checkpoints.save(position.rounds, position.state, position.seconds, length)
            if stopping:
                raise Interrupted

    def _round(self, is_last: bool) -> dict[str, Any]:
        engine, method, position = self._engine, self._method, self.position
        engine.begin_round(position.rounds)
        state = method.round(position.state, self._fed)
        if is_last:
            state = method.finish(state, self._fed)
        model = method.global_model(state)
        if model is not None and not model.is_finite():
            raise Diverged("the global weights are no longer finite")
        line: dict[str, Any] = {"train_loss": engine.train_loss}
        every = self._config.eval_every
        if is_last or (every and (position.rounds + 1) % every == 0):
            scores = engine.evaluate(model, method.personal, "test", full=False).overall
            line |= {"test_accuracy": scores.accuracy, "test_loss": scores.loss}
        position.state, position.rounds = state, position.rounds + 1
        return line | asdict(engine.cost)
