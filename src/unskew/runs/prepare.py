"""Preparing a run: from its resolved options and a description of its data, to its start."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields
from typing import Protocol, cast

import torch
from torch import Tensor

from unskew.core.errors import InputError, listed
from unskew.core.params import Params, layout_of
from unskew.core.runtime import Runtime
from unskew.core.weights import Weights
from unskew.data.federated import FederatedDataset
from unskew.data.splits.holdout import Holdout
from unskew.engines.base import BaseEngine
from unskew.executors.base import ExecutorSetup
from unskew.executors.hardware import cpu_has_bf16
from unskew.federation.context import UNLIMITED, RunContext
from unskew.federation.cost import Budget
from unskew.federation.method import Method
from unskew.federation.server import Federation
from unskew.learners.base import Learner
from unskew.learners.blend import BlendLearner
from unskew.learners.catalogue import LEARNERS
from unskew.learners.net import TorchLearner
from unskew.methods.catalogue import configure
from unskew.models.architecture import Architecture
from unskew.models.calling import Calling
from unskew.models.catalogue import Factory
from unskew.models.layers import layers_digest
from unskew.options.run import RunConfig
from unskew.outcomes.base import Outcome
from unskew.outcomes.own_loss import OwnLoss
from unskew.runs.dataset_info import DatasetInfo
from unskew.runs.functions import OwnFunctions
from unskew.runs.inputs import MODEL_CODE, MODEL_LAYERS, Inputs, label_of
from unskew.runs.privacy import coverage
from unskew.runs.trackers import check_trackers
from unskew.training.config import TrainConfig


@dataclass(frozen=True)
class RunSpec:
    """A run's resolved options, with the code and the files that they name."""

    config: RunConfig
    method: Method
    factory: Factory
    init: Mapping[str, Tensor] | None = None
    schedule: list[list[int]] | None = None
    fingerprints: dict[str, str] = field(default_factory=dict)
    functions: OwnFunctions = field(default_factory=OwnFunctions)

    @staticmethod
    def of(config: RunConfig, inputs: Inputs) -> "RunSpec":
        method = configure(inputs.method(config.method), label_of(config.method), config.param)
        functions = OwnFunctions.of(config, inputs)
        digests = inputs.fingerprints(config.method) | functions.digests
        named = inputs.factory, inputs.init, inputs.schedule
        return RunSpec(config, method, *named, digests, functions)


NewEngine = Callable[["PreparedRun", Runtime], BaseEngine]


@dataclass(frozen=True)
class PreparedRun:
    """A run that can start.

    `learner` is `net`, unless the method trains another kind of model. If that kind has no net in
    it, `net` is None, and the context has empty starting weights and an empty architecture.
    """

    config: RunConfig
    method: Method
    fingerprints: dict[str, str]
    info: DatasetInfo
    net: TorchLearner | None
    learner: Learner
    context: RunContext
    notes: list[str]
    new_engine: NewEngine
    functions: OwnFunctions = field(default_factory=OwnFunctions)

    def engine(self, runtime: Runtime | None = None) -> BaseEngine:
        return self.new_engine(self, runtime or Runtime())

    def executor_setup(self, data: FederatedDataset) -> ExecutorSetup:
        config = self.config
        choices = config.augmentation, config.precision, config.workers or 1, config.replay
        return ExecutorSetup(data, self.net, self.context, _device(config), *choices)

    @property
    def frozen_weights(self) -> dict[str, Tensor]:
        return self.net.frozen_weights() if self.net else {}


class Sites(Protocol):
    """Simulated sites or real ones."""

    def prepare(self, config: RunConfig) -> PreparedRun: ...


def prepare_run(
    spec: RunSpec, info: DatasetInfo, new_engine: NewEngine, net: TorchLearner | None = None
) -> PreparedRun:
    """The one set-up of a simulation, a coordinator and a site. `net` saves building it again."""
    config, method = spec.config, spec.method
    if len(info.schema.parts) > 1 and config.disturbs:
        raise InputError(
            "The data has several inputs, and --normalize, --augment and noise take one. Do that "
            "in the data set's __getitem__."
        )
    digests, notes = dict(spec.fingerprints), list(info.notes)
    learner: Learner
    if method.trains_net():
        net = net or _build_net(spec, info)
        learner = BlendLearner(net) if method.learner_name == BlendLearner.name else net
        notes += net.notes
        if MODEL_CODE in digests:
            digests[MODEL_LAYERS] = layers_digest(net.net.module)
    else:
        net = None
        learner = LEARNERS[method.learner_name](info.schema.shape, info.outcome.n_outputs)
    context = _context(spec, info, net)
    notes += _lone_rows(context) + _slow_precision(config) + coverage.delta_notes(context)
    return PreparedRun(
        config, method, digests, info, net, learner, context, notes, new_engine, spec.functions
    )


