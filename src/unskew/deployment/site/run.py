"""One run at a site, set up from the coordinator's `RunSetup` and the operator's policy."""

import hmac
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path

from unskew.core.errors import Refusal
from unskew.core.files import read_json, write_json
from unskew.core.runtime import Runtime
from unskew.core.tree import Tree
from unskew.data.federated import FederatedDataset, Part
from unskew.data.images import STEPS
from unskew.deployment.run_messages import ScoreAnswer, ScoreRequest, TaskAnswer, TaskRequest
from unskew.deployment.setup_messages import SHARED_OPTIONS, RunSetup, digest_of
from unskew.deployment.site.engine import SiteEngine
from unskew.deployment.site.ledger import PrivacyLedger
from unskew.deployment.site.min_cell import reported_scores
from unskew.deployment.site.policy import Policy
from unskew.deployment.site.private_run import PrivateRun, check_private_run
from unskew.deployment.site.site_data import placed
from unskew.deployment.tasks import tasks_in, tasks_of
from unskew.experiment.dataset_info import DatasetInfo
from unskew.experiment.model_file import save_model
from unskew.experiment.names import MODEL
from unskew.experiment.options.run import RunConfig
from unskew.experiment.predictions import write_predictions
from unskew.experiment.prepare import PreparedRun, RunSpec, prepare_run
from unskew.experiment.results import predictions_of
from unskew.experiment.statement import Terms, write_site_statement
from unskew.federation.server import Federation
from unskew.federation.site import Task
from unskew.methods.catalogue import configure
from unskew.methods.fedavg import FedAvg
from unskew.models.catalogue import with_choices
from unskew.outcomes.risks import without_clinical
from unskew.outcomes.scores import Evaluation, Scores
from unskew.skew.diagnosis import diagnose
from unskew.training.joint import Exchange

SCORES_FORMAT = 1
SCORES, MASKED = "scores.json", "secure_aggregation"


def was_masked(folder: Path) -> bool:
    """Whether the finished run in `folder` had secure aggregation."""
    return read_json(folder / SCORES, "site's scores").get(MASKED, False)


class SiteRun:
    def __init__(
        self,
        setup: RunSetup,
        policy: Policy,
        data: FederatedDataset,
        folder: Path,
        secret: bytes,
        hardware: dict[str, object],
        say: Callable[[str], None],
        terms: Terms,
        ledger: PrivacyLedger,
    ) -> None:
        self.name, self._folder, self._terms = setup.run, folder, terms
        index, secure = setup.names.index(data.names[0]), setup.data.data_spec.secure
        if setup.sizes[index] != len(data.train.rows):
            raise Refusal("It was told a number of training rows that is not its own.")
        shared = {key: setup.options.get(key) for key in SHARED_OPTIONS}
        config = RunConfig.of(
            shared | hardware | {"model": setup.model, "secure_aggregation": secure}
        )
        if not set(config.augmentation) <= set(STEPS):
            raise Refusal("It was asked for an augmentation that it does not know.")
        kind = policy.method(setup.method)
        method = FedAvg() if kind is None else configure(kind, setup.method, config.param)
        tasks = tasks_in([diagnose.__name__]) if kind is None else tasks_of(method)
        self._tasks = policy.allowed(tasks, secure)
        choices = {"norm": config.norm, "dropout": config.dropout}
        factory = with_choices(policy.model(setup.model), setup.model, **choices)

        def new_engine(prepared: PreparedRun, runtime: Runtime) -> SiteEngine:
            rows = prepared.executor_setup(placed(data, setup.names, index))
            own_secret = hmac.digest(secret, setup.run.encode(), "sha256")
            return SiteEngine(rows, prepared.learner, runtime, index, folder / "state", own_secret)

        info = replace(DatasetInfo.of(data), names=setup.names, train_sizes=setup.sizes)
        info = replace(info, min_cells=[terms.min_cell])
        spec = RunSpec(config, method, factory, setup.weights)
        self._prepared = prepare_run(spec, info, new_engine)
        if digest_of(self._prepared.net.frozen_weights()) != setup.frozen_digest:
            raise Refusal(
                "Its model's frozen weights differ from the coordinator's. Load the same ones "
                "everywhere, or send them with --init."
            )
        check_private_run(self._prepared, kind, setup)
        write_site_statement(folder, self._prepared, setup.run, data.names[0], terms)
        self._engine = new_engine(self._prepared, Runtime(announce=say))
        self.outcome, self.share = info.outcome, Federation(self._engine).share_of_all(index)
        self._private = PrivateRun(self._prepared, self._engine, setup, folder, ledger, terms)
        self._open = ExitStack()
        self._open.enter_context(closing(self._engine.store))
        self._open.enter_context(self._engine.running())

    def task(self, name: str) -> Task:
        if name not in self._tasks:
            raise Refusal("It was asked for a task that is no part of the run's method.")
        return self._tasks[name]

    def answer(self, request: TaskRequest, exchange: Exchange) -> TaskAnswer:
        """Worked out anew, and charged to the ledger if the run is private."""
        return self._private.answer(request, self.task(request.task), exchange)

    def answer_once(self, request: TaskRequest, exchange: Exchange) -> TaskAnswer:
        """As `answer`, but a private run repeats a stored one, which costs nothing."""
        return self._private.once(request, lambda: self.answer(request, exchange))

    def score(self, request: ScoreRequest) -> ScoreAnswer:
        """As much of the scores as the site's terms let out."""
        evaluation, model = self._engine.score(request)
        if request.full and request.part == "test":
            self._keep(evaluation, model, request.threshold)
        without_noise = self._terms.max_epsilon and model is not request.model  # its own model
        if without_noise or self._terms.keeps_scores:
            return ScoreAnswer(Scores(0, {}), {})
        split, scores = self._engine.data.part(request.part), evaluation.overall
        y, by_class = split.labels[split.rows], not self._terms.hides_labels
        summaries = {
            name: metric.summarize(evaluation.outputs, y)
            for name, metric in self._prepared.info.outcome.metrics.items()
            # Rows without a score of their own, such as a single one, still add to that of all.
            if name in scores.values and (scores[name], scores["loss"]) != (None, None)
            if by_class or not metric.reveals_labels
            if evaluation.outputs is not None
        }
        sums = {k: v for k, v in summaries.items() if v is not None}
        answer = ScoreAnswer(scores, sums, evaluation.risks)
        if not by_class:
            answer = ScoreAnswer(without_clinical(scores), sums)
        if min_cell := self._terms.min_cell:
            return reported_scores(answer, self.outcome, y, split.groups_of(split.rows), min_cell)
        return answer

    def close(self) -> None:
        self._open.close()

    def _keep(self, evaluation: Evaluation, model: Tree, threshold: float | None) -> None:
        """The site's own copy of the result: its model, its scores and its predictions."""
        folder, scores = self._folder, evaluation.overall
        folder.mkdir(parents=True, exist_ok=True)
        data, outcome = self._engine.data, self._prepared.info.outcome
        validation = self._engine.evaluate(model, False, "validation", False)
        parts: dict[Part, Evaluation] = {"test": evaluation, "validation": validation}
        write_predictions(
            folder, {k: predictions_of(data.part(k), v, outcome) for k, v in parts.items()}
        )
        values = {name: scores[name] for name in self._prepared.info.outcome.metrics}
        values |= scores.values | {"threshold": threshold}
        values |= {MASKED: self._prepared.context.secure}
        write_json(folder / SCORES, {"format": SCORES_FORMAT, "rows": scores.rows, **values})
        save_model(folder / MODEL, model, self._prepared, threshold)
