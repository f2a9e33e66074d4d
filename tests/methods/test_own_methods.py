"""Methods written outside the package."""

from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import unskew
from tests import nets
from tests.helpers import assert_same_weights, clients
from tests.quadratics import position, quadratic_clients

FEDADAM = f"{Path(__file__).parents[2] / 'examples' / 'fedadam.py'}:FedAdam"
SMALL = {
    "data": clients([30, 12, 21, 9, 16]),
    "model": nets.vector_net,
    "rounds": 2,
    "batch_size": 8,
}


def test_the_example_follows_its_formula(run):
    result = run(**quadratic_clients(), method=FEDADAM, param="server_lr=0.5", rounds=1, lr=0.1)
    update = 0.1 * np.mean([3, -6, 9])
    square = 0.99 * 0.001**2 + 0.01 * update**2
    assert position(result) == pytest.approx(0.5 * 0.1 * update / (square**0.5 + 0.001))
    assert result.summary.method == "FedAdam"


class ProxAsALoss(unskew.FedAvg):
    def direction(self, step):
        def loss(out):
            gap = out.params - step.start.params
            return F.cross_entropy(out.logits, step.y) + 0.25 * gap.dot(gap)

        return step.gradient(loss)


def test_a_loss_can_use_torchs_functions_and_the_parameters(run):
    own = run(**SMALL, method=ProxAsALoss)
    assert_same_weights(own, run(**SMALL, method="fedprox", param={"mu": 0.5}), 1e-6)
    assert list(own.summary.plans.values()) == ["stacked"]


class Clipped(unskew.FedAvg):
    def direction(self, step):
        gradient = step.gradient()
        return gradient / float(gradient.norm()) if gradient.norm() > 0.5 else gradient


class Noisy(unskew.FedAvg):
    def direction(self, step):
        gradient = step.gradient()
        return gradient + torch.randn_like(gradient.flat)

    def round(self, model, fed):
        model = super().round(model, fed)
        return model.with_params(model.params + 0.01 * torch.randn_like(model.params.flat))


class Counting(unskew.FedAvg):
    def direction(self, step):
        step.carry = (step.carry or 0) + 1
        return step.gradient() / step.carry


class LateBranch(unskew.FedAvg):
    def direction(self, step):
        gradient = step.gradient()
        return gradient if len(step.y) == 8 else gradient / float(gradient.norm())


class Closure(unskew.FedAvg):
    @unskew.task
    def train(self, site, model):
        end = yield unskew.Fit(model, lambda step: step.gradient() * (site.index + 1))
        return end.weights - model


@pytest.mark.parametrize("method", [Clipped, Noisy, Counting, LateBranch, Closure])
def test_rules_that_cannot_be_stacked_keep_their_mathematics(method, run):
    options = SMALL | {"data": clients([12] * 5), "method": method, "workers": 2}
    assert_same_weights(run(**options), run(**options, engine="serial"), 1e-5)


class Census(unskew.Method):
    def round(self, model, fed):
        counts = fed.ask(self.count, [2, 0], unskew.Each(lambda site: 10 * site))
        assert list(counts) == [0, 2]
        assert [int(c.sum()) for c in counts.values()] == [30, 21 + 4 * 20]
        return model

    @unskew.task
    def count(self, site, extra):
        return site.label_counts() + extra


@pytest.mark.parametrize("engine", ["serial", "auto"])
def test_even_label_counts_are_a_counted_request(engine, run):
    cost = run(**SMALL, method=Census, engine=engine).cost
    assert (cost.bytes_down, cost.bytes_up, cost.round_trips) == (2 * 2 * 8, 2 * 2 * 4 * 8, 2)


class Undecorated(unskew.FedAvg):
    def train(self, site, model):
        return model - model


class InPlace(unskew.FedAvg):
    @unskew.task
    def train(self, site, model):
        model.params.flat.mul_(2)
        return model - model


class Hoarding(unskew.FedAvg):
    def start(self, fed):
        return {"model": fed.initial, "seen": set()}

    def round(self, state, fed):
        return state


@pytest.mark.parametrize(
    ("method", "message"),
    [
        (Undecorated, "@unskew.task"),
        (InPlace, "in place"),
        (Hoarding, "keep or send a set"),
        (unskew.Method, "has no round"),
        (dict, "not a method"),
    ],
)
def test_mistakes_name_their_fix(method, message, run):
    with pytest.raises(unskew.InputError, match=message):
        run(**SMALL, method=method)
