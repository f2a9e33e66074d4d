"""A run's differential privacy at a real site, which relies on no check of the coordinator's."""

from dataclasses import replace

from unskew.core.errors import Diverged, InputError, Refusal, printable
from unskew.data.names import header_key
from unskew.deployment.messages import RunSetup
from unskew.deployment.plans.plan import OWN
from unskew.deployment.site_process.engine import SiteEngine
from unskew.engines.private_tasks import keeps_its_model
from unskew.federation.method import Method
from unskew.federation.privacy import mechanism_at
from unskew.federation.site import Task
from unskew.privacy.accountant import Mechanism
from unskew.privacy.ledger import PrivacyLedger
from unskew.privacy.protections import Protections
from unskew.queries.training import TaskAnswer, TaskRequest
from unskew.runs.prepare import PreparedRun
from unskew.runs.privacy import coverage
from unskew.site.budget import RunBudget
from unskew.training.joint import Exchange
from unskew.training.private.step import NotCovered

LEAST_NOISE = 0.5  # times the clipping length. An update with less counts as having none


def check_private_run(prepared: PreparedRun, kind: type[Method] | None, setup: RunSetup) -> None:
    config = prepared.config
    if config.epsilon is None or kind is None:
        return
    if not setup.data.data.holdout.by_coins:
        raise Refusal("It was asked for a private run on a split in which one row moves others.")
    try:
        coverage.check_method(config, kind, printable(setup.method.replace(OWN, ""), 60))
        coverage.check_options(config, kind)
        coverage.check_model(prepared)
    except InputError as error:  # which names only options and layers
        raise Refusal(str(error)) from None


class PrivateRun:
    """Runs a site's tasks, and charges its ledger for them. Without `--epsilon` it only runs them."""

    def __init__(
        self,
        prepared: PreparedRun,
        engine: SiteEngine,
        run: str,
        ledger: PrivacyLedger,
        rules: Protections,
    ) -> None:
        self._engine, self._is_private, context = engine, rules.noise, prepared.context
        self._budget: RunBudget | None = None
        if context.guarantee is not None and not context.hides_sites:
            column = engine.data.agreement.schema.reading.group
            group = header_key(column) if column and context.guarantee.unit == "group" else None
            self._budget = RunBudget(ledger, rules.max_epsilon, context, engine.index, run, group)

    @property
    def is_charged(self) -> bool:
        return self._budget is not None

    @property
    def mechanism(self) -> Mechanism:
        """The noised steps that the whole run takes at this site, if it is charged."""
        return mechanism_at(self._engine.context, self._engine.index)

    def answer(self, request: TaskRequest, task: Task, exchange: Exchange) -> TaskAnswer:
        try:
            if self._is_private and (self._engine.private is None or keeps_its_model(task)):
                return self._unsent(request, task, exchange)
            if self._budget is not None:
                return self._charged(self._budget, request, task, exchange)
            return self._engine.answer(request, task, exchange)
        except NotCovered as error:
            raise Refusal(str(error)) from None

    def _charged(
        self, budget: RunBudget, request: TaskRequest, task: Task, exchange: Exchange
    ) -> TaskAnswer:
        engine, tasks = self._engine, self._engine.private
        assert tasks is not None
        budget.reserve(request)
        before = tasks.steps_taken
        try:
            answer = engine.answer(request, task, exchange)
        except Diverged:  # which the coordinator is told
            budget.charge(request, tasks.steps_taken - before)
            raise
        budget.charge(request, steps := tasks.steps_taken - before)
        noise, rate, _ = self.mechanism
        if noise >= LEAST_NOISE or not steps:
            return answer
        return replace(answer, people=round(engine.count_people() * (1 - (1 - rate) ** steps)))

    def _unsent(self, request: TaskRequest, task: Task, exchange: Exchange) -> TaskAnswer:
        """Train without noise. The answer is the same whatever happens, and so tells nothing."""
        if request.share is not None:
            raise Refusal("It was asked for a reply from training without noise.")
        try:
            version = self._engine.answer(request, task, exchange).version
        except Diverged as error:
            self._engine.runtime.announce(
                f"Its own model keeps its last weights, as {error.reason}."
            )
            version = request.version
        if version == request.version:
            self._engine.renumber(version)
        return TaskAnswer(None, request.version + 1, request.fits, 0, 0.0, 0)
