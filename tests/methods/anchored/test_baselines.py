"""FedAMD's baselines against their closed forms, on quadratic sites."""

from itertools import pairwise

import numpy as np
import pytest

from tests.quadratics import position, quadratic_clients
from unskew.methods.anchored.bvr_lsgd import BvrLSgd
from unskew.methods.anchored.fedpage import FedPAGE

A, M, LR, K = np.array([1, 2, 3]), np.array([3, -3, 3]), 0.1, 3
REACH = (1 - (1 - LR * A) ** K) / A  # how far each site's K recursive steps carry a unit estimate
OPTIONS = quadratic_clients(sizes=(12, 12, 24)) | {"lr": LR, "steps": K, "batch_size": 2}
COHORTS = [[0, 1], [1, 2], [0, 2]] * 4
both_engines = pytest.mark.parametrize("engine", ["serial", "auto"])


def slopes(x):
    return A * (x - M)


def positions(states):
    return [getattr(state, "model", state).params.flat.item() for state in states]


def by_round(result, key):
    return np.diff([line[key] for line in result.metrics], prepend=0).tolist()


def test_minibatch_sgd_takes_one_step_on_the_rows_of_all_the_local_steps(run):
    result = run(**OPTIONS, method="minibatch-sgd", rounds=4)
    assert position(result) == pytest.approx(1 - (1 - LR * A.mean()) ** 4, abs=1e-12)
    assert by_round(result, "gradient_samples") == [3 * K * 2] * 4
    assert by_round(result, "bytes_up") == by_round(result, "bytes_down") == [3 * 8] * 4


@pytest.mark.parametrize(("engine", "server_lr"), [("serial", 0.2), ("auto", None)])
def test_fedpage(engine, server_lr, traced):
    param = {"q": 0.4, "large_batch": 5} | ({"server_lr": server_lr} if server_lr else {})
    result, states = traced(FedPAGE, COHORTS, **OPTIONS, param=param, engine=engine)
    from_all = [size == 3 * 8 for size in by_round(result, "bytes_up")]
    assert from_all[0]
    assert 1 < sum(from_all) < len(COHORTS) - 2
    xs = [0]
    for cohort, everyone in zip(COHORTS, from_all, strict=True):
        if everyone:
            g = slopes(xs[-1]).mean()
        else:
            g = ((g + slopes(xs[-1]) - slopes(xs[-2])) * REACH / (K * LR))[cohort].mean()
        xs.append(xs[-1] - (server_lr or K * LR) * g)
    assert positions(states) == pytest.approx(xs, abs=1e-12)
    refining = 2 * (2 * 5 + 2 * (K - 1) * 2)
    assert by_round(result, "gradient_samples") == [3 * 5 if e else refining for e in from_all]


def test_fedpage_cuts_a_step_that_overshoots_to_the_one_that_reaches_the_minimum(run):
    """The curvature is 2, so a step of 10 times 0.15 goes three times too far."""
    options = OPTIONS | {"lr": 0.15, "steps": 50}
    result = run(**options, method="fedpage", param={"q": 1}, rounds=2)
    assert position(result) == pytest.approx(1, abs=1e-12)


def test_fedpage_that_always_asks_everyone_is_gradient_descent(run):
    result = run(
        **OPTIONS, method="fedpage", param={"q": 1, "server_lr": 0.2}, per_round=1, rounds=4
    )
    assert position(result) == pytest.approx(1 - (1 - 0.2 * A.mean()) ** 4, abs=1e-12)


@both_engines
def test_bvr_lsgd_keeps_its_cohort_for_a_stage_and_takes_one_sites_model(engine, traced):
    result, states = traced(BvrLSgd, COHORTS, **OPTIONS, param="large_batch=4", engine=engine)
    stage, miners = 2, set()  # ⌈1 + 4 / (3 · 2)⌉
    for t, (before, after) in enumerate(pairwise(positions(states))):
        cohort = COHORTS[t - t % stage]
        ends = before - slopes(before)[cohort].mean() * REACH
        (miner,) = np.flatnonzero(abs(ends - after) < 1e-12)
        assert miner in cohort
        miners.add(miner)
    assert len(miners) == 3
    mining = 2 * (K - 1) * 2
    assert by_round(result, "gradient_samples") == [2 * 4 + mining, 2 * 2 * K * 2 + mining] * 6


def test_a_bvr_stage_grows_with_the_large_batch(traced):
    _, states = traced(BvrLSgd, [[0, 1], [2], [2], [2], [0]], **OPTIONS)
    assert [state.cohort for state in states[1:]] == [[0, 1]] * 3 + [[2]] * 2  # ⌈1 + 12 / 6⌉
