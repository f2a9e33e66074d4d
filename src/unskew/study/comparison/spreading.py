"""Training a comparison's runs side by side: on this machine's cores, or on a cluster."""

from unskew.core import extras
from unskew.study.comparison.backend import Backend
from unskew.study.comparison.forked import ForkedBackend, worth_forking
from unskew.study.inputs import Inputs
from unskew.study.options.run import RunConfig
from unskew.study.staging import Stage
from unskew.study.summary import ComparisonSummary


def backend_for(summary: ComparisonSummary, inputs: Inputs) -> Backend:
    """It depends on the whole plan and not on what is left of it, so a resumed run repeats."""
    first = RunConfig.of(summary.runs[0].config)
    if first.engine == "dask" and len(summary.runs) > 1:
        extras.require("cluster", "--engine dask")
        from unskew.study.comparison.clustered import DaskBackend

        return DaskBackend(inputs, first)
    stage = Stage(inputs)
    if worth_forking(first, len(summary.runs), stage):
        return ForkedBackend(stage, first.workers or 1)
    return Backend(stage)
