"""The engine inside a real site: the default one, holding one site's rows."""

from pathlib import Path

from unskew.core.streams import globals_restored
from unskew.core.weights import Update, Weights
from unskew.engines.jobs import Order, Share
from unskew.engines.remote.messages import ScoreRequest, TaskAnswer, TaskRequest
from unskew.engines.remote.versions import SiteState, Versions
from unskew.engines.simulator import Simulation
from unskew.engines.tuned.engine import TunedEngine
from unskew.federation.site import Task
from unskew.training import joint
from unskew.training.scores import Evaluation


class SiteEngine(TunedEngine):
    """The simulation's data lists every site, and only `index` has rows."""

    def __init__(self, simulation: Simulation, index: int, folder: Path, secret: bytes) -> None:
        super().__init__(simulation)
        self.host.secret = secret
        self.index = index
        self._versions = Versions(folder, self.device)
        self._version: int | None = None  # of the state in memory
        self._exchange: joint.Exchange = lambda part: part

    def answer(self, request: TaskRequest, task: Task, exchange: joint.Exchange) -> TaskAnswer:
        self._versions.forget_before(request.floor)
        self._go_to(request.version)
        if request.round != self.round:
            self.begin_round(request.round)
        self.part = request.part - 1
        self.begin_part()
        self.fits[self.index], self._exchange = request.fits, exchange
        self.loss_sum, self.loss_rows, self.cost.gradient_samples = 0.0, 0, 0
        before, self._version = self._state(), None  # a task that fails may leave half a change
        reply = self.ask(task, [self.index], request.arguments)[self.index]
        after = self._state()
        untouched = after.state is before.state and after.model is before.model
        self._version = request.version if untouched else self._versions.save(after)
        spent = self.cost.gradient_samples, self.loss_sum, self.loss_rows
        return TaskAnswer(reply, self._version, self.fits[self.index], *spent)

    def score(self, request: ScoreRequest) -> tuple[Evaluation, Weights]:
        """How this site's rows score, and the model that they were scored with."""
        self._go_to(request.version)
        own = self._state().model if request.personal else None
        model = own or request.model or self.setting.initial
        return self.evaluate(model, False, request.part, request.full), model

    def joint_gradients(self, shares: list[Share]) -> list[tuple[Update, float]]:
        (share,) = shares
        runner = self.plain_runner()
        with globals_restored(self.device):
            return [
                joint.site_gradient(runner, self.feeder, share.request, share.seed, self._exchange)
            ]

    def try_paths(self, order: Order, stackable: bool) -> str:
        return super().try_paths(order, stackable=False)

    def _state(self) -> SiteState:
        return SiteState(self.host.states.get(self.index), self.host.models.get(self.index))

    def _go_to(self, version: int) -> None:
        if version == self._version:
            return
        saved = self._versions.load(version)
        self.store.clear()
        if saved.state is not None:
            self.host.states[self.index] = saved.state
        if saved.model is not None:
            self.host.models[self.index] = saved.model
        self.host.memos.clear()
        self._version = version