def checked(prepared: PreparedRun) -> PreparedRun:
    """Refuse, before any training, a run that could not go through."""
    check_trackers(prepared.config.track)
    coverage.check_model(prepared)
    prepared.method.check(Federation(prepared.engine()))
    if prepared.context.architecture.batch_norms and prepared.context.training.batch_size == 1:
        raise InputError(
            "BatchNorm needs batches of two or more. Raise --batch-size, or use group norm."
        )
    if prepared.info.outcome.kind == "survival" and prepared.context.training.batch_size == 1:
        raise InputError("Cox's loss compares the rows of a batch. Raise --batch-size, or drop it.")
    return prepared


def holdout_of(config: RunConfig) -> Holdout:
    fractions = config.test_fraction, config.validation_fraction or 0
    coins = config.epsilon is not None, config.coins_by_position
    return Holdout(*fractions, config.seed, config.folds, config.fold, *coins)


def _device(config: RunConfig) -> torch.device:
    """The device of this process. On a cluster only the workers use `--device`."""
    return torch.device("cpu" if config.engine == "dask" else config.device)


def _build_net(spec: RunSpec, info: DatasetInfo) -> TorchLearner:
    config, loss = spec.config, spec.functions.loss
    return TorchLearner(
        spec.factory,
        info.sample,
        info.outcome if loss is None else cast(Outcome, OwnLoss(info.outcome, loss)),
        config.seed,
        whole_numbers=info.whole_numbers and not config.disturbs,
        init=spec.init,
        device=_device(config),
        parts=info.schema.parts,
        made_up=not info.has_rows,
        readers=[spec.method, spec.functions],
    )


def _context(spec: RunSpec, info: DatasetInfo, net: TorchLearner | None) -> RunContext:
    config, schedule = spec.config, spec.schedule
    no_weights = Weights(Params(torch.empty(0, device=_device(config)), layout_of((), ())), {})
    shared = {option.name for option in fields(TrainConfig)} & RunConfig.model_fields.keys()
    return RunContext(
        names=info.names,
        sizes=info.train_sizes,
        initial=net.initial if net else no_weights,
        architecture=net.architecture if net else Architecture(Calling(info.outcome.n_outputs)),
        outcome=info.outcome,
        training=TrainConfig(**config.model_dump(include=shared, exclude_none=True)),
        rounds=config.rounds
        or (len(schedule) if schedule else 1 if config.converge else UNLIMITED),
        per_round=max(map(len, schedule)) if schedule else config.per_round or len(info.names),
        lr_decay=config.lr_decay,
        weighting=config.weighting,
        seed=config.seed,
        schedule=schedule,
        sampler=spec.functions.sampler,
        budget=Budget(config.budget_bytes, config.budget_gradients),
        classes=info.classes,
        input_shape=info.schema.shape,
        columns=info.schema.columns,
        lr_schedule=config.lr_schedule,
        lr_halvings=config.lr_halvings,
        schema=info.schema,
        secure=bool(config.secure_aggregation) and spec.method.at_real_sites(),
        min_cell=max([config.min_cell, *info.min_cells]),
        real_sites=bool(info.min_cells),
        by_files=bool(config.mailbox),
        reseeded=net.reseeded if net else None,
        guarantee=coverage.guarantee_of(config, spec.method, info.is_grouped),
    )


def _slow_precision(config: RunConfig) -> list[str]:
    here = config.device == "cpu" and config.engine in ("auto", "serial")
    if config.precision == "bf16" and here and not cpu_has_bf16():
        return ["This processor has no bf16 instructions, so --precision fp32 would be faster."]
    return []


def _lone_rows(context: RunContext) -> list[str]:
    if not context.architecture.batch_norms:
        return []
    lone = [name for name, size in zip(context.names, context.sizes, strict=True) if size == 1]
    note = (
        f"These sites have one training row, so their BatchNorm layers use the running "
        f"statistics: {listed(lone)}."
    )
    return [note] if lone else []
