"""Setting a run up: its split, its model, its method and its engine."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

import numpy as np
import torch
from torch import Tensor

from unskew.core import extras
from unskew.core.errors import InputError, listed
from unskew.data.federated import Federated
from unskew.data.holding import Holdout
from unskew.data.partitions.spec import parse
from unskew.data.splitting import Division, divide
from unskew.engines.base import BaseEngine
from unskew.engines.hardware import cpu_has_bf16
from unskew.engines.serial import SerialEngine
from unskew.engines.simulator import Simulation, Simulator
from unskew.engines.tuned.engine import TunedEngine
from unskew.federation.cost import Budget
from unskew.federation.method import Method
from unskew.federation.server import Federation
from unskew.federation.setting import UNLIMITED, Setting
from unskew.methods.catalogue import configure
from unskew.models.catalogue import Factory
from unskew.models.model import Model
from unskew.study.facts import Facts
from unskew.study.inputs import Inputs, label_of
from unskew.study.options.run import RunConfig
from unskew.study.trackers import check_trackers
from unskew.training.feed import Feeder
from unskew.training.options import Training

SOFTMAX = "The model seems to end in a softmax, and will learn badly. Return its logits instead."
StagedT = TypeVar("StagedT", bound="Staged")


@dataclass(frozen=True)
class Staged(ABC):
    """A run that has passed every check and can start."""

    config: RunConfig
    method: Method
    facts: Facts
    model: Model
    setting: Setting
    fingerprints: dict[str, str]

    @abstractmethod
    def engine(self, **surroundings: Any) -> BaseEngine: ...

    @property
    def notes(self) -> list[str]:
        slips = [SOFTMAX] * self.setting.architecture.ends_in_softmax
        return self.facts.notes + slips + _lone_rows(self.setting) + _slow_precision(self.config)


@dataclass(frozen=True)
class Simulated(Staged):
    data: Federated

    def engine(self, **surroundings: Any) -> Simulator:
        config = self.config
        simulation = simulation_of(config, self.data, self.model, self.setting, **surroundings)
        if config.engine == "dask":
            from unskew.engines.cluster.engine import DaskEngine

            return DaskEngine(simulation, config.scheduler, config.device)
        return SerialEngine(simulation) if config.engine == "serial" else TunedEngine(simulation)


class Stager(Protocol):
    def prepare(self, config: RunConfig) -> Staged: ...


class Stage:
    """Sets up resolved runs, keeping the latest split and model for the next method."""

    def __init__(self, inputs: Inputs) -> None:
        self._inputs = inputs
        self._latest: tuple[Division, Federated, Facts, Model] | None = None

    def prepare(self, config: RunConfig) -> Simulated:
        inputs = self._inputs
        _check_engine(config)
        data, facts, model = self._split_and_model(config)
        method = configure(inputs.method(config.method), label_of(config.method), config.param)
        setting = setting_of(config, facts, model, inputs.schedule)
        fingerprints = inputs.fingerprints(config.method)
        return checked(Simulated(config, method, facts, model, setting, fingerprints, data))

    def _split_and_model(self, config: RunConfig) -> tuple[Federated, Facts, Model]:
        inputs, division = self._inputs, division_of(config)
        if self._latest is None or self._latest[0] != division:
            data = divide(inputs.dataset, division)
            model = model_for(config, data, inputs.factory, inputs.init)
            self._latest = division, data.to(model.device), Facts.of(data), model
        return self._latest[1:]


def checked(staged: StagedT) -> StagedT:
    check_trackers(staged.config.track)
    staged.method.check(Federation(staged.engine()))
    if staged.setting.architecture.batch_norms and staged.setting.training.batch_size == 1:
        raise InputError(
            "BatchNorm needs batches of two or more. Raise --batch-size, or use group norm."
        )
    return staged


def division_of(config: RunConfig) -> Division:
    assert config.partition and config.clients
    dealing = parse(config.partition), config.clients, config.min_size
    return Division(*dealing, config.normalize, holdout_of(config))


def holdout_of(config: RunConfig) -> Holdout:
    fractions = config.test_fraction, config.validation_fraction or 0
    return Holdout(*fractions, config.seed, config.folds, config.fold)


def model_for(
    config: RunConfig, data: Federated, factory: Factory, init: Mapping[str, Tensor] | None
) -> Model:
    rows = np.resize(data.train.rows, 3)
    return Model(
        factory,
        lambda dtype: Feeder(data, dtype).plain(data.train, rows),
        len(data.classes),
        config.seed,
        whole_numbers=has_whole_numbers(data) and not config.disturbs,
        init=init,
        device=torch.device("cpu" if config.engine == "dask" else config.device),
    )


def has_whole_numbers(data: Federated) -> bool:
    return data.train.x.dtype == torch.int64 and data.noise is None


def simulation_of(
    config: RunConfig, data: Federated, model: Model, setting: Setting, **surroundings: Any
) -> Simulation:
    choices = config.augmentation, config.precision, config.workers or 1
    return Simulation(data, model, setting, *choices, **surroundings)


def setting_of(
    config: RunConfig, facts: Facts, model: Model, schedule: list[list[int]] | None
) -> Setting:
    assert config.lr is not None
    training = Training(
        config.epochs,
        config.steps,
        config.batch_size,
        config.optimizer,
        config.lr,
        config.momentum,
        config.weight_decay,
        eps=config.eps,
    )
    return Setting(
        names=facts.names,
        sizes=facts.train_sizes,
        initial=model.initial,
        architecture=model.architecture,
        training=training,
        rounds=config.rounds or (len(schedule) if schedule else UNLIMITED),
        per_round=max(map(len, schedule)) if schedule else config.per_round or len(facts.names),
        lr_decay=config.lr_decay,
        weighting=config.weighting,
        seed=config.seed,
        schedule=schedule,
        budget=Budget(config.budget_bytes, config.budget_gradients),
        classes=facts.classes,
        input_shape=facts.input_shape,
        columns=facts.columns,
        lr_halvings=config.lr_halvings,
    )


def _check_engine(config: RunConfig) -> None:
    if config.engine == "sites":
        raise InputError("This config is for real sites. Give it to `unskew serve`.")
    if config.engine == "dask":
        extras.require("cluster", "--engine dask")
    elif config.scheduler:
        raise InputError("--scheduler names a Dask cluster. Add --engine dask, or drop it.")


def _slow_precision(config: RunConfig) -> list[str]:
    here = config.device == "cpu" and config.engine in ("auto", "serial")
    if config.precision == "bf16" and here and not cpu_has_bf16():
        return ["This processor has no bf16 instructions, so --precision fp32 would be faster."]
    return []


def _lone_rows(setting: Setting) -> list[str]:
    if not setting.architecture.batch_norms:
        return []
    lone = [name for name, size in zip(setting.names, setting.sizes, strict=True) if size == 1]
    note = (
        f"These sites have one training row, so their BatchNorm layers use the running "
        f"statistics: {listed(lone)}."
    )
    return [note] if lone else []
