"""Dask, with real worker processes on loopback."""

import os
import random
import signal
import socket
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from distributed import Status

import unskew
from tests import nets
from tests.contract.test_contract import OPTIONS, SIZES, each_kind, in_double, normed_net, quick
from tests.helpers import assert_same_weights, clients, command
from tests.processes import until
from unskew.executors.cluster.connection import as_done, connected
from unskew.executors.cluster.worker_setup import claim_slot
from unskew.runs.files.metrics import rounds_logged

# One group, so that only one of pytest's processes starts a cluster.
pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("cluster")]

OWN_FILE = """
import torch, unskew

@unskew.record
class Pull:
    towards: unskew.Params

class Anchored(unskew.FedAvg):
    @unskew.task
    def train(self, site, model):
        end = yield unskew.Fit(model, self.direction, given=Pull(model.params * 0.5))
        return end.weights - model

    def direction(self, step):
        return step.gradient() + (step.params - step.given.towards)

def net(shape, classes):
    class Net(torch.nn.Linear):
        def forward(self, x):
            return super().forward(x.flatten(1))
    return Net(64, classes).double()
"""


@each_kind
def test_a_cluster_agrees_with_the_reference(method, run, on_cluster):
    options = OPTIONS | {"data": clients(SIZES), "model": in_double(normed_net(method))}
    options |= {"rounds": 2, "epochs": 1, "per_round": 3} | quick(method)
    if method == "stratify-single":  # every row is a task of its own
        options |= {"data": clients(SIZES[2:5]), "per_round": 3, "rounds": 1}
    spread, reference = run(**options, **on_cluster), run(**options, engine="serial")
    assert_same_weights(spread, reference, 1e-9)
    assert spread.cost == reference.cost


def test_scoring_is_spread_too(run, on_cluster, monkeypatch):
    monkeypatch.setattr("unskew.executors.cluster.executor.SCORING_PRODUCTS", 10**4)
    options = {"method": "finetune", "data": clients(SIZES), "model": nets.vector_net, "rounds": 1}
    spread, reference = run(**options, **on_cluster), run(**options, engine="serial")
    assert spread.test.loss == pytest.approx(reference.test.loss, abs=1e-5)


@pytest.mark.parametrize("seeds", [[0], [0, 1]], ids=["clients", "runs"])
def test_workers_need_none_of_the_users_files(seeds, on_cluster, tmp_path, monkeypatch):
    (code := tmp_path / "own.py").write_text(OWN_FILE)
    options = {"methods": [f"{code}:Anchored"], "model": f"{code}:net", "seeds": seeds}
    options |= {"data": clients(SIZES), "rounds": 2, "quiet": True}
    here = unskew.compare(**options, engine="serial", out=tmp_path / "here")
    from unskew.executors.cluster import worker_setup

    pack = worker_setup.WorkerSetup.__init__
    monkeypatch.setattr(worker_setup.WorkerSetup, "__init__", lambda *a: pack(*a) or code.unlink())
    there = unskew.compare(**options, **on_cluster, out=tmp_path / "there")
    assert not code.exists()
    for ours, theirs in zip(here.runs, there.runs, strict=True):
        assert_same_weights(theirs, ours, 1e-9)
        assert theirs.report.exists()


def test_a_finished_comparison_is_not_trained_again(on_cluster, tmp_path):
    options = {"methods": ["local", "fedavg"], "rounds": 1, "clients": 3, "out": tmp_path}
    first = unskew.compare(**options, **on_cluster, quiet=True)
    again = unskew.resume(tmp_path, quiet=True)
    assert [run.summary.seconds for run in again.runs] == [r.summary.seconds for r in first.runs]
    assert len(again.summary.verdicts) == 3


def test_a_lost_workers_work_is_redone(run, cluster, on_cluster, tmp_path):
    kills, rng = int(os.environ.get("UNSKEW_TEST_KILLS", 1)), random.Random(0)
    options = {"method": "scaffold", "data": clients(SIZES), "model": nets.batch_norm_net}
    options |= {"rounds": 2 * kills + 2, "batch_size": 8, "epochs": 4}
    with ThreadPoolExecutor() as pool:
        broken = pool.submit(run, **options, **on_cluster, out=tmp_path / "broken")
        for kill in range(kills):
            seen = rounds_logged(tmp_path / "broken")
            until(lambda seen=seen: broken.done() or rounds_logged(tmp_path / "broken") > seen)
            time.sleep(rng.uniform(0, 0.05))
            assert not broken.done(), f"only {kill} kills came in time"
            for nanny in cluster.cluster.workers.values():
                # Dask does not replace a worker that dies while it is still starting.
                if nanny.process.status is Status.running:
                    os.kill(nanny.pid, signal.SIGKILL)
        assert_same_weights(broken.result(), run(**options, **on_cluster))


def test_dask_leaves_the_global_generator_to_the_model(run, cluster, on_cluster):
    def states():
        return cluster.run(lambda: random.getstate()), random.getstate()

    run(**on_cluster, data=clients(SIZES), model="logreg", rounds=1)
    before = states()
    assert cluster.submit(list, range(100), pure=False).result()[-1] == 99
    assert states() == before


def test_without_a_scheduler_the_cluster_is_local(tmp_path):
    done = command("run", "--engine", "dask", "--workers", 1, "--rounds", 1, "--out", tmp_path)
    assert done.returncode == 0, done.stderr
    assert "Traceback" not in done.stderr


def test_a_cluster_without_workers_is_named(monkeypatch):
    def say(text):
        raise unskew.InputError(text)

    monkeypatch.setattr("unskew.executors.cluster.connection.POLLS_A_CENSUS", 1)
    with connected(None, 0) as client, pytest.raises(unskew.InputError, match="no workers"):
        list(as_done(client, [(abs, -1)], lambda: None, say))


def test_a_missing_scheduler_is_explained(run, monkeypatch):
    monkeypatch.setattr("unskew.executors.cluster.connection.CONNECT_SECONDS", 0.2)
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        with pytest.raises(unskew.InputError, match="No Dask scheduler answers"):
            run(engine="dask", scheduler=f"127.0.0.1:{unused.getsockname()[1]}")
    with pytest.raises(unskew.InputError, match="Add --engine dask"):
        run(scheduler="127.0.0.1:1")


def test_workers_on_one_machine_take_gpus_in_turn_and_a_lost_ones_is_reused(tmp_path):
    held = [claim_slot(tmp_path) for _ in range(3)]
    assert [slot for slot, _ in held] == [0, 1, 2]
    held[1][1].release()
    assert claim_slot(tmp_path)[0] == 1


@pytest.mark.parametrize(
    ("constant", "value", "message"),
    [
        ("VERSION_NAME", "not_installed:VERSION", "scheduler cannot import unskew"),
        ("VERSION_NAME", "sys:version", "scheduler runs unskew 3"),
        ("PYTHON", "3.9", r"worker at \S+ runs Python 3.1\d, and the study was started with 3.9"),
        ("MOST_BYTES", 1000, "cannot send its workers 4 GiB"),
    ],
)
def test_a_cluster_that_cannot_serve_is_refused_before_training(
    constant, value, message, run, on_cluster, monkeypatch, tmp_path
):
    monkeypatch.setattr(f"unskew.executors.cluster.worker_setup.{constant}", value)
    with pytest.raises(unskew.InputError, match=message):
        run(**on_cluster, data=clients(SIZES), rounds=1, out=tmp_path)
    assert rounds_logged(tmp_path) == 0
