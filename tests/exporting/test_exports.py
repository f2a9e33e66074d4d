"""Exported models give `predict`'s numbers in onnxruntime and in XGBoost."""

from dataclasses import replace

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
import torch
from pytest import approx
from typer.testing import CliRunner

import unskew
from tests.helpers import clients
from tests.learners.tables import OUTCOMES, TREES, patients, study
from unskew.cli.main import app
from unskew.comparison.chosen_model import load_trained
from unskew.data.readers.new_rows import read_new_rows
from unskew.learners.alone.trees import boosting_path
from unskew.learners.blend import Blend, BlendLearner, Member
from unskew.learners.samples import Sample

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")  # of the unknown categories
GLM = {"method": "glm", "param": {"l2": 1}}


def new_patients():
    """With values between those of training, an unknown ward, and gaps where there were none."""
    rows = patients(200, seed=1)
    rows["age"] += np.arange(200) % 2
    rows.loc[10:15, "ward"] = ["Teeth", "HEART", "lung", "n/a", " Skin", "Unknown"]
    rows.loc[20:22, ["age", "code"]] = np.nan
    return rows.filter(["age", "chol", "seen", "ward", "code"])


def in_days(rows):
    return rows.assign(seen=(rows.seen - pd.Timestamp(0)).dt.days)


def as_matrix(rows):
    wards = {"Bone": 0, "Eye": 1, "Heart": 2, "Lung": 3, "Skin": 4}
    ward = rows.ward.str.strip().str.title().replace(["N/A", "Unknown"], None)
    codes = {
        "ward": ward.map(lambda name: wards.get(name, 5), na_action="ignore"),
        "code": rows.code.map({1: 0, 2: 1, 7: 2}),
    }
    return in_days(rows).assign(**codes).to_numpy(float)


def onnx_outputs(file, rows):
    onnx.checker.check_model(file, full_check=True)
    session = onnxruntime.InferenceSession(file)
    if isinstance(rows, np.ndarray):
        return session.run(None, {"x": rows})
    rows = in_days(rows) if "seen" in rows else rows
    columns = {
        entry.name: rows[entry.name].astype("string").to_numpy(object, na_value="")
        if entry.type == "tensor(string)"
        else rows[entry.name].to_numpy(float)
        for entry in session.get_inputs()
    }
    return session.run(None, columns)


def check_onnx(predictor, rows, tolerance=1e-6):
    prediction, *probabilities = onnx_outputs(predictor.export()[0], rows)
    if predictor.classes:
        assert prediction.tolist() == predictor.predict(rows).tolist()
        assert probabilities[0] == approx(predictor.predict_proba(rows), abs=tolerance)
    else:
        assert prediction == approx(predictor.predict(rows), abs=5 * tolerance, rel=0)


def check_xgboost(predictor, rows, matrix):
    xgboost = pytest.importorskip("xgboost")
    found = xgboost.Booster(model_file=predictor.export(model="xgboost")[0]).inplace_predict(matrix)
    if predictor.classes:
        expected = predictor.predict_proba(rows)
        assert found == approx(expected[:, 1] if found.ndim == 1 else expected, abs=1e-5)
    else:
        is_hazard = "survival" in repr(predictor)
        assert (np.log(found) if is_hazard else found) == approx(predictor.predict(rows), abs=1e-4)


@pytest.mark.parametrize("outcome", OUTCOMES)
def test_a_linear_model(outcome, run):
    check_onnx(unskew.load(run(**study(outcome), **GLM).folder), new_patients())


@pytest.mark.parametrize("outcome", OUTCOMES)
def test_trees(outcome, run):
    predictor, rows = unskew.load(run(**study(outcome), **TREES).folder), new_patients()
    check_onnx(predictor, rows)
    check_xgboost(predictor, rows, as_matrix(rows))


@pytest.mark.parametrize("outcome", ["three", "regression"])
def test_a_sites_own_trees(outcome, run):
    """They split on single inputs: one ward, or whether a ward or the cholesterol is missing."""
    options = study(outcome)
    trained = load_trained(run(**options, **TREES).folder, None)
    schema, rows = trained.schema, new_patients()
    x = read_new_rows(options["data"], schema, {}, None).x
    risk = x @ np.random.default_rng(0).normal(size=x.shape[1])
    y = np.digitize(risk, np.quantile(risk, [0.3, 0.6])) if schema.classes else risk + 100
    (forest,) = boosting_path(schema, Sample(x, y), [10], min_cell=5)
    predictor = unskew.Predictor(replace(trained, model=forest))
    check_onnx(predictor, rows)
    check_xgboost(predictor, rows, as_matrix(rows))


