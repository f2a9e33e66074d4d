"""Training a comparison's runs side by side: on this machine's cores or GPUs, or on a cluster."""

from unskew.comparison.backend import Backend
from unskew.comparison.pool import PoolBackend, pool_places
from unskew.comparison.workers import stop_spare
from unskew.core import extras
from unskew.core.errors import InputError
from unskew.options.run import RunConfig
from unskew.runs.files.summary import ComparisonSummary
from unskew.runs.inputs import Inputs
from unskew.runs.simulation import SimulatedSites


def backend_for(summary: ComparisonSummary, inputs: Inputs) -> Backend:
    """It depends on the whole plan and not on what is left of it, so a resumed run repeats."""
    configs = [run.config for run in summary.runs]
    with_net = (config for config in configs if inputs.method(config["method"]).trains_net())
    first = RunConfig.of(next(with_net, configs[0]))  # the net's size decides how many run at once
    if first.engine == "dask" and len(summary.runs) > 1:
        if first.callback:
            raise InputError(
                "On a cluster a comparison's runs train at the workers, out of --callback's reach. "
                "Drop it, or --engine dask."
            )
        extras.require("cluster", "--engine dask")
        from unskew.comparison.cluster import DaskBackend

        return DaskBackend(inputs, first)
    sites = SimulatedSites(inputs)
    if not first.callback and len(places := pool_places(first, len(summary.runs), sites)) > 1:
        return PoolBackend(sites, places)
    stop_spare()
    return Backend(sites)
