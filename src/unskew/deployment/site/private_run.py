"""A run's differential privacy at a real site, which relies on no check of the coordinator's."""

import hashlib
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from unskew.core.codec import encode
from unskew.core.errors import Diverged, InputError, Refusal
from unskew.data.names import header_key
from unskew.deployment.run_messages import TaskAnswer, TaskRequest
from unskew.deployment.setup_messages import OWN, RunSetup
from unskew.deployment.site.budget import RunBudget
from unskew.deployment.site.engine import SiteEngine
from unskew.deployment.site.ledger import PrivacyLedger
from unskew.deployment.site.stored_answers import StoredAnswers
from unskew.deployment.wire.frames import printable
from unskew.engines.private_tasks import keeps_its_model
from unskew.experiment import private
from unskew.experiment.prepare import PreparedRun
from unskew.experiment.statement import Terms
from unskew.federation.method import Method
from unskew.federation.site import Task
from unskew.training.joint import Exchange
from unskew.training.private.step import NotCovered


def check_private_run(prepared: PreparedRun, kind: type[Method] | None, setup: RunSetup) -> None:
    config = prepared.config
    if config.epsilon is None or kind is None:
        return
    if not setup.data.data_spec.holdout.by_coins:
        raise Refusal("It was asked for a private run on a split in which one row moves others.")
    try:
        private.check_method(config, kind, printable(setup.method.replace(OWN, ""), 60))
        private.check_options(config, kind)
        private.check_model(prepared)
    except InputError as error:  # which names only options and layers
        raise Refusal(str(error)) from None


class PrivateRun:
    """Without `--epsilon`, it passes all on as it is."""

    def __init__(
        self,
        prepared: PreparedRun,
        engine: SiteEngine,
        setup: RunSetup,
        folder: Path,
        ledger: PrivacyLedger,
        terms: Terms,
    ) -> None:
        self._engine, self._limit, context = engine, terms.max_epsilon, prepared.context
        self._budget: RunBudget | None = None
        if context.guarantee is not None and not context.hides_sites:
            column = engine.data.agreement.schema.reading.group
            group = header_key(column) if column and context.guarantee.unit == "group" else None
            self._budget = RunBudget(ledger, self._limit, context, engine.index, setup.run, group)
            self._stored = StoredAnswers(folder / "state")
            self._setup = hashlib.sha256(encode(vars(setup) | {"secret": None})).digest()

    def once(self, request: TaskRequest, work_out: Callable[[], TaskAnswer]) -> TaskAnswer:
        if self._budget is None:
            return work_out()
        asked = self._setup, replace(request, floor=0, settled=(-1, 0))
        return self._stored.once(request, hashlib.sha256(encode(asked)).digest(), work_out)

    def answer(self, request: TaskRequest, task: Task, exchange: Exchange) -> TaskAnswer:
        try:
            if self._budget is not None and not keeps_its_model(task):
                return self._charged(self._budget, request, task, exchange)
            if self._limit is not None:
                return self._unsent(request, task, exchange)
            return self._engine.answer(request, task, exchange)
        except NotCovered as error:
            raise Refusal(str(error)) from None

    def _charged(
        self, budget: RunBudget, request: TaskRequest, task: Task, exchange: Exchange
    ) -> TaskAnswer:
        tasks = self._engine.private
        assert tasks is not None
        budget.reserve(request)
        before = tasks.steps_taken
        try:
            answer = self._engine.answer(request, task, exchange)
        except Diverged:  # which the coordinator is told
            budget.charge(request, tasks.steps_taken - before)
            raise
        budget.charge(request, tasks.steps_taken - before)
        return answer

    def _unsent(self, request: TaskRequest, task: Task, exchange: Exchange) -> TaskAnswer:
        """Nothing comes back of training without noise, except that it is done."""
        if request.share is not None:
            raise Refusal("It was asked for a reply from training without noise.")
        try:
            answer = self._engine.answer(request, task, exchange)
        except Diverged:  # its reason may quote a loss
            raise Diverged("its own model has blown up") from None
        return TaskAnswer(None, answer.version, answer.fits, 0, 0.0, 0)
