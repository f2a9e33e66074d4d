"""A comparison's runs on a core each."""

import json
import os
import signal
import subprocess
import sys

import pytest

import unskew
from tests.helpers import assert_same_weights
from tests.processes import until
from unskew.study.metrics import rounds_logged

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks runs")
OPTIONS = {"methods": "fedavg,scaffold", "clients": 4, "device": "cpu", "quiet": True}


def test_runs_in_their_own_processes_equal_those_on_one_core(tmp_path):
    class Signed(unskew.FedAvg):
        def start(self, fed):
            fed.note(f"process {os.getpid()}")
            return fed.initial

    options = OPTIONS | {"methods": ["scaffold", Signed], "seeds": [0, 1], "rounds": 2}
    forked, plain = (unskew.compare(**options, workers=n, out=tmp_path / str(n)) for n in (2, 1))
    for ours, theirs in zip(forked.runs, plain.runs, strict=True):
        assert_same_weights(ours, theirs)
    assert f"process {os.getpid()}" in plain.runs[1].summary.notes
    assert f"process {os.getpid()}" not in forked.runs[1].summary.notes


def test_an_error_in_one_run_reaches_the_caller(tmp_path):
    class Broken(unskew.FedAvg):
        def round(self, model, fed):
            raise LookupError("no such thing")

    with pytest.raises(LookupError, match="no such thing"):
        unskew.compare(**OPTIONS | {"methods": ["fedavg", Broken]}, workers=2, out=tmp_path)


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_a_stopped_comparison_leaves_no_process_behind_and_resumes(how, tmp_path):
    words = (
        "--methods fedavg,scaffold --clients 4 --rounds 25 --steps 5 --workers 2 --device cpu --out"
    )
    with subprocess.Popen(
        [sys.executable, "-m", "unskew", "compare", *words.split(), tmp_path]
    ) as p:
        until(lambda: any(rounds_logged(run) for run in tmp_path.glob("scaffold*")))
        p.send_signal(how)
    assert json.loads((tmp_path / "summary.json").read_text())["status"] == "interrupted"
    resumed = unskew.resume(tmp_path, quiet=True)  # a survivor would still hold the folder's lock
    unbroken = unskew.compare(**OPTIONS, rounds=25, steps=5, workers=1, out=tmp_path / "unbroken")
    for ours, theirs in zip(resumed.runs, unbroken.runs, strict=True):
        assert_same_weights(ours, theirs)
