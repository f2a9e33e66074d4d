"""`glm`'s intervals, missing values and huge values, against statsmodels on the pooled rows."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from pytest import approx
from scipy import stats

from tests.privacy.in_process import Study
from unskew.core.errors import InputError

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "error::RuntimeWarning:unskew")
EXACT = {"method": "glm", "test_fraction": 0}
LINEAR = {"label": "y", "outcome": "regression"}


def estimates(result):
    table = pd.DataFrame(result.summary.tables["coefficients"])
    return table.set_index("term").rename(index={"(intercept)": "Intercept"})


@pytest.fixture
def fit(run):
    def fitted(rows, param=None, **options):
        return run(data=rows, site="site", param={"l2": 0} | (param or {}), **EXACT, **options)

    return fitted


def practices():
    rng, practice = np.random.default_rng(0), np.arange(12).repeat(10)
    rows = pd.DataFrame({"site": practice // 6, "practice": practice, "treated": practice % 2})
    dose = rng.normal(size=120)
    return rows.assign(dose=dose, y=dose + rng.normal(size=12)[practice] + rng.normal(size=120))


@pytest.mark.parametrize("is_grouped", [False, True])
def test_a_linear_models_intervals_are_students(is_grouped, fit):
    rows = practices()
    clustered = {"cov_type": "cluster", "cov_kwds": {"groups": rows.practice}, "use_t": True}
    theirs = smf.ols("y ~ treated + dose", rows).fit(**clustered if is_grouped else {})
    ours = fit(rows, **LINEAR, **{"group" if is_grouped else "drop": "practice"})
    assert estimates(ours)[["low", "high"]].values == approx(theirs.conf_int().values, abs=1e-6)


def test_logistic_and_cox_intervals_have_a_degree_of_freedom_less_than_there_are_groups(fit):
    rows = practices()
    ill = rows.assign(y=1 * (rows.y > 0))
    plain = {"groups": rows.practice, "use_correction": False}
    theirs = smf.logit("y ~ treated + dose", ill).fit(disp=0, cov_type="cluster", cov_kwds=plain)
    logistic = estimates(fit(ill, label="y", group="practice"))
    assert list(logistic.se) == approx(list(theirs.bse * (12 / 11) ** 0.5), abs=1e-6)
    timed = rows.assign(y=np.exp(-rows.y), died=1)
    cox = estimates(fit(timed, time="y", event="died", group="practice"))
    for table in (logistic, cox):
        assert list((table.high - table.estimate) / table.se) == approx(
            [stats.t.ppf(0.975, 11)] * len(table)
        )


def confounded():
    """The treatment has no effect, and site c never measured what decides who gets it."""
    rng = np.random.default_rng(0)
    severity, site = rng.normal(size=300), np.resize(list("abc"), 300)
    rows = pd.DataFrame({"site": site, "treated": 1 * (2 * severity > rng.logistic(size=300))})
    y = 2 * severity + rng.normal(size=300)
    return rows.assign(severity=np.where(site == "c", np.nan, severity), y=y)


@pytest.mark.parametrize("kind", ["number", "category"])
def test_estimates_that_missing_values_may_bias_are_marked(kind, fit):
    rows = confounded()
    if kind == "category":
        rows["severity"] = np.sign(rows.severity).map({-1: "mild", 1: "severe"})
    result = fit(rows, **LINEAR)
    assert estimates(result).low["treated"] > 0.5
    assert estimates(result).note["treated"] == "may be biased by missing values"
    (note,) = (note for note in result.summary.notes if "'severity'" in note)
    assert note.kind == "doubt" and "cases=complete" in note


def test_a_few_missing_values_bring_no_doubt(fit):
    rows = confounded().query("site != 'c' or index < 18")
    result = fit(rows, **LINEAR)
    assert rows.severity.isna().sum() == 6 and "note" not in estimates(result)
    assert not any("biased" in note for note in result.summary.notes)


@pytest.mark.parametrize("where", ["simulated", "intercepts", "masked", "exposed"])
def test_complete_cases_give_the_estimates_of_the_rows_that_lack_nothing(where, fit, tmp_path):
    rows, param = confounded(), {"l2": 0, "cases": "complete"}
    if where in ("masked", "exposed"):
        for name, own in rows.groupby("site"):
            own.drop(columns="site").to_csv(tmp_path / f"{name}.csv", index=False)
        study = Study(tmp_path, None, files=sorted(tmp_path.glob("*.csv")))
        result = study.serve(param=param, secure_aggregation=where == "masked", **EXACT, **LINEAR)
    else:
        result = fit(rows, param | {"site_intercepts": where == "intercepts"}, **LINEAR)
    formula = "y ~ treated + severity" + (" + site" if where == "intercepts" else "")
    theirs, terms = smf.ols(formula, rows.dropna()).fit(), ["treated", "severity"]
    ours = estimates(result).loc[terms]
    assert ours[["low", "high"]].values == approx(theirs.conf_int().loc[terms].values, abs=1e-6)
    assert "note" not in ours
    assert any("200 of the" in note for note in result.summary.notes)


def with_huge(values, ill):
    rng = np.random.default_rng(0)
    crp = rng.lognormal(1, 0.6, 200).round(1)
    rows = pd.DataFrame({"site": np.arange(200) % 2, "dose": rng.normal(size=200), "crp": crp})
    rows["y"] = 1 * (0.5 * crp - 2 > rng.logistic(size=200))
    rows.loc[: len(values) - 1, ["crp", "y"]] = np.transpose([values, ill])
    return rows


@pytest.mark.parametrize(
    ("values", "ill"), [([99999999], [1]), ([-1e15], [0]), ([1e18, 1e9, -1e12], [1, 1, 0])]
)
def test_a_huge_value_that_agrees_with_the_other_rows_changes_no_estimate(values, ill, fit):
    rows = with_huge(values, ill)
    theirs = smf.logit("y ~ dose + crp", rows[len(values) :]).fit(disp=0)
    ours = estimates(fit(rows, label="y"))
    assert ours[["low", "high"]].values == approx(theirs.conf_int().values, abs=1e-5)


def test_a_huge_value_that_decides_the_estimate_is_blamed_and_separation_is_still_found(fit):
    with pytest.raises(InputError, match="A few values of 'crp' are so large"):
        fit(with_huge([1e15], [0]), label="y")
    rows = with_huge([1e9], [1])
    with pytest.raises(InputError, match="'crp' predict.* perfectly"):
        fit(rows.assign(y=1 * (rows.crp > 3)), label="y")
