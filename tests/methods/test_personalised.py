from itertools import product

import numpy as np
import pytest
import torch
from pytest import approx
from scipy.optimize import minimize
from scipy.stats import norm
from statsmodels.stats.proportion import proportion_confint

import unskew
from tests import nets
from tests.helpers import assert_same_weights, clients
from tests.planted import planted
from unskew.core.params import Params
from unskew.core.weights import Weights
from unskew.engines.local import LocalEngine
from unskew.methods.personalised import ce, fedcollab
from unskew.methods.personalised.mixtures import mix
from unskew.methods.personalised.pfedgraph import cosine_slope, graph_weights
from unskew.methods.personalised.pfedjs import js_weights
from unskew.methods.personalised.pfedsv import PFedSV, Relevance, value_weights
from unskew.methods.personalised.race import Race
from unskew.runs.files.checkpoints import Checkpoints
from unskew.skew import blocks, discriminators

SIZES = [100, 100, 200]
DISTANCES = np.array([[0, 0.1, 0.8], [0.1, 0, 0.7], [0.8, 0.7, 0]])
SHARES = np.array([0.25, 0.25, 0.5])
SMALL = {"data": clients([30, 12, 20]), "model": nets.vector_net, "rounds": 3}
SHORT = {
    "fedcollab": {"disc_rounds": 40, "disc_lr": 0.2, "restarts": 3, "C": 3},
    "ce": {"front_steps": 60, "front_lr": 0.05, "search_steps": 25, "search_lr": 0.05},
}


