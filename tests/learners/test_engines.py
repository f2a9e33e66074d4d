"""`glm` and `boost` give one result here and at real sites, and resume exactly after SIGKILL."""

import os
import signal
from contextlib import closing
from itertools import count

import pytest
import torch

import unskew
from tests.helpers import assert_same_weights
from tests.learners.tables import TREES, patients, study
from tests.processes import FORKS, Network
from unskew.api.serve import serve
from unskew.core.store import Store
from unskew.federation.context import RunContext
from unskew.runs.files.checkpoints import Checkpoints

FITS = {"glm": {"method": "glm"}, "boost": TREES}
both_methods = pytest.mark.parametrize("method", FITS)


def saved(outcome, folder, frame):
    """The options of a study whose sites have a file each."""
    options = study(outcome, frame)
    for name, rows in options.pop("data").groupby(options.pop("site")):
        rows.drop(columns="site").to_csv(folder / f"{name}.csv", index=False)
    return options, [str(folder / f"{name}.csv") for name in "abc"]


def die_while_saving(options, call):
    write, calls = Store._write, count(1)

    def fatal(*args):
        write(*args)
        if next(calls) == call:
            os.kill(os.getpid(), signal.SIGKILL)

    Store._write, Checkpoints.is_due = fatal, lambda *_: True
    unskew.run(**options, quiet=True, workers=1)


@pytest.mark.parametrize(("method", "call"), [("glm", 5), ("boost", 14)])
def test_a_killed_fit_resumes_midway(method, call, run, tmp_path, monkeypatch):
    options, files = saved("three", tmp_path, patients(150))
    options |= FITS[method] | {"data": files}
    doomed = options | {"out": tmp_path / "broken"}
    (process := FORKS.Process(target=die_while_saving, args=(doomed, call))).start()
    process.join()
    assert process.exitcode == -signal.SIGKILL
    unbroken = run(**options)
    monkeypatch.setattr("unskew.methods.from_sums.FromSums.start", None)
    resumed = unskew.resume(tmp_path / "broken", quiet=True)
    assert_same_weights(resumed, unbroken)
    assert (resumed.cost, resumed.summary.tables) == (unbroken.cost, unbroken.summary.tables)


@pytest.fixture(scope="module")
def sites(tmp_path_factory):
    with closing(Network(tmp_path_factory.mktemp("sites"), [])) as network:
        nothing_rare = patients(1000)[6:]
        network.options, network.files = saved("survival", network.folder, nothing_rare)
        for name, file in zip(network.names, network.files, strict=True):
            network.join(name, "--stay", data=file, models=[])
        yield network


@pytest.mark.xdist_group("learners")
@pytest.mark.parametrize("secure", [False, True], ids=["plain", "masked"])
@both_methods
def test_real_sites_agree_with_simulation(method, secure, sites, run, tmp_path, monkeypatch):
    options = sites.options | FITS[method]
    served = serve(
        out=tmp_path / "served", quiet=True, secure_aggregation=secure, **sites.place, **options
    )
    monkeypatch.setattr(RunContext, "exposes_sites", not secure)  # so the simulation coarsens too
    simulated = run(data=sites.files, **options)
    tolerance = 1e-10 * (method == "glm" and secure)
    torch.testing.assert_close(served.state_dict(), simulated.state_dict(), rtol=0, atol=tolerance)
    assert served.test.c_index == pytest.approx(simulated.test.c_index)
    assert served.summary.tables.keys() == simulated.summary.tables.keys() != set()