SPELLINGS = {
    "words": ["Heart failure", "heart  FAILURE ", "Heart failure.", "Crohn's", "CROHN’S", "a(b"],
    "accents": ["Köln", "Ko\u0308ln", "KÖLN", "Straße", "STRASSE", "non-smoker", "Non–smoker"],
    "missing": ["None", "NONE", "-", "mild", "", " ", "N/A", "n.a.", "Null", "?"],
    "padded": ["01", "02", "07", "10"],
    "codes": ["0420", "420", "V58", "v58", "250.0", "250.00"],
}


def test_a_category_in_every_spelling_of_the_training_file_and_some_more(run, tmp_path):
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({name: rng.choice(texts, 300) for name, texts in SPELLINGS.items()})
    rows.assign(y=rng.normal(size=300)).to_csv(file := tmp_path / "a.csv", index=False)
    options = {"label": "y", "outcome": "regression", "categorical": "padded", "clients": 2}
    predictor = unskew.load(run(data=file, **options, **GLM).folder)
    rows.loc[:3, "padded"] = ["1", "2.0", "007", " 10"]
    rows.loc[:1, "codes"] = ["00420", "250"]
    check_onnx(predictor, rows)


@pytest.mark.parametrize("options", [GLM, TREES], ids=["glm", "boost"])
def test_the_codes_of_a_file_with_value_labels(options, run, tmp_path):
    labels = {"arm": {1: "Drug", 2: "Placebo", 3: "Care"}, "smokes": {1: "No", 2: "Yes"}}
    rng = np.random.default_rng(0)
    codes = pd.DataFrame({name: rng.choice(list(own), 90) for name, own in labels.items()})
    file = tmp_path / "a.dta"
    codes.assign(y=codes.arm + codes.smokes + 0.5).to_stata(
        file, write_index=False, value_labels=labels
    )
    result = run(data=file, label="y", outcome="regression", clients=2, **options)
    predictor = unskew.load(result.folder)
    exported, card = predictor.export()
    assert onnx_outputs(exported, codes)[0] == approx(predictor.predict(file), abs=1e-5)
    assert "1 for No, 2 for Yes" in card.read_text()


def test_dates_that_only_a_hash_names_are_left_to_the_user(run):
    result = run(**study("two"), **GLM, recode="seen:2024-01-01=")
    with pytest.warns(UserWarning, match="replaced some values of 'seen'"):
        assert "replace any such dates" in result.export(model="onnx")[1].read_text()


def test_a_net_on_a_table(run):
    result = run(**study("two"), model="mlp-100", rounds=2, threshold=0.45)
    check_onnx(unskew.load(result.folder), new_patients(), 1e-5)


@pytest.mark.parametrize(("outcome", "nets"), [("three", 2), ("regression", 0)])
def test_a_blend(outcome, nets, run):
    options = [GLM, TREES, *({"rounds": 1, "seed": seed} for seed in range(nets))]
    parts = [
        load_trained(run(**study(outcome), test_fraction=0, **o).folder, None) for o in options
    ]
    last, shift = parts[-1], np.arange(1.0, parts[0].outcome.n_outputs + 1)
    kinds = ["glm", "boost", "net", "net"]
    members = {
        f"{place} {kinds[place]}": Member(part.model, 1 / len(parts), shift * place / 4)
        for place, part in enumerate(parts)
    }
    net = last.net or load_trained(run(**study(outcome), rounds=1).folder, None).net
    blended = replace(last, net=net, learner=BlendLearner(net), model=Blend(members))
    check_onnx(unskew.Predictor(blended), new_patients(), 1e-5)


@pytest.mark.parametrize("options", [GLM, TREES], ids=["glm", "boost"])
def test_pixels(options, run):
    data = clients([60, 60], shape=(3, 2, 2))
    data |= {key: (data[key] * 30 + 128).clip(0, 255).astype(np.uint8) for key in ("x", "x_test")}
    predictor = unskew.load(run(data=data, **options).folder)
    check_onnx(predictor, data["x_test"], 1e-5)
    if options is TREES:
        check_xgboost(predictor, data["x_test"], data["x_test"].reshape(40, -1))


