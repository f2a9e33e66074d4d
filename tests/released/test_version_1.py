"""What version 1 stored still opens, resumes and repeats. `make_version_1.py` wrote it."""

import json
import shutil
import tomllib
from contextlib import closing
from dataclasses import replace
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
from unskew.data.schema.schema import Schema
from unskew.options.run import RunConfig
from unskew.runs.files.folders import check_same_run, check_same_schema
from unskew.runs.files.summary import write_summary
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


def test_the_command_that_began_a_run_continues_it_as_it_began(stored):
    options = tomllib.loads(Path("interrupted/scaffold/config.toml").read_text())
    del options["format"]
    for _ in range(2):  # the second time, today's code has written the folder
        result = unskew.run(**options, out="interrupted/scaffold", quiet=True)
        assert (result.summary.config["min_cell"], result.summary.resumed_from) == (0, 2)
    unskew.run(**options, secure_aggregation=False, out=result.folder, quiet=True)
    with pytest.raises(unskew.InputError, match="min_cell was 0 and is now 5"):
        unskew.run(**options, min_cell=5, out=result.folder, quiet=True)
    written = tomllib.loads((result.folder / "config.toml").read_text())
    assert written["format"] == 2 and "defaults" not in written


def test_an_edit_beyond_the_upgrade_step_is_still_noticed(stored):
    program = stored / "program.py"
    program.write_text(program.read_text().replace("0.5 * state.velocity", "0.6 * state.velocity"))
    with pytest.raises(unskew.InputError, match="the method's code has changed"):
        unskew.resume("interrupted/own", quiet=True)


def test_new_runs_from_old_configs_get_the_safe_default(stored):
    again = unskew.run("finished/scaffold/config.toml", out="again", quiet=True)
    assert again.summary.config["min_cell"] == 5
    assert unskew.resume("comparison", quiet=True).summary.config["min_cell"] == 0
    assert "min_cell" not in tomllib.loads(Path("comparison/recommended.toml").read_text())


def test_only_an_old_summarys_site_digests_are_passed_over(stored):
    folder = Path("served/interrupted")
    earlier = read_result(folder).summary
    keyed = dict.fromkeys(earlier.fingerprints, "keyed")
    assert earlier.config["secure_aggregation"] is False and "data of a" in keyed
    config = RunConfig.of(earlier.config).model_dump()
    check_same_run(folder, earlier, config, keyed)
    write_summary(folder, earlier.model_copy(update={"fingerprints": keyed}))
    with pytest.raises(unskew.InputError, match="the data of a has changed"):
        check_same_run(folder, read_result(folder).summary, config, keyed | {"data of a": "x"})


def test_another_schema_is_refused_by_name(stored):
    folder = Path("served/interrupted")
    earlier = read_result(folder).summary
    schema = Schema.from_json(earlier.inputs)
    number = next(feature for feature in schema.features if feature.kind == "number")
    category = next(feature for feature in schema.features if feature.kind == "category")

    def edited(feature, **changes):
        features = (replace(f, **changes) if f is feature else f for f in schema.features)
        return replace(schema, features=tuple(features))

    check_same_schema(folder, earlier, edited(number, mean=number.mean * (1 + 1e-9)))
    for changed, other in {
        f"scale of {number.name}": edited(number, mean=number.mean + number.deviation / 100),
        f"categories of {category.name}": edited(category, categories=category.categories[1:]),
        f"column {schema.features[0].name}": replace(schema, features=schema.features[1:]),
        "classes": replace(schema, classes=schema.classes[::-1]),
    }.items():
        with pytest.raises(unskew.InputError, match=f"the {changed}.*join --min-cell 0"):
            check_same_schema(folder, earlier, other)


def test_resuming_checks_the_schema(stored):
    path = Path("interrupted/scaffold/summary.json")
    saved = json.loads(path.read_text())
    saved["inputs"]["classes"].reverse()
    path.write_text(json.dumps(saved))
    with pytest.raises(unskew.InputError, match="the classes. Restore"):
        unskew.resume(path.parent, quiet=True)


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
            place = {"state": f"served/interrupted-{name}", "data": stored / f"{name}.csv"}
            network.join(name, **place)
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
