"""What one site computes: a miner's move for a given estimate, and a large-batch gradient."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.utils import parameters_to_vector, vector_to_parameters

import unskew
from tests import nets
from tests.helpers import DEVICE, clients
from tests.quadratics import quadratic_clients
from unskew.methods.anchored.routines import CHUNK_ROWS, LargeBatchMethod, mean_gradient, mine

both_engines = pytest.mark.parametrize("engine", ["serial", "auto"])
DATA = clients([2 * CHUNK_ROWS + 7, 12, 1], shape=(5,))
X, Y = torch.tensor(DATA["x"]).double(), torch.tensor(DATA["y"])
LR = 0.1


def small_net(*_):
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(5, 6), nn.Tanh(), nn.Linear(6, 4)).double()


START = parameters_to_vector(small_net().parameters()).detach()
ESTIMATE = torch.linspace(-1, 1, len(START), dtype=torch.float64)


def gradient(at, rows):
    net = small_net()
    vector_to_parameters(at, net.parameters())
    loss = F.cross_entropy(net(X[rows]), Y[rows])
    return parameters_to_vector(torch.autograd.grad(loss, list(net.parameters())))


def mining(estimate):
    estimate = estimate.to(DEVICE) if torch.is_tensor(estimate) else estimate
    return lambda site, model: mine(site, model, model.params.zeros() + estimate)


@pytest.fixture
def at_sites(run):
    """The vector that `work(site, model)` gives at each site."""

    def results(work, sites=(0, 1, 2), **options):
        replies = {}

        class Probe(LargeBatchMethod):
            def round(self, model, fed):
                replies.update(fed.ask(self.probe, sites, model))
                return model

            @unskew.task
            def probe(self, site, model):
                return (yield from work(site, model)).params.flat

        run(**{"data": DATA, "model": small_net, "lr": LR, "rounds": 1} | options, method=Probe)
        return [replies[site].cpu() for site in sites]

    return results


def test_one_step_follows_the_estimate_whatever_the_data(at_sites):
    for move in at_sites(mining(ESTIMATE), steps=1):
        torch.testing.assert_close(move, -LR * ESTIMATE, rtol=0, atol=1e-15)


@both_engines
def test_a_zero_estimate_moves_nothing_even_with_dropout_and_batch_norm(engine, at_sites):
    options = {"data": clients([20, 20, 3]), "model": nets.batch_norm_net, "augment": True}
    for move in at_sites(mining(0), **options, steps=4, batch_size=8, engine=engine):
        assert not move.any()


@both_engines
def test_with_full_batches_the_recursion_telescopes(engine, at_sites):
    moves = at_sites(mining(ESTIMATE), steps=5, batch_size=999, engine=engine)
    for site, move in enumerate(moves):
        y, rows = START, DATA["client"] == site
        for _ in range(5):
            y = y - LR * (ESTIMATE + gradient(y, rows) - gradient(START, rows))
        torch.testing.assert_close(move, y - START, rtol=0, atol=1e-14)


def test_a_step_uses_one_fresh_batch_at_both_points(at_sites):
    inputs = []

    def watched_net(*_):
        net = small_net()
        net.register_forward_pre_hook(lambda net, x: inputs.extend(x * net.training))
        return net

    options = {"model": watched_net, "steps": 5, "batch_size": 3, "engine": "serial"}
    (move,) = at_sites(mining(ESTIMATE), [1], **options)
    batches = [torch.cdist(x.cpu(), X).argmin(1).tolist() for x in inputs[-8:]]
    assert batches[::2] == batches[1::2]
    assert sorted(np.ravel(batches[::2])) == np.flatnonzero(DATA["client"] == 1).tolist()

    def reference(earlier_batches):
        before, y, u = START, START - LR * ESTIMATE, ESTIMATE
        for batch, earlier in zip(batches[::2], earlier_batches, strict=True):
            u = u + gradient(y, batch) - gradient(before, earlier)
            before, y = y, y - LR * u
        return y - START

    torch.testing.assert_close(move, reference(batches[::2]), rtol=0, atol=1e-14)
    reusing_the_last_gradient = reference([batches[0], *batches[:-2:2]])
    assert (move - reusing_the_last_gradient).abs().max() > 0.01


def test_a_linear_term_in_the_loss_changes_nothing(at_sites):
    """Moving a quadratic's minimum adds a linear term."""
    sites = quadratic_clients(curvatures=(2, 2, 3), minima=(3, -5, 3))
    moves = [move.item() for move in at_sites(mining(0.7), **sites, steps=6)]
    assert moves == pytest.approx([-0.7 * (1 - (1 - LR * a) ** 6) / a for a in (2, 2, 3)], 1e-12)


@both_engines
def test_a_gradient_in_chunks_is_the_gradient_in_one_pass(engine, at_sites):
    for site, mean in enumerate(at_sites(lambda s, m: mean_gradient(s, m, 0), engine=engine)):
        torch.testing.assert_close(
            mean, gradient(START, DATA["client"] == site), rtol=0, atol=1e-14
        )


def test_a_limited_large_batch_is_drawn_at_random(at_sites):
    singles = torch.stack([gradient(START, [row]) for row in np.flatnonzero(DATA["client"] == 1)])
    drawn = set()
    for seed in (0, 1):
        (mean,) = at_sites(lambda site, model: mean_gradient(site, model, 4), [1], seed=seed)
        shares = torch.linalg.lstsq(singles.T, mean).solution.round(decimals=6).tolist()
        assert sorted(shares) == [0] * 8 + [0.25] * 4
        drawn.add(tuple(shares))
    assert len(drawn) == 2
