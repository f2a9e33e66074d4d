"""A comparison's runs on a core each."""

import json
import os
import signal
import subprocess
import sys

import psutil
import pytest

import unskew
from tests.helpers import assert_same_weights
from tests.processes import until
from unskew.runs.files.metrics import rounds_logged

pytestmark = pytest.mark.slow

OPTIONS = {"methods": "fedavg,scaffold", "clients": 4, "device": "cpu", "quiet": True}


def waiting_for_a_worker(signal_file, in_worker=lambda: None):
    """A method that holds this process back until a worker has begun a run."""
    parent = os.getpid()

    class Waiting(unskew.FedAvg):
        def start(self, fed):
            fed.note("in the parent" if os.getpid() == parent else "in a worker")
            if os.getpid() == parent:
                until(signal_file.exists)
            else:
                signal_file.touch()
                in_worker()
            return fed.initial

    return OPTIONS | {"methods": [Waiting], "seeds": [0, 1], "rounds": 2}


def test_runs_in_their_own_processes_equal_those_on_one_core(tmp_path):
    options = waiting_for_a_worker(tmp_path / "begun")
    pooled, plain = (unskew.compare(**options, workers=n, out=tmp_path / str(n)) for n in (2, 1))
    for ours, theirs in zip(pooled.runs, plain.runs, strict=True):
        assert_same_weights(ours, theirs)
    assert ["in a worker" in run.summary.notes for run in pooled.runs] == [False, True]


def test_an_error_in_a_worker_reaches_the_caller_with_its_traceback(tmp_path):
    def look_up():
        raise LookupError("no such thing")

    with pytest.raises(LookupError, match="no such thing") as caught:
        unskew.compare(
            **waiting_for_a_worker(tmp_path / "begun", look_up), workers=2, out=tmp_path / "out"
        )
    assert "in look_up" in str(caught.value.__cause__)


def test_a_worker_that_dies_is_reported_and_its_run_is_made_up(tmp_path, capsys):
    options = waiting_for_a_worker(tmp_path / "begun", lambda: os._exit(9)) | {"quiet": False}
    result = unskew.compare(**options, workers=2, out=tmp_path / "out")
    assert [run.status for run in result.runs] == ["finished"] * 2
    assert "died" in capsys.readouterr().err


def test_a_method_that_a_worker_cannot_load_trains_here(tmp_path, capsys):
    def refuse():
        (tmp_path / "tried").touch()
        raise ImportError("no such module")

    class Unloadable:
        def __reduce__(self):
            return refuse, ()

    unloadable = Unloadable()

    class Waiting(unskew.FedAvg):
        def start(self, fed):
            until(lambda: unloadable and (tmp_path / "tried").exists())
            return fed.initial

    options = OPTIONS | {"methods": [Waiting], "seeds": [0, 1, 2], "rounds": 2, "quiet": False}
    result = unskew.compare(**options, workers=2, out=tmp_path / "out")
    assert [run.status for run in result.runs] == ["finished"] * 3
    assert "could not start (no such module)" in capsys.readouterr().err


def has_ended(process):
    """An orphan stays a zombie until the system's first process collects it."""
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_a_stopped_comparison_leaves_no_process_behind_and_resumes(how, tmp_path, monkeypatch):
    monkeypatch.setenv("LOKY_MAX_CPU_COUNT", "2")  # so that a worker is started early
    words = (
        "--methods fedavg,scaffold --clients 4 --rounds 15 --steps 5 --workers 2 --device cpu --out"
    )
    with subprocess.Popen(
        [sys.executable, "-m", "unskew", "compare", *words.split(), tmp_path]
    ) as p:
        until(lambda: any(rounds_logged(run) for run in tmp_path.glob("scaffold*")))
        workers = psutil.Process(p.pid).children(recursive=True)
        p.send_signal(how)
    assert workers
    until(lambda: all(map(has_ended, workers)))
    assert json.loads((tmp_path / "summary.json").read_text())["status"] == "interrupted"
    resumed = unskew.resume(tmp_path, quiet=True)
    unbroken = unskew.compare(**OPTIONS, rounds=15, steps=5, workers=1, out=tmp_path / "unbroken")
    for ours, theirs in zip(resumed.runs, unbroken.runs, strict=True):
        assert_same_weights(ours, theirs)
