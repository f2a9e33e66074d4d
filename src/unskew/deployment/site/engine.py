"""The engine inside a real site: the default one, holding one site's rows."""

from pathlib import Path

from unskew.core.runtime import Runtime
from unskew.core.streams import globals_restored
from unskew.core.tree import Tree
from unskew.core.weights import Update
from unskew.deployment.run_messages import ScoreRequest, TaskAnswer, TaskRequest
from unskew.deployment.site.versions import SiteState, Versions
from unskew.engines.local import LocalEngine
from unskew.executors.base import ExecutorSetup
from unskew.executors.batched.executor import BatchedExecutor
from unskew.executors.jobs import JointPart
from unskew.federation.site import Task
from unskew.learners.base import Learner
from unskew.outcomes.scores import Evaluation
from unskew.training import joint


class SiteEngine(LocalEngine):
    """The data in `setup` lists every site, and only `index` has rows."""

    def __init__(
        self,
        setup: ExecutorSetup,
        learner: Learner,
        runtime: Runtime,
        index: int,
        folder: Path,
        secret: bytes,
    ) -> None:
        executor = BatchedExecutor(setup, runtime)
        executor.may_stack = False
        super().__init__(executor, learner)
        self.site_context.secret = secret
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
        shares = None if request.share is None else {self.index: request.share}
        reply = self.ask(task, [self.index], request.arguments, shares)[self.index]
        after = self._state()
        untouched = after.state is before.state and after.model is before.model
        self._version = request.version if untouched else self._versions.save(after)
        spent = self.cost.gradient_samples, self.loss_sum, self.loss_rows
        return TaskAnswer(reply, self._version, self.fits[self.index], *spent)

    def score(self, request: ScoreRequest) -> tuple[Evaluation, Tree]:
        """How this site's rows score, and the model that they were scored with."""
        self._go_to(request.version)
        own = self._state().model if request.personal else None
        model = next(m for m in (own, request.model, self.learner.initial) if m is not None)
        return self.evaluate(model, False, request.part, request.full, request.threshold), model

    def _joint_gradients(self, parts: list[JointPart]) -> list[tuple[Update, float]]:
        (part,) = parts
        runner = self.executor.plain_runner()
        with globals_restored(self.device):
            return [
                joint.site_gradient(runner, self.loader, part.request, part.seed, self._exchange)
            ]

    def _state(self) -> SiteState:
        return SiteState(
            self.site_context.states.get(self.index), self.site_context.models.get(self.index)
        )

    def _go_to(self, version: int) -> None:
        if version == self._version:
            return
        saved = self._versions.load(version)
        self.store.clear()
        if saved.state is not None:
            self.site_context.states[self.index] = saved.state
        if saved.model is not None:
            self.site_context.models[self.index] = saved.model
        self.site_context.memos.clear()
        self._version = version
