import math
from itertools import permutations

import numpy as np
import pytest
import torch
from pytest import approx
from scipy.spatial.distance import jensenshannon
from torch import nn

from tests.planted import federation, planted
from unskew.core.params import Params
from unskew.core.weights import Weights
from unskew.skew import blocks, discriminators, sketches
from unskew.skew.benefit.epo import epo_weights, imbalance
from unskew.skew.benefit.hypernetwork import generate, new_hypernetwork
from unskew.skew.benefit.search import stepped
from unskew.skew.divergence import js_distances, js_divergences
from unskew.skew.measures import Measurements
from unskew.skew.phases import completed
from unskew.skew.shapley import shapley_terms
from unskew.skew.similarity import cosine_similarities
from unskew.skew.sketches import site_sketches, sketch, sketch_distances

PAIRS = np.triu_indices(3, 1)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def test_js_worked_example():
    counts = [(89, 9), (79, 19), (9, 189)]
    assert js_divergences(counts)[PAIRS] == approx([0.009966, 0.430098, 0.332396], abs=1e-5)
    assert js_distances(counts)[PAIRS] == approx([0.070592, 0.463734, 0.407674], abs=1e-5)
    assert 0.69 < js_divergences([(10**6, 0), (0, 10**6)])[1, 0] <= math.log(2)


def test_js_of_features_is_the_mean_of_scipys(rng):
    counts = rng.integers(20, size=(2, 5, 4))
    expected = np.mean(jensenshannon(counts[0] + 1, counts[1] + 1, axis=1) ** 2)
    assert js_divergences(counts)[1, 0] == approx(expected)


@pytest.mark.parametrize(("shape", "features"), [((6,), 6), ((3, 8, 8), 25), ((600,), 68)])
def test_histograms_count_every_row_once_a_feature(shape, features, rng):
    arrays = planted(rows=20)
    arrays["x"] = rng.normal(size=(80, *shape)).astype(np.float32)
    with federation(arrays) as fed:
        found = Measurements(fed).histograms
    assert len(found.names) == features
    assert found.counts.sum((1, 3)).tolist() == [[size] * features for size in fed.sizes]


def test_race_worked_example():
    planes = torch.tensor([[[1.0, 0], [0, 1]], [[1, 1], [1, -1]]])
    first = sketch(torch.tensor([[2, 1], [1, 2]]), planes)
    second = sketch(torch.tensor([[-2, 1], [2, 1], [2, -1], [-1, -2]]), planes)
    assert first.tolist() == [[0, 0, 0, 2], [0, 1, 0, 1]]
    assert second.tolist() == [[1, 1, 1, 1], [1, 0, 1, 2]]
    both = np.stack([first, second])
    assert sketch_distances(both)[0] == approx([0, 0.739199], abs=1e-5)
    assert sketch_distances(both, both.sum(0)[None])[:, 0] == approx([0.492799, 0.2464], abs=1e-5)


def test_sketches_add_up_and_ignore_order_and_scale(rng):
    x, planes = torch.tensor(rng.normal(size=(30, 5))), torch.tensor(rng.normal(size=(7, 3, 5)))
    whole = sketch(x, planes)
    assert (whole.sum(1) == 30).all()
    assert (sketch(x[:11], planes) + sketch(x[11:], planes) == whole).all()
    assert (sketch(x.flip(0) * torch.arange(1, 31)[:, None], planes) == whole).all()
    opposite = np.stack([sketch(x[:1], planes), sketch(-x[:1], planes)])
    assert sketch_distances(opposite)[0, 1] == approx(math.sqrt(2))


def test_sites_share_their_planes_also_in_blocks(monkeypatch):
    monkeypatch.setattr(sketches, "BLOCK_VALUES", 60)
    arrays = planted(sites=2, rows=25)
    arrays["x"][25:] = arrays["x"][:25]
    with federation(arrays | {"x_test": arrays["x"], "y_test": arrays["y"]}) as fed:
        first, second = site_sketches(fed, bits=2, rows=12)
    assert (first == second).all()
    assert (first.sum(1) == 25).all()
    assert (first[:5] != first[5:10]).any()


def test_the_discriminator_is_the_published_net():
    assert sum(discriminators.net_sizes(784, 10)) == 159_401
    torch.manual_seed(0)
    of_x, of_y, out = layers = nn.Linear(5, 200), nn.Linear(3, 200), nn.Linear(200, 1)
    x, y = torch.randn(8, 5), torch.arange(8) % 3
    expected = out((of_x(x) + 2 * of_y(3 / math.sqrt(2) * torch.eye(3)[y])).relu())
    flat = nn.utils.parameters_to_vector(nn.ModuleList(layers).parameters())
    torch.testing.assert_close(discriminators.logits(flat[None], x, y), expected.T)


