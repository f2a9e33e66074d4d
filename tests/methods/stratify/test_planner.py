"""The label schedule and the choice of sites, on counts alone."""

from collections import Counter
from itertools import pairwise, product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from scipy.stats import chi2_contingency, chisquare

from unskew.methods.stratify.batch import Stratify
from unskew.methods.stratify.labels import LabelCounts
from unskew.methods.stratify.planner import longest_runs, plan_batch_mode, plan_single_mode

SELECTIONS = ["uniform", "weighted", "remaining"]
SCHEDULES = [
    {},
    {"schedule": "capped", "cap": 4},
    {"schedule": "uniform"},
    {"schedule": "uniform", "frequency": 13},
]
any_counts = arrays(
    np.int64, array_shapes(min_dims=2, max_dims=2, max_side=4), elements=st.integers(0, 7)
).filter(lambda counts: counts.sum(0).all())


def schedule(counts, rng, **params):
    return Stratify(**params).epoch_labels(LabelCounts(counts, None), rng)


def changes(sites):
    return sum(a != b for a, b in pairwise(sites))


@pytest.mark.parametrize(
    ("params", "copies"),
    [*zip(SCHEDULES, [[9, 2, 5], [4, 2, 4], [2, 2, 2], [13, 13, 13]], strict=True)],
)
def test_a_schedule_holds_exactly_its_copies_of_each_label(params, copies):
    labels = schedule(np.array([[6, 2, 0], [3, 0, 5]]), np.random.default_rng(0), **params)
    assert np.bincount(labels).tolist() == copies


def test_a_schedule_is_a_uniform_shuffle_and_not_balanced_by_batch():
    rng = np.random.default_rng(0)
    orders = Counter(tuple(schedule(np.array([[2, 2]]), rng)) for _ in range(600))
    assert len(orders) == 6
    assert chisquare(list(orders.values())).pvalue > 0.01


@pytest.mark.parametrize("params", SCHEDULES)
@given(any_counts, st.sampled_from(SELECTIONS), st.sampled_from([None, 1, 5]), st.integers(0, 99))
def test_no_row_is_reused_until_all_of_its_label_are_spent(params, counts, selection, chunk, seed):
    rng = np.random.default_rng(seed)
    labels = schedule(counts, rng, **params)
    if chunk is None:
        plan = plan_batch_mode(counts, labels, selection, rng)
        assert plan.label.tolist() == labels.tolist()
    else:
        plan = plan_single_mode(counts, labels, selection, chunk, rng)
        assert sorted(plan.label) == sorted(labels)
    held = counts[plan.site, plan.label]
    assert held.all()
    reuses, places = np.divmod(plan.draw, held)
    assert len(set(zip(plan.label, plan.site, reuses, places, strict=True))) == len(labels)
    for label, total in enumerate(counts.sum(0)):
        own = reuses[plan.label == label]
        assert own.tolist() == (np.arange(len(own)) // total).tolist()


def drawn_and_retried(held, selection, rng):
    """The paper's own procedure: ask a site, and drop it from the pool when it has nothing left."""
    left, pool, order = held.copy(), held > 0, []
    while left.any():
        weights = pool * {"uniform": 1, "weighted": held, "remaining": left}[selection]
        site = np.searchsorted(weights.cumsum(), rng.random() * weights.sum(), side="right")
        if left[site]:
            left[site] -= 1
            order.append(site)
        else:
            pool[site] = False
    return tuple(order)


def test_the_batch_plan_has_the_law_of_drawing_and_retrying():
    held, rng, draws = np.array([3, 0, 1, 1]), np.random.default_rng(0), range(1200)
    literal = {s: Counter(drawn_and_retried(held, s, rng) for _ in draws) for s in SELECTIONS}
    for selection in SELECTIONS:
        plans = (plan_batch_mode(held[:, None], np.zeros(5, int), selection, rng) for _ in draws)
        planned = Counter(tuple(plan.site) for plan in plans)
        for rule, orders in literal.items():
            table = [[planned[order], orders[order]] for order in planned | orders]
            assert (chi2_contingency(table).pvalue > 0.001) == (rule == selection)
    assert chisquare(list(planned.values())).pvalue > 0.001  # "remaining" is a plain reshuffle


@pytest.mark.parametrize(
    ("selection", "shares"),
    [("uniform", [1 / 3, 1 / 3, 0, 1 / 3]), ("weighted", [0.6, 0.3, 0, 0.1])],
)
def test_shares_before_anyone_runs_out(selection, shares):
    counts, labels = np.array([[18_000], [9_000], [0], [3_000]]), np.zeros(6_000, int)
    plan = plan_batch_mode(counts, labels, selection, np.random.default_rng(0))
    assert np.bincount(plan.site) / len(labels) == pytest.approx(shares, abs=0.02)


@given(st.lists(st.sets(st.integers(0, 2), min_size=1), min_size=1, max_size=7))
def test_longest_runs_make_the_fewest_hand_offs(candidates):
    sites = list(longest_runs(candidates, np.random.default_rng(0)))
    assert all(site in able for site, able in zip(sites, candidates, strict=True))
    assert changes(sites) == min(map(changes, product(*candidates)))


def single_mode_sites(counts, entries, selection, chunk):
    rng = np.random.default_rng(0)
    return plan_single_mode(counts, schedule(counts, rng)[:entries], selection, chunk, rng).site


def test_a_site_rests_for_a_chunk_after_serving_a_label():
    sites = single_mode_sites(np.full((3, 1), 500), 400, "uniform", 4).reshape(-1, 4)
    assert (sites == sites[:, :1]).all()
    assert changes(sites[:, 0]) == len(sites) - 1


def test_weighted_candidates_favour_the_large_holders():
    counts = np.array([[9_000], [9_000], [1_000], [1_000]])
    large = {s: np.mean(single_mode_sites(counts, 800, s, 1) < 2) for s in ("uniform", "weighted")}
    assert large["uniform"] == pytest.approx(0.5, abs=0.05)
    assert large["weighted"] > 0.7


def test_chunks_cut_hand_offs():
    short, long = (
        changes(single_mode_sites(np.full((5, 4), 99), 600, "uniform", c)) for c in (1, 5)
    )
    assert long < 0.7 * short
