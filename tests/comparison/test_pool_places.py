"""When a comparison gives each core whole runs, and when its runs share the cores in turn."""

import pytest

from unskew.comparison.pool import pool_places
from unskew.options.compare import NET_LIST
from unskew.options.run import RunConfig
from unskew.runs.inputs import Inputs
from unskew.runs.resolve import resolve_run
from unskew.runs.simulation import SimulatedSites

DEFAULT_RUNS = len([*NET_LIST, "auto"])  # of a comparison on images, with one seed


@pytest.mark.parametrize(
    ("runs", "cores", "processes"), [(DEFAULT_RUNS, 2, 2), (3, 2, 0), (DEFAULT_RUNS, 8, 0)]
)
def test_a_cnn_gets_a_process_a_core_if_its_runs_keep_them_busy(runs, cores, processes):
    given = {"data": "digits", "model": "simple-cnn", "workers": cores, "device": "cpu"}
    options = RunConfig.of(given)
    inputs = Inputs(options, {})
    places = pool_places(resolve_run(options, inputs), runs, SimulatedSites(inputs))
    assert places == [None] * processes
