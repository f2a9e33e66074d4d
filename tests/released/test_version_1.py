"""What version 1 stored still opens, resumes and repeats. `make_version_1.py` wrote it."""

import json
import shutil
from contextlib import closing
from pathlib import Path

import pandas as pd
import pytest
import safetensors.torch
import torch

import unskew
from tests.helpers import all_weights, assert_same_weights
from tests.processes import FORKS, Network, run_python
from tests.released.fixtures import ADDRESS, DOUBLES, HERE, SINGLES, plant_seed, replace_in, restore
from unskew.api.train import read_result
from unskew.training.step import Step

RUNS = sorted(path.name for path in (HERE / "v1" / "finished").iterdir())
METHODS = sorted(path.stem for path in (HERE / "v1" / "methods").glob("*.toml"))


@pytest.fixture
def stored(tmp_path, monkeypatch):
    root = restore("v1", tmp_path)
    shutil.copy(HERE / "program.py", root)
    monkeypatch.chdir(root)
    return root


@pytest.mark.parametrize("method", METHODS)
def test_every_methods_config_gives_the_released_weights(method, stored):
    result = unskew.run(f"methods/{method}.toml", out="again", quiet=True)
    released = safetensors.torch.load_file(f"methods/{method}.safetensors")
    torch.testing.assert_close(all_weights(result), released, rtol=0, atol=DOUBLES)


@pytest.mark.parametrize("name", RUNS)
def test_a_finished_run_opens_and_repeats(name, stored):
    saved = json.loads(Path(f"finished/{name}/summary.json").read_text())
    opened = unskew.resume(f"finished/{name}", quiet=True)
    assert opened.test.loss == saved["test"]["loss"]
    assert len(opened.metrics) == saved["rounds_done"]
    assert unskew.load(opened.folder, site="0").classes == [0, 1, 2, 3]
    again = unskew.run(opened.folder / "config.toml", out="again", quiet=True)
    assert_same_weights(again, opened, DOUBLES)
    assert again.cost == opened.cost
    assert again.test.loss == pytest.approx(opened.test.loss, abs=DOUBLES)


@pytest.mark.parametrize("name", RUNS)
def test_an_interrupted_run_resumes_where_it_was(name, stored, monkeypatch):
    steps, gradient = [], Step.gradient
    monkeypatch.setattr(Step, "gradient", lambda step: steps.append(1) or gradient(step))
    resumed = unskew.resume(f"interrupted/{name}", quiet=True)
    finished, redone = read_result(f"finished/{name}"), len(steps)
    assert_same_weights(resumed, finished, DOUBLES)
    assert resumed.cost == finished.cost
    if finished.summary.rounds_done > 1:
        assert resumed.summary.resumed_from == 2
    else:  # its snapshot holds 12 steps
        unskew.run(finished.folder / "config.toml", out="again", quiet=True)
        assert len(steps) - redone >= redone + 12


def assert_same_verdicts(comparison, saved):
    assert len(comparison.verdicts) == 3
    for ours, theirs in zip(comparison.verdicts, saved["verdicts"], strict=True):
        assert ours.model_dump(include=set(theirs)) == pytest.approx(theirs, abs=SINGLES)


def assert_repeats_verdicts(comparison, saved):
    """To one of a site's 60 rows, which the released code also flips on another processor."""
    keys = {"site", "method", "metric", "rows", "verdict", "alone", "score"}
    for ours, theirs in zip(comparison.verdicts, saved["verdicts"], strict=True):
        expected = {key: theirs[key] for key in keys}
        assert ours.model_dump(include=keys) == pytest.approx(expected, abs=1.01 / 60)


def test_a_comparison_opens_predicts_resumes_and_repeats(stored):
    saved = json.loads(Path("comparison/summary.json").read_text())
    opened = read_result("comparison")
    assert_same_verdicts(opened, saved)
    assert "fedavg" in opened.to_markdown()
    expected = pd.read_csv("predicted.csv")
    predicted = unskew.load("comparison").predict_frame("a.csv")[expected.columns]
    pd.testing.assert_frame_equal(predicted, expected, atol=SINGLES, check_dtype=False)
    assert_repeats_verdicts(
        unskew.compare("comparison/config.toml", out="again", quiet=True), saved
    )
    shutil.rmtree(opened.runs[-1].folder)
    assert_repeats_verdicts(unskew.resume("comparison", quiet=True), saved)


def test_a_diagnosis_repeats(stored):
    saved = json.loads(Path("diagnosis/diagnosis.json").read_text())
    again = unskew.diagnose(**saved["config"], out="again", quiet=True)
    assert json.loads((again.folder / "diagnosis.json").read_text()).keys() >= saved.keys()
    assert again.label_skew.p_value == pytest.approx(saved["label_skew"]["p_value"])
    for name, matrix in saved["matrices"].items():
        assert again.matrices[name] == pytest.approx(pd.DataFrame(matrix).to_numpy(), abs=SINGLES)


def test_a_real_study_resumes_at_the_coordinator_and_the_sites(stored):
    config = Path("served/interrupted/config.toml")
    with closing(Network(stored, None)) as network:
        replace_in(config, ADDRESS, network.address)
        for name in network.names:
            plant_seed(f"served/interrupted-{name}", name)
            network.join(name, state=f"served/interrupted-{name}", data=stored / f"{name}.csv")
        resumed = unskew.resume(config.parent, quiet=True)
    finished = read_result("served/finished")
    assert resumed.summary.resumed_from >= 2
    assert_same_weights(resumed, finished, SINGLES)
    assert resumed.cost == finished.cost
    ours, theirs = (unskew.load(f"served/{n}-a") for n in ("interrupted", "finished"))
    assert ours.predict_proba("b.csv") == pytest.approx(theirs.predict_proba("b.csv"), abs=SINGLES)


def test_a_users_program_prints_the_same_figures(stored):
    code = (
        "import contextlib, runpy, sys; sys.argv = ['program.py', 'printed']\n"
        "with open('now.json', 'w') as file, contextlib.redirect_stdout(file):\n"
        "    runpy.run_path('program.py', run_name='__main__')"
    )
    process = FORKS.Process(target=run_python, args=(code, stored))
    process.start()
    process.join()
    now, then = (json.loads(Path(name).read_text()) for name in ("now.json", "program.json"))
    assert now == pytest.approx(then, abs=DOUBLES)
