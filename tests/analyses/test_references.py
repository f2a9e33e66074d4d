"""R's results on the real tables, as read from the files that a study writes."""

import pandas as pd
import pytest
from numpy.testing import assert_allclose

import unskew
from tests.analyses.trial import summary_of
from tests.helpers import REAL_DATA, needed

TBI = "died_6m ~ age + pupil + hypox"


def data(name):
    return needed(REAL_DATA / "multisite" / f"{name}.csv")


def test_the_files_of_a_logistic_model_with_each_sites_estimates(estimate):
    found = estimate(TBI, data("impact-tbi"), by_site=True)
    table, covariance = (
        pd.read_csv(found.folder / name, index_col="term")
        for name in ("coefficients.csv", "covariance.csv")
    )
    assert (
        list(table.index) == list(covariance) == ["age", "pupil[T.None]", "pupil[T.One]", "hypox"]
    )
    assert_allclose(table.estimate, [0.0336245, 1.7348970, 0.9186797, 0.5292071], atol=1e-6)
    for errors in (table.se, covariance.to_numpy().diagonal() ** 0.5):
        assert_allclose(errors, [0.00153476, 0.05785430, 0.06818401, 0.05635041], atol=1e-6)
    summary = summary_of(found)
    assert summary["log_likelihood"] == pytest.approx(-5330.793, abs=1e-3)
    keys = "estimate", "se", "low", "high", "tau", "prediction_low", "prediction_high"
    assert_allclose(
        [summary["heterogeneity"]["age"][key] for key in keys],
        [0.0338267, 0.0022024, 0.029103, 0.038550, 0.005869, 0.020382, 0.047272],
        atol=1e-6,
    )


def test_the_files_of_a_random_intercept(estimate):
    found = estimate("maths ~ teacher_years", data("star-maths"), site_effect="random")
    table, summary = pd.read_csv(found.folder / "coefficients.csv"), summary_of(found)
    assert_allclose(
        [*table.estimate, *table.se, summary["site_sd"], summary["residual_sd"]],
        [478.26229, 0.3542509, 4.511757, 0.1859629, 22.23678, 43.18927],
        rtol=1e-5,
    )


def test_the_files_of_the_stroke_trial(tmp_path):
    plan = {"by": "rx_aspirin", "time": "time", "event": "event", "times": "14,90,180"}
    rows = pd.read_csv(data("ist-survival"))[["site", "age", "rx_aspirin", "time", "event"]]
    found = unskew.describe(rows, site="site", out=tmp_path / "out", quiet=True, **plan)
    assert_allclose(
        pd.read_csv(found.folder / "survival.csv").query("group != 'all'").survival,
        [0.906173, 0.813458, 0.775735, 0.910043, 0.819741, 0.786253],
        atol=1e-6,
    )
    assert summary_of(found)["log_rank"]["statistic"] == pytest.approx(2.757283, abs=1e-6)
    table = pd.read_csv(found.folder / "table1.csv").query("group != 'all'")
    assert_allclose(
        table[["n", "mean", "sd", "q1", "median", "q3"]],
        rows.groupby("rx_aspirin").age.describe().drop(columns=["min", "max"]),
    )
