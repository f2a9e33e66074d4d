"""Setting a run up: its split, its model, its method and its engine."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from unskew.core.errors import InputError, listed
from unskew.data.federated import Federated
from unskew.data.partitions.spec import parse
from unskew.data.splitting import Division, divide
from unskew.engines.serial import SerialEngine
from unskew.engines.simulator import Simulation, Simulator
from unskew.engines.tuned.engine import TunedEngine
from unskew.federation.cost import Budget
from unskew.federation.method import Method
from unskew.federation.server import Federation
from unskew.federation.setting import UNLIMITED, Setting
from unskew.methods.catalogue import configure
from unskew.models.model import Model
from unskew.study.config import RunConfig
from unskew.study.inputs import Inputs, label_of
from unskew.training.feed import Feeder
from unskew.training.options import Training

ENGINES: dict[str, type[Simulator]] = {"auto": TunedEngine, "serial": SerialEngine}


@dataclass(frozen=True)
class Staged:
    """A run that has passed every check and can start."""

    config: RunConfig
    method: Method
    data: Federated
    model: Model
    setting: Setting
    fingerprints: dict[str, str]
    notes: list[str]

    def engine(self, **surroundings: Any) -> Simulator:
        config = self.config
        simulation = Simulation(
            self.data,
            self.model,
            self.setting,
            config.augmentation,
            config.precision,
            config.workers or 1,
            **surroundings,
        )
        return ENGINES[config.engine](simulation)


class Stage:
    """Sets up resolved runs, keeping the latest split and model for the next method."""

    def __init__(self, inputs: Inputs) -> None:
        self._inputs = inputs
        self._latest: tuple[Division, Federated, Model] | None = None

    def prepare(self, config: RunConfig) -> Staged:
        inputs = self._inputs
        data, model = self._split_and_model(config)
        method = configure(inputs.method(config.method), label_of(config.method), config.param)
        setting = _setting(config, data, model, inputs.schedule)
        fingerprints = inputs.fingerprints(config.method)
        staged = Staged(config, method, data, model, setting, fingerprints, data.notes)
        method.check(Federation(staged.engine()))
        return replace(staged, notes=data.notes + _lone_rows(setting, data))

    def _split_and_model(self, config: RunConfig) -> tuple[Federated, Model]:
        assert config.partition and config.clients
        division = Division(
            parse(config.partition),
            config.clients,
            config.min_size,
            config.test_fraction,
            config.validation_fraction or 0,
            config.normalize,
            config.seed,
            config.folds,
            config.fold,
        )
        if self._latest is None or self._latest[0] != division:
            data = divide(self._inputs.dataset, division)
            model = self._model(config, data)
            self._latest = division, data.to(model.device), model
        return self._latest[1:]

    def _model(self, config: RunConfig, data: Federated) -> Model:
        rows = np.resize(data.train.rows, 3)
        disturbed = config.normalize or config.augment or data.noise is not None
        return Model(
            self._inputs.factory,
            lambda dtype: Feeder(data, dtype).plain(data.train, rows),
            len(data.classes),
            config.seed,
            whole_numbers=data.train.x.dtype == torch.int64 and not disturbed,
            init=self._inputs.init,
            device=torch.device(config.device),
        )


def _setting(
    config: RunConfig, data: Federated, model: Model, schedule: list[list[int]] | None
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
        names=data.names,
        sizes=data.train.sizes.tolist(),
        initial=model.initial,
        architecture=model.architecture,
        training=training,
        rounds=config.rounds or (len(schedule) if schedule else UNLIMITED),
        per_round=max(map(len, schedule)) if schedule else config.per_round or len(data.names),
        lr_decay=config.lr_decay,
        weighting=config.weighting,
        seed=config.seed,
        schedule=schedule,
        budget=Budget(config.budget_bytes, config.budget_gradients),
        classes=data.classes,
        input_shape=data.input_shape,
        columns=data.columns,
    )


def _lone_rows(setting: Setting, data: Federated) -> list[str]:
    if not setting.architecture.batch_norms:
        return []
    if setting.training.batch_size == 1:
        raise InputError(
            "BatchNorm needs batches of two or more. Raise --batch-size, or use group norm."
        )
    lone = [data.names[site] for site in np.flatnonzero(data.train.sizes == 1)]
    note = (
        f"These sites have one training row, so their BatchNorm layers use the running "
        f"statistics: {listed(lone)}."
    )
    return [note] if lone else []
