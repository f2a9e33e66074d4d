"""Simulated sites: one data set, split among clients in this process."""

import math
from dataclasses import replace
from functools import partial

from unskew.core import extras
from unskew.core.errors import InputError
from unskew.core.runtime import Runtime
from unskew.data.federated import FederatedDataset
from unskew.data.splits.partitions.spec import parse
from unskew.data.splits.without_site import without_site
from unskew.engines.local import LocalEngine
from unskew.executors.base import Executor
from unskew.executors.batched.executor import BatchedExecutor
from unskew.executors.graphs.executor import GraphExecutor
from unskew.executors.guarded import GuardedExecutor
from unskew.executors.serial import SerialExecutor
from unskew.learners.net import TorchLearner
from unskew.options.run import RunConfig
from unskew.runs.dataset_info import DatasetInfo
from unskew.runs.inputs import Inputs
from unskew.runs.prepare import NewEngine, PreparedRun, RunSpec, checked, holdout_of, prepare_run
from unskew.runs.split import SplitSpec, split_dataset

KEPT_CELLS = 2**24  # of the inputs in all the splits that are kept, unless there is just one

SplitKey = tuple[SplitSpec, str | None]  # and the site that is left out


class SimulatedSites:
    """Prepares runs on splits of one data set.

    It keeps the latest net and split, which the next method of a comparison shares. Of a small
    data set it keeps several splits, since every run is checked before any of them trains.
    """

    def __init__(self, inputs: Inputs) -> None:
        self.inputs = inputs
        self._splits: list[tuple[SplitKey, DatasetInfo, NewEngine]] = []  # the oldest first
        self._latest_net: tuple[tuple[SplitKey, str | None], TorchLearner] | None = None

    def prepare(self, config: RunConfig) -> PreparedRun:
        _check_engine(config)
        spec = RunSpec.of(config, self.inputs.with_model(config.model))
        key = replace(split_spec_of(config), own=spec.functions.partition), config.without_site
        net = None
        if self._latest_net is not None and self._latest_net[0] == (key, config.model):
            latest = self._latest_net[1]
            net = latest if latest.may_serve_again(spec.method) else None
        prepared = prepare_run(spec, *self._split(key), net)
        if prepared.net is not None:
            self._latest_net = (key, config.model), prepared.net
        return checked(prepared)

    def _split(self, key: SplitKey) -> tuple[DatasetInfo, NewEngine]:
        for kept, info, new_engine in self._splits:
            if kept == key:
                return info, new_engine
        (split, left_out), dataset = key, self.inputs.dataset
        if left_out is not None:
            dataset = without_site(dataset, left_out)
        data = split_dataset(dataset, split, self.inputs.init_schema)
        info, new_engine = DatasetInfo.of(data), partial(_engine, data)
        cells = (len(dataset.train) + len(dataset.test or ())) * math.prod(data.input_shape)
        self._splits.append((key, info, new_engine))
        del self._splits[: -max(KEPT_CELLS // max(cells, 1), 1)]
        return info, new_engine


def split_spec_of(config: RunConfig) -> SplitSpec:
    assert config.partition and config.clients
    clients = parse(config.partition), config.clients, config.min_size
    return SplitSpec(*clients, config.normalize, holdout_of(config), min_cell=config.min_cell)


def _engine(data: FederatedDataset, prepared: PreparedRun, runtime: Runtime) -> LocalEngine:
    config, setup = prepared.config, prepared.executor_setup(data)
    executor: Executor
    if config.engine == "dask" and prepared.net:
        from unskew.executors.cluster.executor import DaskExecutor

        executor = DaskExecutor(setup, runtime, config.scheduler, config.device)
    elif config.engine == "serial":
        executor = SerialExecutor(setup, runtime)
    elif config.device == "cuda" and prepared.net and config.replay:
        executor = GraphExecutor(setup, runtime)
    else:
        executor = BatchedExecutor(setup, runtime)
    if prepared.net and config.engine != "serial":
        executor = GuardedExecutor(executor, prepared.method)
    return LocalEngine(executor, prepared.learner)


def _check_engine(config: RunConfig) -> None:
    if config.engine == "sites":
        raise InputError("This config is for real sites. Give it to `unskew serve`.")
    if config.engine == "dask":
        extras.require("cluster", "--engine dask")
    elif config.scheduler:
        raise InputError("--scheduler names a Dask cluster. Add --engine dask, or drop it.")