@pytest.mark.parametrize("block_bytes", [2**20, 8])
def test_mixing_uses_a_snapshot_and_shares_no_storage(block_bytes, monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK_BYTES", block_bytes)
    values = dict(enumerate(torch.tensor([[0.0], [3], [6]])))
    models = {site: Weights(Params.of({"w": v}), {"mean": v}) for site, v in values.items()}
    mixed = [model for part in mix(np.full((3, 3), 1 / 3), models) for model in part.values()]
    assert [(float(m.params.flat), float(m.buffers["mean"])) for m in mixed] == [approx((3, 3))] * 3
    mixed[0].params.flat.zero_()
    assert [float(model.params.flat) for model in mixed] == approx([0, 3, 3])
    assert [float(model.params.flat) for model in models.values()] == [0, 3, 6]


@pytest.mark.parametrize(
    ("method", "param", "twin"),
    [
        ("pfedjs", {"lam": 1e-9}, "local"),
        ("pfedjs", {"lam": 1e9}, "fedavg"),
        ("pfedjs", {"lam": 1e9, "use_feature": True}, "fedavg"),
        ("pfedgraph", {"alpha": 1e9, "mu": 0}, "fedavg"),
        ("fedcollab", {"C": 0, "disc_rounds": 10}, "local"),
        ("race", {"K": 3, "R": 5}, "fedavg"),
    ],
)
def test_the_extremes_are_training_alone_and_fedavg(method, param, twin, run):
    ours, theirs = run(method=method, param=param, **SMALL), run(method=twin, **SMALL)
    for site in "012":
        torch.testing.assert_close(ours.state_dict(site), theirs.state_dict(site))


def test_one_coalition_is_fedavg_under_partial_participation(run):
    options = SMALL | {"per_round": 1, "rounds": 5}
    ours = run(method="fedcollab", param={"C": 1e6, "disc_rounds": 1}, **options)
    theirs = run(method="fedavg", **options)
    for site in "012":
        torch.testing.assert_close(ours.state_dict(site), theirs.state_dict())


def test_counters_stay_out_of_the_mixing(run):
    options = SMALL | {"model": nets.batch_norm_net, "batch_size": 10, "rounds": 1}
    result = run(method="pfedjs", param={"lam": 1e9}, **options)
    assert [int(result.state_dict(s)["1.num_batches_tracked"]) for s in "012"] == [3, 2, 2]
    torch.testing.assert_close(*(result.state_dict(site)["1.running_mean"] for site in "01"))


def test_js_weights_worked_examples():
    assert js_weights(DISTANCES, SIZES, 0.01) == approx(np.eye(3))
    assert js_weights(DISTANCES, SIZES, 0.1)[0] == approx([0.688982, 0.311018, 0], abs=1e-5)
    rows = [(0.535444, 0.464556, 0), (0.431725, 0.497807, 0.070468), (0, 0.004988, 0.995012)]
    assert js_weights(DISTANCES, SIZES, 0.5) == approx(np.array(rows), abs=1e-5)
    assert js_weights(0 * DISTANCES, SIZES, 0.5)[1] == approx(SHARES)
    assert js_weights(DISTANCES, SIZES, 1e9)[1] == approx(SHARES)


def test_pfedjs_worked_example_through_a_run(run):
    y = np.repeat([0, 1] * 3, [89, 9, 79, 19, 9, 189])
    data = {"x": np.zeros((len(y), 1)), "y": y, "client": np.repeat(range(3), [98, 98, 198])}
    data |= {"x_test": data["x"], "y_test": y}
    result = run(method="pfedjs", param={"lam": 0.5}, data=data, model="logreg", rounds=1)
    assert result.summary.collaboration[0] == approx([0.386910, 0.347986, 0.265104], abs=1e-5)


@pytest.mark.parametrize("seed", range(3))
def test_the_closed_forms_match_a_general_optimiser(seed):
    rng = np.random.default_rng(seed)
    shares, row = rng.dirichlet([2] * 5), rng.uniform(0, 0.8, (1, 5))

    def solved(objective):
        unit = {"type": "eq", "fun": lambda w: w.sum() - 1}
        return minimize(objective, shares, bounds=[(0, 1)] * 5, constraints=unit, tol=1e-12).x

    by_js = solved(lambda w: 0.3 * np.sqrt((w**2 / shares).sum()) + w @ row[0])
    assert js_weights(row.repeat(5, 0), shares, 0.3)[0] == approx(by_js, abs=1e-4)
    by_graph = solved(lambda w: 0.3 * ((w - shares) ** 2).sum() - w @ row[0])
    assert graph_weights(row, shares, 0.3)[0] == approx(by_graph, abs=1e-4)


@pytest.mark.parametrize(
    ("c", "coalitions", "bound"), [(1, 3, 0.090237), (10, 2, 0.740440), (100, 1, 5.391667)]
)
def test_fedcollab_worked_examples(c, coalitions, bound):
    found = fedcollab.best_coalitions(DISTANCES, SIZES, c, 10, np.random.default_rng(0))
    assert len(set(found)) == coalitions
    assert fedcollab.mean_bound(found, DISTANCES, SIZES, c) == approx(bound, abs=1e-5)


def test_fedcollab_bounds_of_the_other_partitions():
    bounds = [fedcollab.mean_bound(np.array(m), DISTANCES, SIZES, 10) for m in ([0, 1, 2], [0] * 3)]
    assert bounds == approx([0.902369, 0.891667], abs=1e-5)
    same = fedcollab.best_coalitions(0 * DISTANCES, SIZES, 0.1, 1, np.random.default_rng(0))
    assert len(set(same)) == 1


@pytest.mark.parametrize("seed", range(5))
def test_no_single_move_improves_the_coalitions(seed):
    rng = np.random.default_rng(seed)
    upper, sizes = np.triu(rng.random((8, 8)), 1), rng.integers(5, 500, 8)
    problem = upper + upper.T, sizes, 8
    found = fedcollab.best_coalitions(*problem, 1, rng)
    assert 1 < len(set(found)) < 8
    for site, coalition in product(range(8), range(9)):
        moved = np.where(np.arange(8) == site, coalition, found)
        assert fedcollab.mean_bound(moved, *problem) >= fedcollab.mean_bound(found, *problem) - 1e-9


@pytest.mark.parametrize("seed", range(4))
def test_tiny_sites_find_each_other_beside_large_ones(seed):
    # The published experiment's sizes and distances, whose best coalitions single moves mostly miss.
    group = np.repeat([0, 1, 2, 2], 5)
    between = np.array([[0.02, 0.15, 1], [0.15, 0.02, 1], [1, 1, 0.2]])
    distances = between[np.ix_(group, group)] * (1 - np.eye(20))
    sizes = np.repeat([2100, 14], 10)
    found = fedcollab.best_coalitions(distances, sizes, 10, 5, np.random.default_rng(seed))
    assert ((found[:, None] == found) == (group[:, None] == group)).all()


@pytest.mark.parametrize("right", [11, 14, 18, 20])
@pytest.mark.parametrize("margin", [0, 1, 2])
def test_a_distances_bound_is_wilsons(right, margin):
    low, _ = proportion_confint(right, 20, 2 * norm.sf(margin), "wilson")
    bound = discriminators.lower_bound(np.array([right / 10 - 1]), np.array([[10, 10]]), margin)
    assert bound == approx([max(2 * low - 1, 0)])


def test_chance_does_not_send_tiny_sites_to_a_coalition_without_their_classes(run):
    rng, client = np.random.default_rng(0), np.repeat(range(7), [1000] + [14] * 6)
    y = np.arange(len(client)) % 2 + 2 * (client > 0)
    x = rng.normal(size=(len(y), 6)) + 4 * np.eye(4, 6)[y]
    data = {"x": x, "y": y, "client": client, "x_test": x, "y_test": y, "client_test": client}
    options = {"method": "fedcollab", "data": data, "model": "logreg", "rounds": 1}
    options["param"] = {"disc_rounds": 60, "disc_lr": 0.2, "restarts": 3, "C": 10.5}

    def partners(**param):
        result = run(**options | {"param": options["param"] | param})
        return np.flatnonzero(result.summary.collaboration[1]).tolist()

    assert partners() == [1, 2, 3, 4, 5, 6]
    assert 0 in partners(margin=0)


def test_the_margin_is_stored(run):
    result = run(method="fedcollab", param={"disc_rounds": 1}, **SMALL)
    assert result.summary.config["param"]["margin"] == 1


def test_race_draws_from_the_softmax_and_never_runs_short():
    rng, distances = np.random.default_rng(0), np.array([0.492799, 0.246400])
    draws = [Race(K=1).choose(distances, [0, 1], rng)[0] for _ in range(5000)]
    assert np.mean(draws) == approx(0.883831, abs=0.015)
    assert sorted(Race().choose(np.array([0, 1e-9, 1, 1.4]), [0, 1, 3], rng)) == [0, 1, 3]


def test_pfedgraph_worked_examples():
    weights = graph_weights(np.array([[1, 0.5, -0.5], [1, 0.95, 0], [1, 1, 1]]), SHARES, 0.8)
    expected = [(0.65625, 0.34375, 0), (0.458333, 0.458333, 0.083333), SHARES]
    assert weights == approx(np.array(expected), abs=1e-5)
    assert graph_weights(np.eye(10), np.full(10, 0.1), 0.8)[0] == approx([0.6625] + [0.0375] * 9)


def test_pfedgraphs_term_turns_models_towards_their_neighbours(run):
    theta, guide = torch.tensor([1.0, 2, -1], requires_grad=True), torch.tensor([0.5, -1, 0.2])
    (theta @ guide / theta.norm()).backward()
    slope = cosine_slope(Params.of({"w": theta}), Params.of({"w": guide}))
    torch.testing.assert_close(slope.flat, theta.grad)

    def model(mu, rounds):
        param = {"mu": mu, "layers": "fc", "alpha": 1e9}
        result = run(
            method="pfedgraph", param=param, lr=0.1, epochs=6, **SMALL | {"rounds": rounds}
        )
        return Params.of(result.state_dict("0")).flat

    neighbours = model(0, 1)
    guided, free = (torch.cosine_similarity(model(mu, 2), neighbours, dim=0) for mu in (20, 0))
    assert 1 - guided < 0.9 * (1 - free)


def test_pfedsv_worked_example(run, monkeypatch):
    def values(site, models, orderings):
        yield from ()
        return np.array([0.4, 0.3, -0.1])

    states, collaboration = [], PFedSV.collaboration
    monkeypatch.setattr("unskew.skew.shapley.shapley_values", values)
    monkeypatch.setattr(
        PFedSV, "collaboration", lambda m, s: states.append(s) or collaboration(m, s)
    )
    options = SMALL | {"rounds": 1, "validation_fraction": 0.2}
    result, alone = run(method="pfedsv", **options), run(method="local", **options)
    assert result.summary.collaboration[0] == approx([4 / 7, 3 / 7, 0])
    assert states[0].scores[0] == approx([0.32, 0.24, -0.08])
    mine, own, peer = (
        Params.of(r.state_dict(s)).flat for r, s in ((result, "0"), (alone, "0"), (alone, "1"))
    )
    torch.testing.assert_close(mine, (4 * own + 3 * peer) / 7)
    assert value_weights(np.array([-0.1, 0, -0.2])).tolist() == [1, 0, 0]


def test_pfedsv_tries_new_peers_before_good_ones():
    state = Relevance(np.array([[0.9, 0.1, 0.5, 0, 0]]), np.array([[1, 1, 1, 0, 0]], bool), None)
    assert PFedSV(k=3).peers(state, 0, list(range(5))) == [3, 4, 2]


def test_ce_worked_examples():
    rows = np.array([[0.518919, 0.372973, 0.108108], [0.5, 0.4, 0.1], [0.1, 0.8, 0.1]])
    helps = ce.collaborators(rows)
    assert [np.flatnonzero(row).tolist() for row in helps] == [[0, 1], [0, 1], [1, 2]]
    assert [group.tolist() for group in ce.stable_coalitions(helps)] == [[0, 1]]
    assert [group.tolist() for group in ce.equilibrium(helps)] == [[0, 1], [2]]


@pytest.mark.parametrize(
    ("method", "param"),
    [
        ("fedcollab", {}),
        ("pfedgraph", {"alpha": 0.3}),
        ("pfedsv", {"k": 1}),
        ("pfedsv", {"k": 3, "orderings": 3}),
        ("ce", {}),
        ("ce", {"solver": "epo", "groups": "collaborators"}),
    ],
)
def test_sites_whose_labels_mean_something_else_are_kept_apart(method, param, run):
    options = {"data": planted("meaning"), "model": "logreg", "rounds": 5, "lr": 0.1}
    result = run(method=method, param=SHORT.get(method, {}) | param, **options)
    matrix = np.array(result.summary.collaboration)
    assert (matrix >= 0).all()
    assert matrix.sum(1) == approx(1)
    across = np.append(matrix[:2, 2:].sum(1), matrix[2:, :2].sum(1))
    assert across.mean() < (0.4 if "orderings" in param else 0.01)
    assert matrix[[0, 1, 2, 3], [1, 0, 3, 2]].mean() > 0.2
    assert result.test.accuracy > 0.9


def test_a_private_head_hides_swapped_labels_from_ce(run):
    options = {"data": planted("meaning"), "model": "mlp-100", "rounds": 1}
    param = SHORT["ce"] | {"private_head": True, "search_again": False}
    assert np.array(run(method="ce", param=param, **options).summary.collaboration).min() > 0


def test_a_hypernetwork_too_large_is_refused(run):
    with pytest.raises(unskew.InputError, match="ce.width"):
        run(method="ce", param={"width": 10**7}, **SMALL)


@pytest.mark.parametrize(("method", "asks"), [("fedcollab", 30), ("ce", 45), ("ce", 83)])
def test_the_set_up_resumes_where_it_stopped(method, asks, run, tmp_path, monkeypatch):
    options = {"method": method, "param": SHORT[method], "model": "logreg", "rounds": 2}
    options["data"] = planted("meaning", rows=40)
    made, ask, limit = [], LocalEngine.ask, [asks]

    def counted(engine, *arguments):
        made.append(engine.round)
        if len(made) in limit:
            raise KeyboardInterrupt
        return ask(engine, *arguments)

    monkeypatch.setattr(LocalEngine, "ask", counted)
    monkeypatch.setattr(Checkpoints, "is_due", lambda *_: True)
    with pytest.raises(KeyboardInterrupt):
        run(**options, out=tmp_path / "broken")
    assert set(made) == {-1}
    limit.clear()
    resumed = run(**options, out=tmp_path / "broken")
    redone = len(made) - asks
    unbroken = run(**options)
    assert redone <= len(made) - asks - redone - 20
    assert_same_weights(resumed, unbroken)
    assert resumed.cost == unbroken.cost
    assert resumed.summary.collaboration == unbroken.summary.collaboration
