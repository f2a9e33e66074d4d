"""The weights that the GC-Fed authors' code computes."""

import json
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file

import unskew
from tests import nets
from tests.helpers import ENGINES, command, cpu_plans

VECTORS = Path(__file__).parents[1] / "vectors" / "drift"
MANIFEST = json.loads((VECTORS / "cases.json").read_text())
CASES = {case["name"]: case for case in MANIFEST["cases"]}


def options_of(case, folder):
    (folder / "schedule.json").write_text(json.dumps(case["schedule"]))
    same = ("weighting", "rounds", "batch_size", "lr", "lr_decay", "momentum", "weight_decay")
    return {key: case[key] for key in same} | {
        "method": case["algorithm"],
        "epochs": case["local_epochs"],
        "data": VECTORS / "data.npz",
        "model": f"{nets.__file__}:vector_net",
        "init": VECTORS / "init.npz",
        "schedule": folder / "schedule.json",
        "out": folder / "out",
    }


def assert_matches(case, out):
    weights, expected = load_file(out / "model.safetensors"), np.load(VECTORS / case["expected"])
    assert weights.keys() == set(expected)
    for name, values in expected.items():
        np.testing.assert_allclose(weights[name], values, rtol=0, atol=MANIFEST["tolerance"])
    test = json.loads((out / "summary.json").read_text())["test"]
    assert test["accuracy"] == case["test_accuracy"]
    assert test["loss"] == pytest.approx(case["test_loss"], abs=1e-5)


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("case", CASES.values(), ids=list(CASES))
def test_weights_match_the_authors(case, engine, tmp_path):
    result = unskew.run(**options_of(case, tmp_path), **ENGINES[engine], param=case["params"])
    assert_matches(case, result.folder)
    assert cpu_plans(result) == (set() if engine == "serial" else {"stacked"})


def test_a_case_through_the_command_line(tmp_path):
    case = CASES["gcfed_lambda"]
    flags = [f"--{key.replace('_', '-')}={v}" for key, v in options_of(case, tmp_path).items()]
    params = [f"--param={key}={value}" for key, value in case["params"].items()]
    assert command("run", *flags, *params).returncode == 0
    assert_matches(case, tmp_path / "out")