def test_discriminators_estimate_total_variation_in_any_waves(monkeypatch):
    def measured():
        with federation(planted("labels", sites=3, rows=600)) as fed:
            return completed(discriminators.discriminator_distances(fed, rounds=20, lr=0.1))

    together = measured()
    assert together[PAIRS] == approx([0.85, 0.85, 0], abs=0.1)
    monkeypatch.setattr(discriminators, "WAVE_VALUES", 1)
    assert measured() == approx(together, abs=0.01)


@pytest.mark.parametrize("block_bytes", [2**20, 8])
def test_cosines_of_changes(block_bytes, monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK_BYTES", block_bytes)

    def model(a, b):
        return Weights(Params.of({"a": torch.tensor([a]), "b": torch.tensor([b])}), {})

    models, initial = {0: model(4.0, 5.0), 3: model(1.0, -1.0), 5: model(1.0, 1.0)}, model(1.0, 1.0)
    expected = np.array([[1, -0.8, 0], [-0.8, 1, 0], [0, 0, 1]])
    assert cosine_similarities(models, initial) == approx(expected)
    assert cosine_similarities(models, initial, ["b"])[0, 1] == approx(-1)


def shapley(players, orderings, worth, rng):
    return sum(worth(team) * row for team, row in shapley_terms(players, orderings, rng).items())


def test_shapley_worked_example(rng):
    worth = {(0,): 0.6, (1,): 0.5, (2,): 0.1, (0, 1): 0.8, (0, 2): 0.4, (1, 2): 0.3, (0, 1, 2): 0.6}
    assert shapley(3, 20, worth.get, rng) == approx([0.4, 0.3, -0.1])
    assert len(shapley_terms(3, 20, rng)) == 7


def test_exact_shapley_is_the_mean_over_all_orders(rng):
    def worth(team):
        return math.sin(sum((1, 1, 3, 7)[player] for player in team))

    gains = [
        [worth(order[: order.index(p) + 1]) - worth(order[: order.index(p)]) for p in range(4)]
        for order in permutations(range(4))
    ]
    values = shapley(4, 20, worth, rng)
    assert values == approx(np.mean(gains, 0))
    assert values[0] == approx(values[1])


def test_sampled_shapley_is_cheaper_efficient_and_close(rng):
    def worth(team):
        return math.sqrt(sum(team))

    assert len(shapley_terms(11, 60, rng)) <= 660
    sampled, exact = shapley(11, 60, worth, rng), shapley(11, 200, worth, rng)
    assert sampled.sum() == approx(worth(range(11)))
    assert 0 < abs(sampled - exact).max() < 0.15


def test_the_hypernetwork_has_the_published_size_and_starts_at_the_model(rng):
    target = nn.Sequential(
        nn.Conv2d(1, 16, 5), nn.Conv2d(16, 32, 5), nn.Linear(512, 120), nn.Linear(120, 84)
    )
    params = Params.of(dict(target.named_parameters()))
    net = new_hypernetwork(10, params, True, 100, rng)
    assert sum(tensor.numel() for tensor in net.values()) + 10 * (84 * 10 + 10) == 8_692_772
    assert torch.equal(generate(net, torch.full((10,), 0.1)), params.flat)


def test_preference_step_worked_example():
    moved = stepped(np.full(3, 1 / 3), np.array([-20, -5, 30]))
    assert moved == approx([0.518919, 0.372973, 0.108108], abs=1e-5)


def test_epo_worked_example():
    losses, even = np.array([2.0, 1]), np.array([0.5, 0.5])
    distance, adjustment = imbalance(losses, even)
    assert [distance, *adjustment] == approx([0.056633, 0.115525, -0.231049], abs=1e-5)
    assert epo_weights(losses, even, np.eye(2)) == approx([1, 0])


def test_epo_reaches_the_pareto_point_with_equal_weighted_losses():
    centres, preference, point = (
        np.array([[0.0, 0], [4, 0]]),
        np.array([0.9, 0.1]),
        np.array([3.0, 1]),
    )
    for _ in range(150):
        gradients = 2 * (point - centres)
        losses = ((point - centres) ** 2).sum(1)
        point = point - 0.02 * epo_weights(losses, preference, gradients @ gradients.T) @ gradients
    assert point == approx([1, 0], abs=0.1)
