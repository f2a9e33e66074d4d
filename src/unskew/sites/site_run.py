"""One run at a site, set up from the coordinator's briefing and the operator's policy."""

import hmac
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path

import numpy as np

from unskew.core.files import write_json
from unskew.core.weights import Weights
from unskew.data.federated import Federated
from unskew.data.images import STEPS
from unskew.engines.remote.messages import (
    Refusal,
    ScoreAnswer,
    ScoreRequest,
    TaskAnswer,
    TaskRequest,
)
from unskew.engines.remote.site_engine import SiteEngine
from unskew.engines.remote.tasks import tasks_in, tasks_of
from unskew.methods.catalogue import configure
from unskew.models.catalogue import with_choices
from unskew.sites.holdings import placed
from unskew.sites.messages import SHARED_OPTIONS, Briefing
from unskew.sites.policy import Policy
from unskew.skew.diagnosis import diagnosing
from unskew.study.facts import Facts
from unskew.study.model_file import Recipe, save_model
from unskew.study.names import MODEL
from unskew.study.options.run import RunConfig
from unskew.study.predictions import write_predictions
from unskew.study.running import predictions_of
from unskew.study.staging import model_for, setting_of, simulation_of
from unskew.training.joint import Exchange
from unskew.training.scores import Evaluation

SCORES_FORMAT = 1


class SiteRun:
    def __init__(
        self,
        briefing: Briefing,
        policy: Policy,
        data: Federated,
        folder: Path,
        secret: bytes,
        hardware: dict[str, object],
    ) -> None:
        self.name, self._folder = briefing.run, folder
        self._index = briefing.names.index(data.names[0])
        shared = {key: briefing.options.get(key) for key in SHARED_OPTIONS}
        config = RunConfig.of(shared | hardware | {"model": briefing.model})
        if not set(config.augmentation) <= set(STEPS):
            raise Refusal("It was asked for an augmentation that it does not know.")
        kind = policy.method(briefing.method)
        method = None if kind is None else configure(kind, briefing.method, config.param)
        self._tasks = tasks_of(method) if method else tasks_in([diagnosing.__name__])
        choices = {"norm": config.norm, "dropout": config.dropout}
        factory = with_choices(policy.model(briefing.model), briefing.model, **choices)
        self._config, self._facts = config, Facts.of(data)
        self._model = model = model_for(config, data, factory, briefing.weights)
        everyone = replace(self._facts, names=briefing.names, train_sizes=briefing.sizes)
        simulation = simulation_of(
            config,
            placed(data, briefing.names, self._index),
            model,
            setting_of(config, everyone, model, None),
        )
        own_secret = hmac.digest(secret, briefing.run.encode(), "sha256")
        self._engine = SiteEngine(simulation, self._index, folder / "state", own_secret)
        self._open = ExitStack()
        self._open.enter_context(closing(self._engine.store))
        self._open.enter_context(self._engine.running())

    def answer(self, request: TaskRequest, exchange: Exchange) -> TaskAnswer:
        if request.task not in self._tasks:
            raise Refusal("It was asked for a task that is no part of the run's method.")
        return self._engine.answer(request, self._tasks[request.task], exchange)

    def score(self, request: ScoreRequest, by_class: bool) -> ScoreAnswer:
        evaluation, weights = self._engine.score(request)
        if request.full and request.part == "test":
            self._keep(evaluation, weights)
        if evaluation.logits is None or not by_class:
            return ScoreAnswer(**vars(evaluation.overall))
        rows = predictions_of(self._engine.data.part(request.part), evaluation)
        right = rows.label[rows.logits.argmax(1) == rows.label]
        counts = [np.bincount(y, minlength=len(self._facts.classes)) for y in (right, rows.label)]
        return ScoreAnswer(**vars(evaluation.overall), by_class=np.stack(counts))

    def close(self) -> None:
        self._open.close()

    def _keep(self, evaluation: Evaluation, weights: Weights) -> None:
        """The site's own copy of the result: its model, its scores and its predictions."""
        folder, facts = self._folder, self._facts
        folder.mkdir(parents=True, exist_ok=True)
        write_predictions(folder, {"test": predictions_of(self._engine.data.test, evaluation)})
        write_json(folder / "scores.json", {"format": SCORES_FORMAT, **vars(evaluation.overall)})
        recipe = Recipe.of(self._config, self._model)
        tensors = self._model.net.state_dict(weights)
        save_model(folder / MODEL, tensors, facts.classes, facts.inputs, recipe)
