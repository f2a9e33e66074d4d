"""Writes version 1's fixtures. Run it with that release installed, never with later code.

python tests/released/make_version_1.py tests/released/v1
"""

import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import safetensors.torch

sys.path.insert(0, str(Path(__file__).parents[2]))
import unskew
from tests.contract.test_contract import OPTIONS, SIZES, quick
from tests.helpers import all_weights, clients
from tests.released.fixtures import ADDRESS, HERE, store
from tests.tables import patients
from unskew.methods.catalogue import METHODS

SMALL = {"data": "data.npz", "model": "nets.py:batch_norm_doubles", "workers": 1} | OPTIONS
RUNS = {
    "scaffold": {"method": "scaffold"},
    "local": {"method": "local", "param": {"keep_momentum": True}},
    "pfedsv": {"method": "pfedsv"},
    "stratify": {"method": "stratify"},
    "own": {"method": "program.py:Damped"},
}
LONG_FITS = {
    "stacked": {"method": "scaffold", "rounds": 1, "epochs": 4},
    "serial": {"method": "scaffold", "rounds": 1, "epochs": 4, "engine": "serial"},
}
TABLES = {"data": ["a.csv", "b.csv", "c.csv"], "label": "disease", "model": "mlp-small"}


def kill(options, out, moment, call):
    case = {"options": options | {"out": out}, "moment": moment, "call": call}
    crasher = [sys.executable, HERE.parent / "contract" / "crasher.py"]
    done = subprocess.run(crasher, input=json.dumps(case), text=True, capture_output=True)
    assert int(done.stdout) == -signal.SIGKILL, done.stderr


def make_runs():
    for name, own in (RUNS | LONG_FITS).items():
        options = SMALL | own | {"checkpoint_every": 1}
        unskew.run(**options, out=f"finished/{name}", quiet=True)
        moment = ("after a round", 3) if name in RUNS else ("in a fit", 12)
        kill(options, f"interrupted/{name}", *moment)


def make_methods():
    Path("methods").mkdir()
    for method, kind in METHODS.items():
        net = "layer_norm" if kind.fixed.get("batch_size") == 1 else "batch_norm"
        options = SMALL | quick(method) | {"model": f"nets.py:{net}_doubles"}
        with tempfile.TemporaryDirectory() as out:
            result = unskew.run(**options, out=out, quiet=True)
            shutil.copy(result.folder / "config.toml", f"methods/{method}.toml")
            safetensors.torch.save_file(all_weights(result), f"methods/{method}.safetensors")


def make_studies():
    options = TABLES | {"workers": 1, "quiet": True}
    unskew.compare(**options, methods="local,fedavg", folds=2, out="comparison")
    unskew.diagnose(**options, out="diagnosis")
    unskew.load("comparison").predict_frame("a.csv").to_csv("predicted.csv", index=False)


def make_real_study():
    def start(*words):
        return subprocess.Popen([sys.executable, "-m", "unskew", *words], stderr=subprocess.DEVNULL)

    start("certs", "--sites", "a,b,c", "--out", "certs").wait()
    for out in ("finished", "interrupted"):
        own = "--certs certs/{0} --state served/{1}-{0} --data {0}.csv --workers 1"
        sites = [start("join", ADDRESS, *own.format(name, out).split()) for name in "abc"]
        words = (
            f"serve --listen {ADDRESS} --certs certs/server --method scaffold --label disease "
            f"--model mlp-small --rounds 12 --epochs 8 --checkpoint-every 1 --out served/{out}"
        )
        server, log = start(*words.split()), Path("served", out, "metrics.jsonl")
        if out == "interrupted":
            while not log.exists() or log.read_text().count("\n") < 3:
                time.sleep(0.001)
            for process in (server, *sites):
                process.kill()
        for process in (server, *sites):
            process.wait()


if __name__ == "__main__":
    target = Path(sys.argv[1]).resolve()
    with tempfile.TemporaryDirectory() as root:
        os.chdir(root)
        shutil.copy(HERE.parent / "nets.py", root)
        shutil.copy(HERE / "program.py", root)
        np.savez_compressed("data.npz", **clients(SIZES))
        for seed, name in enumerate("abc"):
            patients(60, seed).to_csv(f"{name}.csv", index=False)
        make_runs()
        make_methods()
        make_studies()
        make_real_study()
        printed = subprocess.check_output([sys.executable, "program.py", "printed"], text=True)
        Path("program.json").write_text(printed)
        store(root, target, "printed", "program.py")
