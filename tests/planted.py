"""A federation outside any run, and sites with planted differences."""

from contextlib import contextmanager

import numpy as np

from unskew.analyses.diagnosis import idle_engine
from unskew.federation.server import Federation
from unskew.options.files import IN_MEMORY
from unskew.options.run import RunConfig
from unskew.runs.inputs import Inputs
from unskew.runs.resolve import resolve_run
from unskew.runs.simulation import SimulatedSites


@contextmanager
def federation(arrays, **options):
    usual = {"model": "logreg", "workers": 1, "converge": False}  # as in a diagnosis
    config = RunConfig.of({"data": IN_MEMORY + "data", **usual, **options})
    inputs = Inputs(config, {IN_MEMORY + "data": arrays})
    with idle_engine(SimulatedSites(inputs).prepare(resolve_run(config, inputs))) as engine:
        yield Federation(engine)


def planted(skew=None, sites=4, rows=120, classes=4, width=6, seed=0):
    """Well-separated classes. The second half of the sites differs from the first by `skew`."""
    rng = np.random.default_rng(seed)
    client = np.repeat(np.arange(sites), rows)
    second = client >= sites // 2
    y = rng.integers(classes, size=len(client))
    if skew == "labels":
        y = np.where(rng.random(len(y)) < 0.85, y % 2 + 2 * second, y)
    x = 4 * np.eye(classes, width)[y] + rng.normal(size=(len(y), width))
    if skew == "features":
        x[second, -1] += 4
    if skew == "meaning":
        y = np.where(second, (y + 1) % classes, y)
    return {"x": x.astype(np.float32), "y": y, "client": client}
