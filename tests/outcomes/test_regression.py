"""The scores of a numeric label and their gains, against scikit-learn and reference values."""

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import stats
from sklearn import metrics

from tests.helpers import REAL_DATA, needed
from unskew.outcomes.base import Paired
from unskew.outcomes.catalogue import metric_named
from unskew.outcomes.gains import site_gain
from unskew.outcomes.regression import Regression

TRUTH = {
    "rmse": lambda y, p, w=None: metrics.mean_squared_error(y, p, sample_weight=w) ** 0.5,
    "mae": lambda y, p, w=None: metrics.mean_absolute_error(y, p, sample_weight=w),
    "r2": lambda y, p, w=None: metrics.r2_score(y, p, sample_weight=w),
}


@pytest.mark.parametrize("name", TRUTH)
def test_scores_are_in_the_labels_units_and_add_up_over_sites(name):
    rng, outcome = np.random.default_rng(0), Regression(1e9, 20)
    y, output = 1e9 + 20 * rng.normal(size=50), torch.from_numpy(rng.normal(size=(50, 1)))
    truth = pytest.approx(TRUTH[name](y, 1e9 + 20 * output[:, 0].numpy()))
    metric, sites = outcome.metrics[name], (slice(1), slice(1, 30), slice(30, None))
    assert outcome.scores(output, y)[name] == truth
    assert metric.compute(sum(metric.summarize(output[s], y[s]) for s in sites)) == truth


def test_undefined_scores_are_none():
    y = np.full(7, 0.1)
    assert Regression(3, 2).scores(torch.zeros(7, 1), y)["r2"] is None
    assert set(Regression().scores(torch.full((7, 1), torch.nan), y).values.values()) == {None}
    gain = site_gain(Regression(), [[Paired(y, y[:, None] + 1, y[:, None])]], "r2")
    assert (gain.metric, gain.gain) == ("rmse", pytest.approx(1))


@pytest.mark.parametrize("name", TRUTH)
def test_the_error_of_a_gain_is_the_effect_of_each_groups_weight(name):
    rng, groups = np.random.default_rng(1), np.arange(60) // 3
    y = 100 * rng.normal(size=60)
    alone, other = y + rng.normal(size=(2, 60)) * [[90], [20]]

    def gap(weights):
        return TRUTH[name](y, other, weights) - TRUTH[name](y, alone, weights)

    steps = [1e-5 * (groups == group) for group in range(20)]
    effects = np.array([gap(1 + step) - gap(1 - step) for step in steps]) / 2e-5
    gain = site_gain(Regression(), [[Paired(y, alone[:, None], other[:, None], groups)]], name)
    assert gain.gain == pytest.approx(abs(gap(None))) and gain.verdict == "helps"
    margin = stats.t.ppf(0.975, 19 / 3) * np.sqrt(20 / 19 * np.square(effects).sum())
    assert gain.high - gain.gain == pytest.approx(margin, rel=1e-5)


def test_the_gain_of_school_intercepts_has_its_reference_errors():
    table = pd.read_csv(needed(REAL_DATA / "london-exam" / "london-exam.csv"))
    tested = (table.groupby("school").cumcount() % 5 == 4).to_numpy()
    y, schools = table.normexam.to_numpy(), table.school.to_numpy()
    predictions = []
    for intercepts in (np.ones(len(y)), pd.get_dummies(schools)):
        x = np.column_stack([intercepts, table.standLRT, table.sex == "M"]).astype(float)
        predictions.append(x[tested] @ np.linalg.lstsq(x[~tested], y[~tested, None], rcond=None)[0])
    for groups, error in ((None, 0.010058), (schools[tested], 0.013992)):
        found = metric_named("rmse").paired_gain([Paired(y[tested], *predictions, groups)])
        assert (found.alone - found.other, found.error) == pytest.approx(
            (0.059471, error), abs=1e-6
        )


@pytest.mark.parametrize(
    ("name", "value", "text", "gap"),
    [
        ("accuracy", 0.8124, "81.2%", "+81.2"),
        ("rmse", 0.81924, "0.8192", "+0.819"),
        ("rmse", 123456.7, "123,457", "+123,457"),
        ("mae", 2.5e-11, "2.500e−11", "+2.50e−11"),
        ("r2", -0.0001, "0.000", "+0.000"),
        ("c_index", None, "–", "–"),
    ],
)
def test_a_score_is_written_to_suit_its_size(name, value, text, gap):
    assert (metric_named(name).text(value), metric_named(name).gap_text(value)) == (text, gap)