@pytest.mark.parametrize("options", [GLM, TREES], ids=["glm", "boost"])
def test_arrays_far_from_zero_are_scaled_before_they_are_rounded(options, run):
    x = 3 * 10**9 + np.random.default_rng(0).integers(100, size=(80, 2))
    data = x, (x[:, 0] > 3 * 10**9 + 50).astype(int)
    predictor = unskew.load(run(data=data, clients=2, normalize=True, **options).folder)
    check_onnx(predictor, x)
    if options is TREES:
        with pytest.raises(unskew.InputError, match=r"'x\[0\]' move in steps of 256"):
            predictor.export(model="xgboost")


@pytest.mark.parametrize("options", [GLM, TREES], ids=["glm", "boost"])
def test_codes_for_gaps_and_recoded_values_are_in_the_file(options, run):
    def coded(rows):
        return rows.assign(chol=rows.chol.fillna(-9), ward=rows.ward.replace("Heart", "Cardio"))

    edits = {"missing": "chol=-9", "recode": ["ward:Cardio=Heart", "age:20=88"]}
    result = run(**study("two", coded(patients())), **options, **edits)
    check_onnx(unskew.load(result.folder), coded(new_patients()))


def test_trees_without_a_split(run):
    result = run(**study("three"), method="boost", param={"min_leaf": 1000, "patience": 1})
    check_onnx(unskew.load(result.folder), new_patients())


def test_the_command_writes_a_sites_model_and_its_card(run, tmp_path):
    options = study("two", patients().rename(columns={"age": "prediction"}))
    result = run(**options, method="glm", param={"site_intercepts": True})
    file = tmp_path / "for" / "b.onnx"
    words = ["export", str(result.folder), "--model", "onnx", "--for-site", "b", "--out", str(file)]
    for _ in range(2):
        assert CliRunner().invoke(app, words).output.split() == [str(file), f"{file}.md"]
    rows = new_patients().rename(columns={"age": "prediction"})
    expected = unskew.load(result.folder, site="b").predict_proba(rows)
    found = onnx_outputs(file, rows.rename(columns={"prediction": "prediction (input)"}))
    assert found[1] == approx(expected)
    card = file.with_name("b.onnx.md").read_text()
    facts = f"{result.summary.threshold:.6g}", f"{result.test.auc:.1%}", "| b |", "## Limits"
    assert all(fact in card for fact in facts)
    assert str(tmp_path).encode() not in file.read_bytes()


def test_the_card_names_files_without_their_folders(run, tmp_path):
    options, file = study("two"), tmp_path / "wards.csv"
    file.write_text("Admissions in 2024\n" + options.pop("data").to_csv(index=False))
    card = run(data=file, **options, **GLM, min_cell=0).export(model="onnx")[1].read_text()
    assert "row 1 of wards.csv" in card and tmp_path.name not in card.replace("\\", "")


def test_what_cannot_be_exported_is_refused_and_nothing_is_lost(run, tmp_path):
    result = run(**study("two"), **GLM)
    (theirs := tmp_path / "theirs.onnx").write_text("a year's work")
    for options, message in [
        ({"model": "onx"}, "onnx"),
        ({"model": "xgboost"}, "Only boost's trees"),
        ({"model": "onnx", "out": tmp_path}, "such as .*model.onnx"),
        ({"model": "onnx", "out": theirs}, "other work"),
        ({"model": "onnx", "for_site": "z"}, "site 'z'"),
        ({"for_site": "a"}, "Add --model onnx"),
    ]:
        with pytest.raises(unskew.InputError, match=message):
            result.export(**options)
    assert theirs.read_text() == "a year's work"


def test_a_net_that_branches_on_its_inputs_gets_a_message(run):
    class Branching(torch.nn.Linear):
        def forward(self, x):
            return super().forward(x if x.sum() > 0 else -x)

    def factory(shape, classes):
        return Branching(shape[0], classes)

    result = run(**study("two"), model=factory, rounds=1, engine="serial")
    with pytest.raises(unskew.InputError, match="cannot write this net as ONNX"):
        unskew.load(result.folder, model=factory).export()
