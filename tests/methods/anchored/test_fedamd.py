"""FedAMD's rounds, mostly on the three quadratic sites of `tests.quadratics`."""

from itertools import pairwise
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from scipy.stats import binom, chisquare

import unskew
from tests import nets
from tests.helpers import assert_same_weights, clients
from tests.quadratics import position, quadratic_clients
from unskew.core.amounts import amount
from unskew.core.tree import payload_bytes
from unskew.federation.server import Federation
from unskew.methods.anchored.fedamd import FedAMD, anchor_chance

EXAMPLE = quadratic_clients() | {"lr": 0.1, "steps": 3}
NETS = {"data": clients([30, 5, 21, 9]), "model": nets.vector_net, "steps": 3, "batch_size": 8}


def with_anchors(by_round):
    """FedAMD with forced roles, and the sites' caches as they stand after each round."""
    caches = []

    class Forced(FedAMD):
        def anchors(self, cohort, fed):
            return by_round[fed.round]

        def round(self, state, fed):
            state = super().round(state, fed)
            caches.append(torch.stack(list(fed.ask(self.cache, fed.sites).values())).cpu())
            return state

        @unskew.task
        def cache(self, site):
            return site.state["cached"].flat

    return Forced, caches


@pytest.mark.parametrize("engine", ["serial", "auto"])
def test_the_worked_example(engine, traced):
    kind, caches = with_anchors([[], [2], [0, 1], []])
    _, states = traced(kind, [[0, 1], [0, 2], [0, 1], [1, 2]], **EXAMPLE, engine=engine)
    positions = [state.model.params.flat.item() for state in states]
    assert positions == pytest.approx([0, 0.515, 1.057, 1.057, 1.156082], abs=1e-12)
    estimates = [state.estimate.item() for state in states]
    assert estimates == pytest.approx([-2, -2, -1.485, -0.428, -0.428], abs=1e-12)
    expected = [[-3, 6, -9], [-3, 6, -7.455], *[[-1.943, 8.114, -7.455]] * 2]
    np.testing.assert_allclose(torch.stack(caches)[..., 0], expected, atol=1e-12)


@pytest.mark.parametrize(("weighting", "shares"), [("uniform", [1, 1, 1]), ("samples", [1, 5, 2])])
def test_each_pair_of_rounds_is_a_step_of_gradient_descent(weighting, shares, run):
    options = quadratic_clients(sizes=(1, 5, 2)) | {"weighting": weighting}
    result = run(**options, method="fedamd", param="server_lr=0.5", lr=0.1, steps=1, rounds=6)
    x = 0
    for _ in range(3):
        x -= (
            0.5 * 0.1 * np.average(np.array([1, 2, 3]) * (x - np.array([3, -3, 3])), weights=shares)
        )
    assert position(result) == pytest.approx(x, abs=1e-12)


def test_only_miners_move_the_model_and_only_anchors_the_caches(traced):
    anchors = [[], [1, 2], [0], [], [0, 3]]
    kind, caches = with_anchors(anchors)
    cohorts = [[0, 1], [1, 2], [0, 2, 3], [3], [0, 3]]
    _, states = traced(kind, cohorts, **NETS | {"model": nets.batch_norm_net})
    for t, (before, after) in enumerate(pairwise(states)):
        stayed = torch.equal(before.model.params.flat, after.model.params.flat)
        assert stayed == (anchors[t] == cohorts[t])
        assert np.array_equal(before.estimate, after.estimate) == (not anchors[t])
        if t:
            assert (caches[t] != caches[t - 1]).any(1).nonzero().flatten().tolist() == anchors[t]
        weighted = np.average(caches[t].double(), 0, weights=[30, 5, 21, 9])
        np.testing.assert_allclose(after.estimate, weighted, atol=1e-6)


def test_a_round_without_a_sites_reply_is_one_without_that_site(traced, monkeypatch):
    kind, _ = with_anchors([[0], [1, 3], []])
    without, _ = traced(kind, [[0, 1, 2]] * 3, **NETS)
    ask = Federation.ask

    def losing_the_last(fed, task, sites, *arguments):
        return ask(fed, task, sites if fed.round < 0 else sites[:3], *arguments)

    monkeypatch.setattr(Federation, "ask", losing_the_last)
    assert_same_weights(traced(kind, [[0, 1, 2, 3]] * 3, **NETS)[0], without)


def test_the_server_keeps_the_model_and_one_vector(traced):
    _, states = traced(FedAMD, **NETS, rounds=2)
    size = states[0].model.params.layout.size
    assert {payload_bytes(state) for state in states} == {4 * size + 8 * size}


