import json
import signal
import subprocess
import sys
import time

import pytest
from typer.testing import CliRunner

import unskew
from tests.helpers import command
from unskew.cli.main import app


def invoke(*words):
    return CliRunner().invoke(app, list(map(str, words)))


def test_help_imports_nothing_heavy():
    words = [sys.executable, "-X", "importtime", "-m", "unskew", "compare", "--help"]
    done = subprocess.run(words, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "typer" in imported and not imported & {"torch", "numpy", "pandas", "matplotlib"}


@pytest.mark.parametrize(
    ("kind", "name", "params"),
    [
        ("methods", "fedprox", {"mu": 0.1}),
        ("datasets", "digits", {}),
        ("models", "resnet18", {"norm": "group"}),
        ("partitions", "dirichlet", {"alpha": 0.5}),
    ],
)
def test_list(kind, name, params):
    entries = {entry["name"]: entry for entry in json.loads(invoke("list", kind, "--json").stdout)}
    assert entries[name]["params"] == params
    assert entries[name]["about"] in invoke("list", kind).stdout


def test_results_go_to_stdout_and_progress_to_stderr(tmp_path):
    done = invoke(
        "compare", "--methods", "fedavg,gcfed", "--seed", 3, "--rounds", 2, "--out", tmp_path
    )
    assert done.exit_code == 0
    assert "seed 3" in done.stdout and done.stdout.endswith(f"{tmp_path / 'report.html'}\n")
    assert "gcfed, dirichlet:0.5, seed 3" in done.stderr


@pytest.mark.parametrize(
    "words",
    [
        ["run", "--lr", "fast"],
        ["run", "--method", "fedavgg"],
        ["run", "no.toml"],
        ["resume", "."],
        ["list", "x"],
    ],
)
def test_bad_input_is_one_line_and_status_2(words, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    done = invoke(*words)
    assert (done.exit_code, done.stdout, done.stderr.count("\n")) == (2, "", 1)
    assert not list(tmp_path.iterdir())


def test_a_mistake_in_own_code_names_its_line(tmp_path):
    lines = [
        "import unskew",
        "class M(unskew.FedAvg):",
        "  def direction(self, step): return 1 / 0",
    ]
    (tmp_path / "m.py").write_text("\n".join(lines))
    done = invoke("run", "--method", tmp_path / "m.py:M", "--out", tmp_path / "out")
    assert done.exit_code == 2
    assert "ZeroDivisionError: division by zero (m.py, line 3)" in done.stderr


def test_divergence_is_status_3(tmp_path):
    done = invoke("run", "--lr", 1000, "--out", tmp_path)
    assert done.exit_code == 3 and "Diverged in round 1 at client" in done.stderr


@pytest.mark.skipif(sys.platform == "win32", reason="sends a signal")
def test_ctrl_c_is_status_130(tmp_path):
    words = [sys.executable, "-m", "unskew", "run", "--rounds", "1000000", "--out", tmp_path]
    metrics = tmp_path / "metrics.jsonl"
    with subprocess.Popen(words, stderr=subprocess.PIPE, text=True) as process:
        while process.poll() is None and not (metrics.exists() and metrics.stat().st_size):
            time.sleep(0.05)
        process.send_signal(signal.SIGINT)
        assert f"unskew resume {tmp_path}" in process.communicate()[1]
    assert process.returncode == 130
    assert json.loads((tmp_path / "summary.json").read_text())["status"] == "interrupted"


def test_version():
    assert command("--version").stdout == f"unskew {unskew.__version__}\n"


def test_data_in_the_place_of_a_config_is_explained():
    done = invoke("diagnose", "a.csv", "b.csv")
    assert done.exit_code == 2 and "a.csv is data" in done.output
