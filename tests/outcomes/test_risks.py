"""The clinical scores, against scikit-learn and statsmodels."""

from dataclasses import replace

import numpy as np
import pytest
import statsmodels.api as sm
import torch
from scipy.special import expit
from sklearn import metrics
from statsmodels.stats.proportion import proportion_confint

from unskew.outcomes.classification import Classification
from unskew.outcomes.risks import DECISION_THRESHOLDS, EDGES, RiskCounts, wilson
from unskew.outcomes.scores import Evaluation, at_threshold
from unskew.runs.scoring.threshold import choose_threshold


def drawn(rows, seed=0, decimals=9):
    rng = np.random.default_rng(seed)
    z = rng.normal(-2, 1.5, rows).round(decimals)
    return z, (rng.random(rows) < expit(0.7 * z - 0.8)).astype(np.int64)


def logits(z):
    return torch.tensor(np.stack([np.zeros(len(z)), z], 1))


def exact(z, y, threshold=0.5):
    output, y = logits(z), np.array(y)
    scores = Classification(("no", "yes")).scores(output, y)
    return at_threshold(Evaluation(scores, [scores], output), y, threshold).overall.values


@pytest.mark.parametrize("decimals", [9, 0], ids=["distinct", "tied"])
def test_every_score_is_that_of_the_libraries(decimals):
    z, y = drawn(900, decimals=decimals)
    p, binomial = expit(z), sm.families.Binomial()
    expected = {
        "sensitivity": metrics.recall_score(y, p >= 0.2),
        "specificity": metrics.recall_score(y, p >= 0.2, pos_label=0),
        "ppv": metrics.precision_score(y, p >= 0.2),
        "npv": metrics.precision_score(y, p >= 0.2, pos_label=0),
        "average_precision": metrics.average_precision_score(y, p),
        "brier": metrics.brier_score_loss(y, p),
        "calibration_intercept": sm.GLM(y, np.ones(900), binomial, offset=z).fit().params[0],
        "calibration_slope": sm.GLM(y, sm.add_constant(z), binomial).fit().params[1],
    }
    ours = exact(z, y, 0.2)
    assert {name: ours[name] for name in expected} == pytest.approx(expected, abs=1e-8)


def test_calibration_is_found_for_a_wildly_overconfident_model():
    z, y = drawn(300)
    usual, wild = exact(z, y), exact(400 * z + 90, y)
    assert 400 * wild["calibration_slope"] == pytest.approx(usual["calibration_slope"])
    assert expit(400 * z + 90 + wild["calibration_intercept"]).sum() == pytest.approx(y.sum())


@pytest.mark.parametrize(
    ("z", "y", "undefined"),
    [
        (
            [-1, 1],
            [0, 0],
            "sensitivity average_precision calibration_intercept calibration_slope auc",
        ),
        ([-1, 1], [1, 1], "specificity calibration_intercept calibration_slope auc"),
        ([-2, -1, 1], [0, 0, 1], "calibration_slope"),
        ([-2, 1, 1, 2], [0, 0, 1, 1], "calibration_slope"),
        ([-1, -1, -1], [0, 1, 0], "ppv calibration_slope"),
        ([0, 0], [0, 1], "npv calibration_slope"),  # a row at the threshold is positive
    ],
)
def test_a_score_without_a_value_is_none(z, y, undefined):
    assert {name for name, value in exact(z, y).items() if value is None} == {*undefined.split()}


@pytest.mark.parametrize(("hits", "rows"), [(0, 7), (3, 50), (1, 1), (416, 509)])
def test_wilsons_interval(hits, rows):
    assert wilson(hits, rows) == pytest.approx(proportion_confint(hits, rows, method="wilson"))


def test_the_sites_summed_counts_give_the_pooled_scores():
    sites = [drawn(rows, seed) for seed, rows in enumerate([700, 40, 1300])]
    total = RiskCounts.summed([RiskCounts.of(logits(z), y, 0.123) for z, y in sites])
    z, y = map(np.concatenate, zip(*sites, strict=True))
    ours, pooled = total.scores(), exact(z, y, 0.123)
    for name, value in ours.items():
        binned = name in ("auc", "average_precision") or name.startswith("calibration")
        assert value == pytest.approx(pooled[name], abs=2e-3 if binned else 1e-12), name
    t = DECISION_THRESHOLDS
    called = expit(z)[:, None] >= t
    benefit = (called[y == 1].sum(0) - called[y == 0].sum(0) * t / (1 - t)) / len(y)
    assert total.net_benefit() == pytest.approx(benefit)


def test_counts_that_no_rows_could_give_are_known():
    z, y = drawn(50)
    counts = RiskCounts.of(logits(z), y, 0.5)
    assert counts.could_count(50)
    assert not counts.could_count(51)
    for change in (
        {"bins": counts.bins[:, 1:]},
        {"bins": counts.bins[::-1]},
        {"squared_error": -1},
    ):
        assert not replace(counts, **change).could_count(50)


@pytest.mark.parametrize("seed", range(3))
def test_the_threshold_is_the_best_edge(seed):
    z, y = drawn(200, seed)
    bins, called = RiskCounts.of(logits(z), y, 0.5).bins, z[:, None] >= EDGES
    sensitivity, specificity = called[y == 1].mean(0), 1 - called[y == 0].mean(0)
    best = EDGES[np.isclose(sensitivity + specificity, max(sensitivity + specificity))]
    assert choose_threshold(bins) == pytest.approx(expit(min(best, key=abs)))
    assert choose_threshold(bins, 0.9) == pytest.approx(expit(EDGES[sensitivity >= 0.9].max()))


def test_thresholds_at_the_extremes():
    def chosen(z, y, *sensitivity):
        return choose_threshold(RiskCounts.of(logits(z), np.array(y), 0.5).bins, *sensitivity)

    assert chosen([-3, 3], [0, 1]) == 0.5
    assert chosen([-50, 3], [1, 1], 1) == 0
    assert chosen([-3, 3], [0, 0]) is None
    assert chosen([-3, 3], [1, 1]) is None