def test_the_order_in_which_sites_run_does_not_matter(run, monkeypatch):
    options = NETS | {"method": "fedamd", "param": "p=0.5", "rounds": 4, "engine": "serial"}
    forwards, ask = run(**options), Federation.ask

    def last_site_first(fed, task, sites, *arguments):
        replies = {site: ask(fed, task, [site], *arguments)[site] for site in reversed(sites)}
        return {site: replies[site] for site in sites}  # `ask` promises site order

    monkeypatch.setattr(Federation, "ask", last_site_first)
    assert_same_weights(run(**options), forwards)


@pytest.mark.parametrize(("param", "p"), [({"p": 0.3}, 0.3), ({"formula": "c"}, 3 ** (-1 / 4))])
def test_anchors_are_binomial(param, p):
    rng, method = np.random.default_rng(0), FedAMD(**param)
    fed = SimpleNamespace(sites=range(20), rng=lambda purpose: rng)
    counts = np.bincount([len(method.anchors([2, 3, 5, 7], fed)) for _ in range(3000)])
    assert chisquare(counts, 3000 * binom.pmf(range(5), 4, p)).pvalue > 0.01


def test_the_formulas_for_p():
    assert [round(anchor_chance(f, 100, 20), 3) for f in "abc"] == [0.880, 0.488, 0.887]
    assert [round(anchor_chance("c", 100, a), 3) for a in (10, 40, 100)] == [0.836, 0.927, 0.961]


def test_the_sequential_schedule_and_its_costs(traced):
    options = NETS | {"param": {"tau": 3, "large_batch": 20}}
    result, states = traced(FedAMD, [[0, 1]] * 5, **options)
    flats = [state.model.params.flat for state in states]
    assert [not a.equal(b) for a, b in pairwise(flats)] == [False, True, True, False, True]
    vector = flats[0].nbytes
    start = (20 + 5 + 20 + 9, 4 * vector, 4 * vector)
    anchors = (20 + 5, 2 * vector, 2 * vector)
    miners = (2 * (3 - 1) * (8 + 5), 2 * 2 * vector, 2 * vector)
    expected = np.cumsum([start, anchors, miners, miners, anchors, miners], 0)[1:]
    keys = "gradient_samples", "bytes_down", "bytes_up"
    assert [[line[key] for key in keys] for line in result.metrics] == expected.tolist()
    assert result.cost.round_trips == 1 + 5


def test_the_cost_of_a_round_of_lenet(run):
    lenet = {"data": clients([600], (1, 28, 28), 10), "model": "simple-cnn", "eval_every": 0}
    first, second = (
        np.array([line["gradient_samples"], line["bytes_up"] + line["bytes_down"]])
        for line in run(**lenet, method="fedamd", steps=10, batch_size=64, rounds=2).metrics
    )
    anchor, miner = first / 2, second - first  # the first line includes the start
    gradients, size = 20 * (0.887 * anchor + 0.113 * miner)
    assert (round(gradients), amount(size, "B")) == (13_248, "7.51 MB")


def test_it_reaches_the_optimum_that_fedavg_misses(run):
    fedamd = run(**EXAMPLE, method="fedamd", param="p=0.5", per_round=2, rounds=400)
    assert position(fedamd) == pytest.approx(1, abs=1e-9)
    assert position(run(**EXAMPLE, momentum=0, rounds=30)) == pytest.approx(0.932203, abs=1e-6)


def test_stale_gradients_and_long_steps_diverge_and_say_so(run):
    result = run(**EXAMPLE | {"lr": 0.3}, method="fedamd", param="p=0.1", per_round=2, rounds=400)
    assert result.status == "diverged"
    assert len(result.metrics) == result.summary.divergence.round - 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        *[({"param": {"p": p}}, "above 0 and below 1, or use tau") for p in (-0.1, 0, 1, 1.5, 2)],
        ({"param": "tau=1"}, "'tau' cannot be.*greater than or equal to 2"),
        ({"param": "tau=2.5"}, "'tau' cannot be.*integer"),
        ({"param": {"tau": 2, "p": 0.5}}, "different schedules. Keep one"),
        ({"param": {"formula": "a", "p": 0.5}}, "different schedules. Keep one"),
        ({"param": "momentum=0.9"}, "momentum=0 only"),
        ({"model": nets.batch_norm_net, "steps": 1}, "--steps 2 or more"),
        ({"model": nets.batch_norm_net, "steps": 1, "method": "bvr-lsgd"}, "--steps 2 or more"),
        ({"method": "fedpage", "param": "q=0"}, "'q' cannot be"),
    ],
)
def test_contradictions_are_refused_before_anything_is_written(options, message, run, tmp_path):
    with pytest.raises(unskew.InputError, match=message):
        run(**NETS | {"method": "fedamd"} | options)
    assert not list(tmp_path.iterdir())
