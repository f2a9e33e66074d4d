"""What a site reports of its held-out rows, against scikit-learn and by what it gives away."""

from itertools import pairwise

import numpy as np
import pytest
import torch
from scipy.special import expit
from sklearn import metrics

from unskew.outcomes.classification import Classification
from unskew.outcomes.regression import Regression
from unskew.outcomes.risks import (
    CALLS,
    CENTRES,
    CLINICAL,
    DECISION_THRESHOLDS,
    RiskCounts,
    from_the_top,
)
from unskew.outcomes.scores import Evaluation, at_threshold
from unskew.outcomes.survival import Survival
from unskew.privacy.scores import has_small_class, reportable_scores, risk_bins
from unskew.runs.scoring.threshold import choose_threshold

BINARY = Classification(("no", "yes"))
SEEDS = range(30)


def report(outputs, y, outcome=BINARY, people=None, min_cell=5, threshold=0.3, full=True, **more):
    outputs = torch.tensor(outputs, dtype=torch.float64).reshape(len(y), -1)
    if outcome is BINARY:
        outputs = torch.hstack([0 * outputs, outputs])
    evaluation = Evaluation(outcome.scores(outputs, y, full), [], outputs)
    if outcome is BINARY and full:
        evaluation = at_threshold(evaluation, y, threshold)
    people = np.arange(len(y)) if people is None else people
    return reportable_scores(outcome, evaluation, y, people, min_cell, **more)


def patients(seed, rows=None, centre=None):
    """Log odds, and labels drawn from them."""
    rng = np.random.default_rng(seed)
    centre = rng.uniform(-3, 3) if centre is None else centre
    z = rng.normal(centre, 1.7, rows or rng.integers(5, 90))
    return z, (rng.random(len(z)) < expit(z)).astype(np.int64)


def overall(outcome, name, reports):
    return outcome.metrics[name].compute(sum(summaries[name] for _, summaries, _ in reports))


def test_without_the_rule_everything_is_exact():
    z, y = patients(0, 40, 0)
    scores, summaries, risks = report(z, y, min_cell=0)
    assert scores["auc"] == pytest.approx(metrics.roc_auc_score(y, z))
    assert np.array_equal(risks.calls, metrics.confusion_matrix(y, expit(z) >= 0.3))
    assert risks.bins.sum(0).max() < 5
    assert summaries.keys() == {"accuracy", "balanced_accuracy", "loss"}


