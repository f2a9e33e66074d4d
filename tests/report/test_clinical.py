"""The report of a model with two classes."""

import numpy as np
import pytest
import torch
from scipy.special import expit
from sklearn import metrics
from sklearn.calibration import calibration_curve

import unskew
from unskew.outcomes.risks import CALLS, RiskCounts
from unskew.report.clinical import _over_folds
from unskew.report.risk_plots import risk_curves
from unskew.runs.files.predictions import read_predictions
from unskew.runs.files.summary import ScoreFields

RNG = np.random.default_rng(0)
X = RNG.normal(size=(600, 2))
Y = (RNG.random(600) < expit(2 * X[:, 0] - 4)).astype(int)
RARE = {"data": (X, Y), "partition": "iid", "clients": 2, "rounds": 2, "model": "logreg"}


def test_the_curves_are_scikit_learns():
    rng = np.random.default_rng(1)
    z = rng.permutation(np.arange(-125, 125)) / 50 + 0.005  # a bin for each row
    y, p = (rng.random(250) < expit(z)).astype(int), expit(z)
    counts = RiskCounts.of(torch.tensor(np.stack([0 * z, z], 1)), y, 0.3)
    roc, precision, calibration, decision = (
        axes.lines[0].get_xydata().T for axes in risk_curves({"model": counts}).axes
    )
    np.testing.assert_allclose(roc, metrics.roc_curve(y, p, drop_intermediate=False)[:2])
    ppv, recall, _ = metrics.precision_recall_curve(y, p)
    np.testing.assert_allclose(precision[:, 1:], [recall[-2::-1], ppv[-2::-1]])
    expected = calibration_curve(y, p, n_bins=10, strategy="quantile")[::-1]
    np.testing.assert_allclose(calibration, expected)
    benefit = [np.mean((p >= t) * (y - (1 - y) * t / (1 - t))) for t in decision[0]]
    np.testing.assert_allclose(decision[1], benefit, atol=1e-12)


@pytest.mark.report
def test_a_rare_outcome_leads_with_auc_and_its_page_has_the_curves(run):
    result = run(**RARE)
    first, second, *_ = str(result).splitlines()
    assert f"AUC {result.test.auc:.1%}" in first and "accuracy" not in first
    assert f"sensitivity {result.test.sensitivity:.1%}" in second
    assert result.summary.lead == "auc"
    page = result.report.read_text(encoding="utf-8")
    for title in ("ROC", "Precision and recall", "Calibration", "Decision curve"):
        assert f">{title}</text>" in page


def test_a_comparison_counts_the_rows_of_all_folds(tmp_path):
    options = {"folds": 2, "threshold": 0.45, "workers": 1, "out": tmp_path, "quiet": True}
    result = unskew.compare(**RARE, methods="fedavg", **options)
    folds = [read_predictions(fold.folder) for fold in result.runs]
    y = np.concatenate([fold.label for fold in folds])
    called = np.concatenate([expit(np.diff(fold.logits).ravel()) >= 0.45 for fold in folds])
    assert f"sensitivity {metrics.recall_score(y, called):.1%}" in str(result)
    assert f"{Y.mean():.1%} of the 600 rows" in str(result)


def test_a_sites_rates_are_not_those_of_the_folds_that_it_did_not_withhold():
    told, withheld = ScoreFields(brier=0.1, **dict.fromkeys(CALLS, 5)), ScoreFields(brier=0.3)
    joined = _over_folds([(told, 20), (withheld, 20)])
    assert (joined.sensitivity, joined.brier) == (None, pytest.approx(0.2))
    assert _over_folds([(told, 20), (ScoreFields(), 0)]).sensitivity == 0.5
