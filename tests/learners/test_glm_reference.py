"""`glm` against statsmodels 0.15, lifelines 0.30 and scikit-learn 1.9, fitted to the pooled rows."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx

import unskew
from tests.helpers import REAL_DATA, needed
from unskew.core.errors import InputError

HEART = "age sex cp trestbps chol fbs restecg thalach exang oldpeak slope ca thal num".split()  # noqa: SIM905
COX = ["age_at_index", "ajcc_pathologic_stage_Stage IIIC", "treatment_or_therapy_yes"]
SURVIVAL = {"time": "time", "event": "event", "site": "site"}
EXAM = {"label": "normexam", "outcome": "regression"}
CHEST = ["age", "sex", "cp=1", "cp=2", "cp=3"]


@pytest.fixture(scope="module")
def brca():
    return pd.read_csv(needed(REAL_DATA / "tcga-brca/tcga-brca.csv"))


@pytest.fixture(scope="module")
def exam():
    return pd.read_csv(needed(REAL_DATA / "london-exam/london-exam.csv"))


@pytest.fixture(scope="module")
def heart():
    files = sorted(needed(REAL_DATA / "heart-disease").glob("processed.*.data"))
    frames = [pd.read_csv(f, names=HEART).assign(site=f.suffixes[0][1:]) for f in files]
    return pd.concat(frames, ignore_index=True)[["site", "age", "sex", "cp", "num"]]


@pytest.fixture
def fit(run):
    def coefficients(data, param=None, **options):
        param = {"l2": 0} | (param or {})
        result = run(data=data, method="glm", param=param, test_fraction=0, **options)
        return pd.read_csv(result.folder / "coefficients.csv", index_col="term")

    return coefficients


def exactly(*values):
    return approx(values, abs=1e-6, rel=0)


def training(brca):
    return brca[brca.split == "train"].drop(columns="split")


def test_cox_is_stratified_by_site(brca, fit):
    table = fit(training(brca)[[*COX, *SURVIVAL]], **SURVIVAL)
    assert list(table.index) == COX
    assert tuple(table.estimate) == exactly(0.014812, 1.227894, -1.242687)
    assert tuple(table.se) == exactly(0.007479, 0.410774, 0.220696)
    assert tuple(table.high - table.estimate) == exactly(*1.959964 * table.se)


def test_cox_takes_ties_as_efron_does(brca, fit):
    rows = training(brca)[[*COX, *SURVIVAL]]
    table = fit(rows.assign(time=rows.time // 365), **SURVIVAL)
    assert tuple(table.estimate) == exactly(0.014687, 1.131358, -1.234131)
    assert tuple(table.se) == exactly(0.007443, 0.407569, 0.215801)


def test_all_of_brca_has_seven_duplicates_and_then_separates(brca, run, capsys):
    with pytest.raises(InputError, match="'race_.*perfectly.*l2=1, or --drop 'race_"):
        run(
            data=training(brca),
            method="glm",
            param={"l2": 0},
            quiet=False,
            test_fraction=0,
            **SURVIVAL,
        )
    said = capsys.readouterr()
    assert " ".join((said.out + said.err).split()).count("and was left out") == 7


@pytest.mark.parametrize(("l2", "c_index"), [(1, 0.832), (10, 0.840), (100, 0.829)])
def test_ridge_cox_on_flambys_split(l2, c_index, brca, run):
    test = brca[brca.split == "test"].drop(columns="split")
    unmerged = SURVIVAL | {"min_cell": 0}  # a withheld sum changes a scale, and so the penalty
    result = run(data=training(brca), test=test, method="glm", param={"l2": l2}, **unmerged)
    assert result.test.c_index == approx(c_index, abs=5e-4)
    if l2 == 100:
        assert result.summary.tables["coefficients"][0]["estimate"] == approx(0.010934, abs=1e-6)


def test_linear(exam, fit):
    table = fit(exam[["school", "normexam", "standLRT", "sex"]], site="school", **EXAM)
    assert list(table.index) == ["(intercept)", "standLRT", "sex=F", "sex=M"]
    assert tuple(table.estimate) == exactly(0.066776, 0.590596, 0, -0.169960)
    assert tuple(table.se[["standLRT", "sex=M"]]) == exactly(0.012682, 0.025709)
    assert table.loc["sex=F", ["se", "low", "high"]].isna().all()


def test_errors_clustered_by_school(exam, fit):
    rows = exam[["school", "normexam", "standLRT", "sex"]].assign(borough=exam.school % 3)
    table = fit(rows, site="borough", group="school", **EXAM)
    assert tuple(table.se[["standLRT", "sex=M"]]) == exactly(0.023044, 0.052891)


def test_linear_with_site_intercepts(exam, fit):
    rows = exam[["school", "normexam", "standLRT", "sex", "schavg"]]
    table = fit(rows, {"site_intercepts": True}, site="school", min_cell=0, **EXAM)
    assert tuple(table.estimate[["standLRT", "sex=M"]]) == exactly(0.555709, -0.170530)
    assert tuple(table.se[["standLRT", "sex=M"]]) == exactly(0.012520, 0.034285)
    assert table.loc["schavg"].isna().all() and table.index[0] == "(intercept)=1"


def test_a_school_is_scored_with_its_own_intercept(exam, run):
    rows = exam[["school", "normexam", "standLRT", "sex"]]
    tested = rows.groupby("school").cumcount() % 5 == 4
    options = {"data": rows[~tested], "test": rows[tested], "site": "school", **EXAM}
    options["min_cell"] = 0  # the reference keeps school 48, which has two pupils
    for own, scores in ((False, (0.8192, 0.6566, 0.3825)), (True, (0.7597, 0.6088, 0.4689))):
        result = run(**options, method="glm", param={"l2": 0, "site_intercepts": own})
        assert (result.test.rmse, result.test.mae, result.test.r2) == approx(scores, abs=1e-4)
    pupil = {"standLRT": 0, "sex": "F"}
    intercepts = [row["estimate"] for row in result.summary.tables["coefficients"][:65]]
    assert unskew.load(result.folder, site=3).predict(pupil) == approx(intercepts[2])
    assert unskew.load(result.folder).predict(pupil) == approx(np.mean(intercepts))


def test_logistic(heart, fit):
    options = {"label": "num", "label_above": 0, "site": "site", "categorical": "cp"}
    table = fit(heart, **options)
    assert table.estimate["(intercept)"] == approx(-3.021025, abs=1e-6)
    table = table.loc[CHEST]
    assert tuple(table.estimate) == exactly(0.057882, 1.524885, -1.690866, -2.914219, -1.894649)
    assert tuple(table.se) == exactly(0.009349, 0.214903, 0.343421, 0.256761, 0.196234)
    own = fit(heart, {"site_intercepts": True}, **options).estimate[CHEST]
    assert tuple(own) == exactly(0.049128, 1.309738, -1.578454, -2.712274, -1.864162)
    shrunk = fit(heart, {"l2": 10}, **options).estimate[CHEST]
    assert tuple(shrunk) == exactly(0.053303, 1.380314, -0.617160, -1.751200, -1.176085)


def test_multinomial(heart, fit):
    age = fit(heart.drop(columns="cp"), label="num", site="site").loc["age"]
    assert list(age["class"]) == [1, 2, 3, 4]
    assert tuple(age.estimate) == exactly(0.038866, 0.093843, 0.118829, 0.118882)
    with pytest.raises(InputError, match="'cp=2' predicts the outcome perfectly.*--drop 'cp'"):
        fit(heart, label="num", site="site", categorical="cp")