def test_too_few_people_report_nothing_however_many_rows_they_have():
    z, y = patients(0, 24)
    for scores, summaries, risks in report(z, y, people=np.arange(24) // 6), report(z[:4], y[:4]):
        assert (scores.rows, scores.values, summaries, risks) == (0, {}, {}, None)


@pytest.mark.parametrize("seed", SEEDS)
def test_every_bin_has_enough_people_and_no_two_overlap(seed):
    rng = np.random.default_rng(seed)
    people = np.repeat(np.arange(5 + seed), rng.integers(1, 7, 5 + seed))
    z = rng.normal(rng.normal(), 2, 5 + seed)[people] + rng.normal(0, 0.05, len(people))
    bins = risk_bins(z, people, 5)
    members = sorted((bins == number for number in set(bins)), key=lambda rows: z[rows].min())
    assert all(len(set(people[rows])) >= 5 for rows in members)
    assert all(z[a].max() < z[b].min() for a, b in pairwise(members))
    sizes = report(z, np.arange(len(z)) % 2, people=people)[2].bins.sum(0)
    assert sizes[sizes > 0].tolist() == [rows.sum() for rows in members]


@pytest.mark.parametrize("seed", SEEDS)
def test_no_difference_of_counts_splits_a_bin_at_any_threshold_or_round(seed):
    z, y = patients(seed)
    bins = report(z, y)[2].bins
    assert bins.sum(0)[bins.any(0)].min() >= 5
    whole_bins = {(0, 0), *map(tuple, from_the_top(bins).T)}
    for threshold in expit(z[:4]):
        _, summaries, risks = report(z, y, threshold=threshold)
        assert np.array_equal(risks.bins, bins) and risks.could_count(len(y))
        right, rows = summaries["balanced_accuracy"]
        above_half = rows[0] - right[0], right[1]
        assert {*map(tuple, risks.decisions.T), tuple(risks.calls[:, 1]), above_half} <= whole_bins
        assert summaries["accuracy"][0] == pytest.approx(right.sum())
    assert report(z, y, full=False)[0]["accuracy"] == pytest.approx(right.sum() / len(y))


def test_the_counts_do_not_tell_whether_the_one_person_at_high_risk_is_ill():
    z = np.array([-4, -3.8, -3.5, -3.2, -3, -2.5, -2, -1.5, -1, 2.0])
    answers = [report(z, np.eye(10, dtype=np.int64)[ill]) for ill in (8, 9)]
    (scores, summaries, risks), (other_scores, other_summaries, other_risks) = answers
    for name in ("bins", "calls", "decisions"):
        assert np.array_equal(getattr(risks, name), getattr(other_risks, name))
    for name in ("accuracy", "balanced_accuracy"):
        assert np.array_equal(summaries[name], other_summaries[name])
    assert scores.values | {"loss": 0} == other_scores.values | {"loss": 0}
    assert scores["auc"] is None and not scores.values.keys() & set(CLINICAL)


def test_an_accuracy_that_merging_would_halve_is_left_out():
    """Eight people, all called rightly, make one bin, in which half of them would be wrong."""
    y = np.arange(8) % 2
    tiny, large = report(2.0 * y - 0.9, y), patients(0, 60, 0)
    assert tiny[0]["accuracy"] is None and tiny[0]["loss"] is not None
    assert overall(BINARY, "accuracy", [tiny]) is None
    expected = np.mean((large[0] > 0) == large[1])
    assert overall(BINARY, "accuracy", [tiny, report(*large)]) == pytest.approx(expected)


def test_a_sites_own_auc_does_not_give_the_order_within_one_bin():
    z, aucs = np.arange(15) - 9.5, set()
    for ill in range(5, 10):
        aucs.add(report(z, ((np.arange(15) == ill) | (z > 0)).astype(np.int64))[0]["auc"])
    assert len(aucs) == 1 and None not in aucs


@pytest.mark.parametrize("seed", SEEDS)
def test_a_sites_own_table_at_the_threshold_has_no_small_cell(seed):
    scores = report(*patients(seed, 20 + 5 * seed, 0))[0]
    assert not any(0 < (scores[name] or 0) < 5 for name in CALLS)


def test_risks_that_enough_people_share_give_the_same_answer_as_without_the_rule():
    z = np.repeat([-2.013, -0.504, 0.407, 1.733], 20)
    y = (np.arange(80) % 20 < np.repeat([5, 8, 12, 15], 20)).astype(np.int64)
    (scores, summaries, risks), exact = report(z, y), report(z, y, min_cell=0)
    assert scores.values == pytest.approx(exact[0].values)
    assert all(np.allclose(summaries[name], summary) for name, summary in exact[1].items())
    assert all(np.allclose(part, getattr(exact[2], name)) for name, part in vars(risks).items())


@pytest.mark.parametrize("seed", range(5))
def test_the_overall_scores_survive_a_site_with_one_negative(seed):
    sites = [patients([seed, k], rows, 0) for k, rows in enumerate((120, 100, 80))]
    sites.append((patients(seed, 25, 2)[0], (np.arange(25) > 0).astype(np.int64)))
    reports = [report(*site) for site in sites]
    z, y = map(np.concatenate, zip(*sites, strict=True))
    risks = RiskCounts.summed([counts for _, _, counts in reports])
    scores, p = risks.scores(), expit(z)
    assert scores["auc"] == pytest.approx(metrics.roc_auc_score(y, z), abs=0.007)
    assert scores["brier"] == pytest.approx(metrics.brier_score_loss(y, p))
    assert scores["sensitivity"] == pytest.approx(metrics.recall_score(y, p >= 0.3), abs=0.04)
    assert risks.bins.sum(0) @ expit(CENTRES) == pytest.approx(p.sum(), rel=0.002)
    assert overall(BINARY, "loss", reports) == pytest.approx(metrics.log_loss(y, p))
    balanced = metrics.balanced_accuracy_score(y, z > 0)
    assert overall(BINARY, "balanced_accuracy", reports) == pytest.approx(balanced, abs=0.015)
    called = p[:, None] >= DECISION_THRESHOLDS
    assert np.abs(risks.decisions.sum(0) - called.sum(0)).max() <= 12
    chosen = choose_threshold(risks.bins, 0.9)
    assert metrics.recall_score(y, p >= chosen) == pytest.approx(0.9, abs=0.04)


def test_a_site_that_hides_its_labels_counts_no_class():
    scores, summaries, risks = report(*patients(1, 200, 0), hides_labels=True)
    assert risks is None and summaries.keys() == {"accuracy", "loss"}
    assert scores.values.keys() == {"accuracy", "balanced_accuracy", "auc", "loss"}


def test_a_diverged_model_reports_no_loss():
    scores, summaries, risks = report(np.full(12, np.nan), np.arange(12) % 2)
    assert scores["loss"] is None and "loss" not in summaries and risks is None


@pytest.mark.parametrize(
    ("sizes", "rows"), [([20, 9, 1, 0], [21, 9, 0, 0]), ([20, 4, 2, 0], [20, 3, 3, 0])]
)
def test_small_classes_are_merged_in_the_counts_by_class(sizes, rows):
    y, outcome = np.repeat(np.arange(4), sizes), Classification(tuple("abcd"))
    scores, summaries, _ = report(np.eye(4)[np.minimum(y, 1)], y, outcome)
    assert summaries["balanced_accuracy"][1].tolist() == rows
    assert summaries["balanced_accuracy"][0].sum() == pytest.approx(summaries["accuracy"][0])
    assert scores["balanced_accuracy"] is None and scores["auc"] is None


def test_a_site_with_few_events_adds_nothing_to_the_c_index():
    rng, outcome = np.random.default_rng(0), Survival()

    def site(events, people=None):
        y = np.stack([rng.random(30), np.arange(30) < events, np.zeros(30)], 1)
        return report(rng.normal(size=30), y, outcome, people)

    many, few, of_one_person = site(28), site(1), site(6, np.arange(30) // 6)
    for scores, summaries, _ in (few, of_one_person):
        assert set(scores.values.values()) == {None} and scores.rows == 30
        assert not any(summary[0] for summary in summaries.values())
    assert overall(outcome, "c_index", [many, few]) == many[0]["c_index"] > 0
    assert overall(outcome, "loss", [few]) is not None


def test_the_sums_for_r_squared_do_not_give_the_one_value_that_is_not_zero():
    rng, outcome = np.random.default_rng(0), Regression()
    y, predicted = rng.normal(size=(2, 5))
    usual = report(predicted, y, outcome)
    lone = report(rng.normal(size=20), 731.0 * (np.arange(20) == 3), outcome)
    assert lone[0]["r2"] is None and not lone[1]["r2"].any() and lone[0]["rmse"]
    assert overall(outcome, "r2", [usual, lone]) == pytest.approx(metrics.r2_score(y, predicted))


def test_a_class_is_small_by_its_people():
    y = np.repeat([0, 2], [30, 6])
    assert not has_small_class(Classification(tuple("abc")), y, np.arange(36), 5)
    assert has_small_class(Classification(tuple("abc")), y, np.arange(36) // 2, 5)
