"""A run killed with SIGKILL and resumed equals the unbroken one, bit for bit."""

import json
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import unskew
from tests import nets
from tests.contract.test_contract import OPTIONS, SIZES, every_method, normed_net, quick
from tests.helpers import DEVICE, ENGINES, assert_same_weights, clients
from unskew.executors.journal import Journal

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(sys.platform != "linux", reason="forks a process that has torch"),
    pytest.mark.xdist_group("crashes"),  # they share that process
]
both_engines = pytest.mark.parametrize("engine", ["serial", "auto-threads"])


@pytest.fixture(scope="module")
def kill():
    script = Path(__file__).with_name("crasher.py")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, script], **pipes) as crasher:

        def run_until_killed(options, out, moment, call):
            case = {"options": options | {"out": str(out)}, "moment": moment, "call": call}
            print(json.dumps(case), file=crasher.stdin, flush=True)
            assert int(crasher.stdout.readline()) == -signal.SIGKILL
            assert json.loads((out / "summary.json").read_text())["status"] == "interrupted"

        yield run_until_killed


@pytest.fixture
def options(tmp_path):
    np.savez(tmp_path / "data.npz", **clients(SIZES))
    own = {"data": str(tmp_path / "data.npz"), "model": f"{nets.__file__}:batch_norm_net"}
    return OPTIONS | own | {"device": DEVICE, "rounds": 5, "augment": True, "lr_decay": 0.9}


def assert_unbroken(resumed, unbroken):
    assert_same_weights(resumed, unbroken)
    assert resumed.cost == unbroken.cost
    timeless = [[line | {"seconds": 0} for line in r.metrics] for r in (resumed, unbroken)]
    assert timeless[0] == timeless[1]


@every_method
def test_killed_between_checkpoints(method, options, kill, run, tmp_path):
    engine = ["serial", "auto-threads"][len(method) % 2]  # a checkpoint holds no fit under way
    options["model"] = f"{nets.__file__}:{normed_net(method).__name__}"
    options |= {**quick(method), "rounds": 4, "epochs": 1, "checkpoint_every": 2, **ENGINES[engine]}
    kill(options, tmp_path / "broken", "after a round", 3)
    resumed = unskew.resume(tmp_path / "broken", quiet=True)
    assert resumed.summary.resumed_from == 2
    assert_unbroken(resumed, run(**options))


@pytest.mark.parametrize("call", [1, 6, 7, 10, 13])
def test_killed_while_writing_a_checkpoint(call, options, kill, run, tmp_path):
    options |= {"method": "scaffold", "checkpoint_every": 1, **ENGINES["auto"]}
    kill(options, tmp_path / "broken", "while writing", call)
    resumed = unskew.resume(tmp_path / "broken", quiet=True)
    assert resumed.summary.resumed_from == (call - 1) // 6  # four sites, the server, its curve
    assert_unbroken(resumed, run(**options))


@both_engines
@pytest.mark.parametrize("method", ["scaffold", "pooled", "fedprox+fedsam+ditto"])
def test_a_long_round_resumes_midway(method, engine, options, kill, run, tmp_path, monkeypatch):
    options |= {"method": method, "rounds": 1, "epochs": 4, **ENGINES[engine]}
    kill(options, tmp_path / "broken", "in a fit", 12)
    steps, enter = [], Journal.enter

    def counted(journal, job):
        entry = enter(journal, job)
        steps.append(entry.job.remaining)
        return entry

    monkeypatch.setattr(Journal, "enter", counted)
    resumed = unskew.resume(tmp_path / "broken", quiet=True)
    redone = sum(steps)
    assert_unbroken(resumed, run(**options))
    assert sum(steps) - redone >= redone + 12
