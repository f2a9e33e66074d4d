"""Simulated sites: one data set, split among clients in this process."""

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
from unskew.options.run import RunConfig
from unskew.runs.dataset_info import DatasetInfo
from unskew.runs.inputs import Inputs
from unskew.runs.prepare import PreparedRun, RunSpec, checked, holdout_of, prepare_run
from unskew.runs.split import SplitSpec, split_dataset


class SimulatedSites:
    """It keeps the latest split and net, since the next method of a comparison shares them."""

    def __init__(self, inputs: Inputs) -> None:
        self.inputs = inputs
        self._latest: tuple[tuple[SplitSpec, str | None], PreparedRun] | None = None

    def prepare(self, config: RunConfig) -> PreparedRun:
        _check_engine(config)
        spec = RunSpec.of(config, self.inputs.with_model(config.model))
        split = replace(split_spec_of(config), own=spec.functions.partition)
        dataset, left_out = self.inputs.dataset, config.without_site
        if self._latest is not None and self._latest[0] == (split, left_out):
            latest = self._latest[1]
            net = latest.net if latest.config.model == config.model else None
            net = net if net and net.may_serve_again(spec.method) else None
            prepared = prepare_run(spec, latest.info, latest.new_engine, net)
            self._latest = (split, left_out), prepared
            return checked(prepared)
        if left_out is not None:
            dataset = without_site(dataset, left_out)
        data = split_dataset(dataset, split, self.inputs.init_schema)
        prepared = prepare_run(spec, DatasetInfo.of(data), partial(_engine, data))
        self._latest = (split, left_out), prepared
        return checked(prepared)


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
    elif config.device == "cuda" and prepared.net and config.cuda_graphs:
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
