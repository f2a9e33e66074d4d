"""`evaluate` scores a new hospital's file as scikit-learn and statsmodels score its predictions."""

import json

import numpy as np
import pytest
import statsmodels.api as sm
from scipy.special import logit
from sklearn import metrics
from typer.testing import CliRunner

import unskew
from tests.tables import patients
from unskew.cli.main import app


def hospital(rows, seed):
    frame, rng = patients(rows, seed), np.random.default_rng(seed + 100)
    frame["stay"] = np.round(frame.age / 10 + rng.exponential(2, rows), 1)
    frame["died"] = (rng.random(rows) < 0.6).astype(int)
    return frame.assign(ward=rng.choice(["east", "west"], rows))


OLD, NEW = hospital(200, 0), hospital(120, 1)
TRAINING = {"data": OLD, "site": "ward", "method": "glm", "param": {"l2": 1}, "test_fraction": 0}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    out = tmp_path_factory.mktemp("model")
    return unskew.run(**TRAINING, label="disease", threshold=0.3, out=out, quiet=True).folder


@pytest.fixture
def evaluate(tmp_path, request, monkeypatch):
    if not request.node.get_closest_marker("report"):
        monkeypatch.setattr("unskew.report.figures.figures_of_rows", lambda *_: [])
    return lambda *given, **options: unskew.evaluate(*given, out=tmp_path / "scores", **options)


@pytest.mark.report
def test_two_classes_through_the_command(model, tmp_path):
    NEW.to_csv(file := tmp_path / "<b>new.csv", index=False)
    done = CliRunner().invoke(app, ["evaluate", *map(str, (model, file, "--out", tmp_path / "e"))])
    assert done.exit_code == 0, done.output
    saved = json.loads((tmp_path / "e/evaluation.json").read_text())
    y, p = (NEW.disease == "sick").to_numpy(int), unskew.load(model).predict_proba(NEW)[:, 1]
    ones, binomial = np.ones(len(y)), sm.families.Binomial()
    expected = {
        "threshold": 0.3,
        "accuracy": metrics.accuracy_score(y, p >= 0.5),
        "auc": metrics.roc_auc_score(y, p),
        "average_precision": metrics.average_precision_score(y, p),
        "brier": metrics.brier_score_loss(y, p),
        "sensitivity": metrics.recall_score(y, p >= 0.3),
        "npv": metrics.precision_score(y, p >= 0.3, pos_label=0),
        "calibration_intercept": sm.GLM(y, ones, binomial, offset=logit(p)).fit().params[0],
        "calibration_slope": sm.GLM(y, sm.add_constant(logit(p)), binomial).fit().params[1],
    }
    assert saved["n"] == 120
    assert {name: saved["test"][name] for name in expected} == pytest.approx(expected)
    for site in saved["sites"]:
        own = (NEW.ward == site["name"]).to_numpy()
        assert site["auc"] == pytest.approx(metrics.roc_auc_score(y[own], p[own]))
    page = (tmp_path / "e/report.html").read_text(encoding="utf-8")
    assert ">Decision curve</text>" in page and ">west<" in page and "<b>" not in page


def test_regression_is_in_the_files_units(run, evaluate):
    folder = run(**TRAINING, label="stay", outcome="regression").folder
    test, predicted = evaluate(folder, NEW).test, unskew.load(folder).predict(NEW)
    assert test.rmse == pytest.approx(metrics.mean_squared_error(NEW.stay, predicted) ** 0.5)
    assert test.r2 == pytest.approx(metrics.r2_score(NEW.stay, predicted))


def test_the_interval_is_that_of_the_usual_standard_error(run, evaluate):
    folder = run(**TRAINING, label="stay", outcome="regression").folder
    result, squares = evaluate(folder, NEW), (unskew.load(folder).predict(NEW) - NEW.stay) ** 2
    interval, error = result.summary.interval, squares.sem() / (2 * result.test.rmse)
    assert interval.low < result.test.rmse < interval.high
    assert interval.high - interval.low == pytest.approx(2 * 1.96 * error, rel=0.1)
    assert "interval of its RMSE" in str(result)
    assert evaluate(folder, NEW[:10]).summary.interval is None


def test_survival_pairs_rows_within_a_site(run, evaluate):
    folder = run(**TRAINING, time="stay", event="died").folder
    risk = unskew.load(folder).predict(NEW)
    time, died, ward = (NEW[name].to_numpy() for name in ("stay", "died", "ward"))
    later = (time[:, None] < time) | ((time[:, None] == time) & (died == 0))
    pairs, agree = later & (died[:, None] == 1), risk[:, None] > risk
    within = agree[pairs & (ward[:, None] == ward)].mean()
    assert evaluate(folder, NEW).test.c_index == pytest.approx(within)
    as_one = evaluate(folder, NEW.drop(columns="ward"))
    assert as_one.test.c_index == pytest.approx(agree[pairs].mean())
    with pytest.raises(unskew.InputError, match="'died' is 2 in row"):
        evaluate(folder, NEW.assign(died=NEW.died + 1))


def test_arrays_get_the_scores_of_a_runs_test_rows(run, evaluate):
    x = np.random.default_rng(0).normal(size=(90, 3)).astype(np.float32)
    y = x.argmax(1) + 1
    test = x[60:][y[60:] > 1], y[60:][y[60:] > 1]  # without the first class
    result = run(data=(x[:60], y[:60]), test=test, clients=2, rounds=2, normalize=True)
    scores = evaluate(result.folder, test).test
    assert (scores.loss, scores.accuracy) == pytest.approx((result.test.loss, result.test.accuracy))
    for unfit, words in ((NEW, "not trained on a table"), (x, "need labels")):
        with pytest.raises(unskew.InputError, match=words):
            evaluate(result.folder, unfit)


def test_another_hospitals_spellings_and_gaps(model, evaluate):
    clean = evaluate(model, NEW[3:]).test
    own = NEW.assign(disease=NEW.disease.map({"sick": "1", "healthy": " Healthy"}))
    own.loc[:2, "disease"] = [None, "NA", "-9"]
    own = own.rename(columns={"disease": "dx"}).iloc[:, ::-1]
    with pytest.raises(unskew.InputError, match=r"no column 'disease'.*--rename"):
        evaluate(model, own)
    with pytest.raises(unskew.InputError, match="--recode 'disease:1=NEW'"):
        evaluate(model, own, rename="dx=disease", missing="-9")
    result = evaluate(model, own, rename="dx=disease", missing="-9", recode="disease:1=sick")
    assert result.test == clean
    skipped = evaluate(model, own, rename="dx=disease", missing="-9", recode="disease:1=")
    assert skipped.n == (NEW.disease[3:] == "healthy").sum()
    assert "Left out for having no label: 3 of the rows" in str(result)


def test_rows_of_one_class_have_no_auc(model, evaluate):
    test = evaluate(model, sick := NEW[NEW.disease == "sick"]).test
    assert (test.auc, test.specificity) == (None, None)
    assert evaluate(model, sick).summary.interval is None
    assert test.sensitivity == (unskew.load(model).predict(sick) == "sick").mean()


def test_a_training_file_is_named_and_other_work_is_kept(run, evaluate, tmp_path):
    OLD.to_csv(file := tmp_path / "old.csv", index=False)
    folder = run(**TRAINING | {"data": file}, label="disease").folder
    assert "these scores flatter it" in str(evaluate(folder, file))
    with pytest.raises(unskew.InputError, match="already holds a run"):
        unskew.evaluate(folder, file, out=folder)
