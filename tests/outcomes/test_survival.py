"""Cox's loss and Harrell's C, against statsmodels, their definitions and a worked example."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from statsmodels.duration.hazard_regression import PHReg
from statsmodels.duration.survfunc import SurvfuncRight

from unskew.outcomes.base import Paired
from unskew.outcomes.cox import RiskSets, summed_cox_loss
from unskew.outcomes.gains import site_gain
from unskew.outcomes.survival import Survival
from unskew.report.outcome_plots import kaplan_meier, risk_groups
from unskew.runs.files.predictions import Predictions

C_INDEX = Survival.metrics["c_index"]


def labels(rng, rows, strata=3, times=8):
    columns = (
        rng.integers(times, size=rows),
        rng.random(rows) < 0.6,
        rng.integers(strata, size=rows),
    )
    return np.stack(columns, 1).astype(float)


def pairs_of(eta, y):
    """By definition: which ordered pairs count, and their scores."""
    time, event, stratum = y.T
    outlasts = (time[:, None] < time) | ((time[:, None] == time) & (event == 0))
    counted = outlasts & (event[:, None] == 1) & (stratum[:, None] == stratum)
    return counted, counted * (np.sign(eta[:, None] - eta) + 1) / 2


def test_the_worked_example():
    y = np.array([[1, 1, 0], [2, 1, 0], [2, 1, 0], [2, 0, 0], [3, 0, 0]], float)
    eta = np.array([3.0, 1, 2, 1, 2])
    scores = Survival().scores(torch.from_numpy(eta)[:, None], y)
    assert (scores["c_index"], scores["pairs"]) == (0.75, 8)
    assert [5 * scores["loss"], RiskSets(y).loss(eta)] == pytest.approx([3.421492] * 2, abs=1e-6)


def test_the_loss_and_its_derivatives_are_those_of_statsmodels():
    rng = np.random.default_rng(0)
    y, x, beta = labels(rng, 90), rng.normal(size=(90, 3)), rng.normal(size=3)
    truth, risk, eta = (
        PHReg(y[:, 0], x, y[:, 1], strata=y[:, 2], ties="efron"),
        RiskSets(y),
        x @ beta,
    )
    tracked = torch.tensor(eta, requires_grad=True)
    (loss := summed_cox_loss(tracked, torch.from_numpy(y))).backward()
    assert [risk.loss(eta), loss.item()] == pytest.approx([-truth.loglike(beta)] * 2, rel=1e-12)
    for gradient in (
        x.T @ tracked.grad.numpy(),
        x.T @ (risk.expected(eta) - y[:, 1]),
        risk.row_gradients(eta, x).sum(0),
    ):
        np.testing.assert_allclose(gradient, -truth.score(beta), rtol=1e-9)
    np.testing.assert_allclose(risk.hessian(eta, x), -truth.hessian(beta), rtol=1e-9)


def test_a_row_gradient_is_the_effect_of_that_rows_weight():
    rng = np.random.default_rng(1)
    y, x, beta = labels(rng, 20, strata=1, times=4), rng.normal(size=(20, 2)), rng.normal(size=2)

    def weighted_loss(beta, case):
        eta, total = torch.from_numpy(x) @ beta, 0
        for time in np.unique(y[y[:, 1] == 1, 0]):
            dead, weights = (y[:, 0] == time) & (y[:, 1] == 1), case * eta.exp()
            for share in np.arange(dead.sum()) / dead.sum():
                size = weights[y[:, 0] >= time].sum() - share * weights[dead].sum()
                total += case[dead].mean() * size.log()
            total -= (case * eta)[dead].sum()
        return total

    mixed = torch.func.jacrev(torch.func.grad(weighted_loss), 1)
    truth = mixed(torch.from_numpy(beta), torch.ones(20, dtype=torch.float64)).T
    np.testing.assert_allclose(RiskSets(y).row_gradients(x @ beta, x), truth, atol=1e-10)


@pytest.mark.filterwarnings("error")  # as vmap warns where it falls back on a loop
def test_the_loss_stacks_and_bears_extremes():
    rng = np.random.default_rng(2)
    y = torch.from_numpy(np.stack([labels(rng, 30) for _ in range(3)]))
    y[1, :, 1] = 0
    output = (torch.randn(3, 30, 1) * torch.tensor([1, 1, 1e4]).view(3, 1, 1)).requires_grad_()
    (losses := torch.vmap(Survival().loss)(output, y)).sum().backward()
    torch.testing.assert_close(losses, torch.stack(list(map(Survival().loss, output, y))))
    assert losses.isfinite().all() and output.grad.isfinite().all()
    assert losses[1] == 0 and not output.grad[1].any()


@settings(max_examples=40)
@given(st.integers(0, 10**6), st.integers(1, 60), st.integers(1, 3), st.integers(1, 70))
def test_c_counts_the_pairs_of_its_definition(seed, rows, strata, times):
    rng = np.random.default_rng(seed)
    y, eta = labels(rng, rows, strata, times), rng.integers(5, size=rows).astype(float)
    counted, scored = pairs_of(eta, y)
    scores = Survival().scores(torch.from_numpy(eta)[:, None], y)
    assert scores["pairs"] == counted.sum()
    assert scores["c_index"] == (scored.sum() / counted.sum() if counted.any() else None)


def test_the_error_of_a_gain_comes_from_each_groups_pairs_within_folds():
    rng = np.random.default_rng(3)
    y, groups = labels(rng, 80, strata=1), np.arange(80) // 2
    alone, other = rng.normal(size=(2, 80)).round(1)
    halves = slice(40), slice(40, None)
    folds = [Paired(y[h], alone[h, None], other[h, None], groups[h]) for h in halves]
    y = np.column_stack([y[:, :2], np.arange(80) // 40])
    (counted, first), (_, second) = pairs_of(alone, y), pairs_of(other, y)
    gain = (second - first).sum() / counted.sum()
    centred = (second - first - gain * counted) / counted.sum()
    sums = np.bincount(groups, centred.sum(0) + centred.sum(1))
    events = len(set(groups[y[:, 1] == 1]))
    estimate = C_INDEX.paired_gain(folds)
    assert estimate.other - estimate.alone == pytest.approx(gain)
    assert estimate.error**2 == pytest.approx(40 / 39 * (sums**2).sum() + (0.25 / events) ** 2)
    assert (estimate.degrees_of_freedom, estimate.events) == (events - 1, events)


@pytest.mark.parametrize(("events", "verdict"), [(0, None), (9, "unclear"), (10, "helps")])
def test_a_verdict_needs_ten_events(events, verdict):
    times = np.arange(50.0)
    y = np.stack([times, times < events, 0 * times], 1)
    gain = site_gain(Survival(), [[Paired(y, times[:, None], -times[:, None])]])
    assert (gain and gain.verdict) == verdict


def test_the_curves_are_those_of_statsmodels():
    y = labels(np.random.default_rng(4), 60)
    times, share, low, high = kaplan_meier(y)[:, :-1]
    truth = SurvfuncRight(y[:, 0], y[:, 1])
    np.testing.assert_allclose([times, share], [truth.surv_times[:-1], truth.surv_prob[:-1]])
    margin = np.exp(1.959964 * truth.surv_prob_se[:-1] / share / -np.log(share))
    np.testing.assert_allclose([low, high], [share**margin, share ** (1 / margin)], rtol=1e-6)


def test_risk_groups_are_cut_within_each_site():
    eta = np.array([1, 3, 2, 30, 20, 10, 5, 5, 5.0])[:, None]
    fold = Predictions(np.arange(9) // 3, np.zeros((9, 3)), eta)
    assert risk_groups(fold).tolist() == [0, 2, 1, 2, 1, 0, 1, 1, 1]
