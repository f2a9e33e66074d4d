"""The engine inside a real site: the default one, holding one site's rows."""

from pathlib import Path

import numpy as np

from unskew.core.runtime import Runtime
from unskew.core.streams import globals_restored
from unskew.core.tree import Tree
from unskew.core.weights import Update
from unskew.data.federated import Split
from unskew.engines.local import LocalEngine
from unskew.executors.base import ExecutorSetup
from unskew.executors.batched.executor import BatchedExecutor
from unskew.executors.guarded import GuardedExecutor
from unskew.executors.jobs import FitSpec, JointPart
from unskew.federation.site import Task
from unskew.learners.base import Learner
from unskew.outcomes.scores import Evaluation
from unskew.queries.scores import ScoreRequest
from unskew.queries.training import TaskAnswer, TaskRequest
from unskew.site.versions import SiteState, Versions
from unskew.training import joint
from unskew.training.requests import Fit, Validate, Validated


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
        super().__init__(GuardedExecutor(executor) if setup.net else executor, learner)
        self.site_context.secret = secret
        self.index = index
        self._versions = Versions(folder, self.device)
        self._version: int | None = None  # of the state in memory
        self._exchange: joint.Exchange = lambda part: part
        self._trained_on: list[np.ndarray] = []  # the rows of the task's fits
        self._validated = False  # whether it took a gradient on the validation rows

    def answer(self, request: TaskRequest, task: Task, exchange: joint.Exchange) -> TaskAnswer:
        self._versions.forget_before(request.floor)
        self._go_to(request.version)
        if request.round != self.round:
            self.begin_round(request.round)
        self.part = request.part - 1
        self.begin_part()
        self.fits[self.index], self._exchange = request.fits, exchange
        self.loss_sum, self.loss_rows, self.cost.gradient_samples = 0.0, 0, 0
        self._trained_on, self._validated = [], False
        before, self._version = self._state(), None  # a task that fails may leave half a change
        shares = None if request.share is None else {self.index: request.share}
        reply = self.ask(task, [self.index], request.arguments, shares)[self.index]
        after = self._state()
        untouched = after.state is before.state and after.model is before.model
        self._version = request.version if untouched else self._versions.save(after)
        spent = self.cost.gradient_samples, self.loss_sum, self.loss_rows
        return TaskAnswer(reply, self._version, self.fits[self.index], *spent, self._people())

    def renumber(self, version: int) -> None:
        """Save the state of number `version` again, under the next."""
        self._versions.save(self._versions.load(version), even_if_unchanged=True)
        self._version = None

    def count_people(self) -> int:
        return _people_among(self.data.train, self.data.train.rows)

    def score(self, request: ScoreRequest) -> tuple[Evaluation, Tree]:
        """How this site's rows score, and the model that they were scored with."""
        self._go_to(request.version)
        own = self._state().model if request.personal else None
        model = next(m for m in (own, request.model, self.learner.initial) if m is not None)
        return self.evaluate(model, False, request.part, request.full, request.threshold), model

    def _people(self) -> int | None:
        """Count the people whose gradients the latest task took, if it took any."""
        if self._trained_on:
            return _people_among(self.data.train, np.concatenate(self._trained_on))
        held = self.data.validation
        return _people_among(held, held.rows) or None if self._validated else None

    def _spec(self, site: int, fit: Fit) -> FitSpec:
        spec = super()._spec(site, fit)
        self._trained_on.extend(spec.batches)
        return spec

    def _validate(self, requests: dict[int, Validate]) -> dict[int, Validated]:
        self._validated |= requests[self.index].gradient
        return super()._validate(requests)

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


def _people_among(split: Split, rows: np.ndarray) -> int:
    return len(np.unique(rows if split.groups is None else split.groups[rows]))
