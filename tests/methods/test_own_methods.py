"""Methods written outside the package."""

import copy
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import unskew
from tests import nets
from tests.helpers import assert_same_weights, clients
from tests.quadratics import position, quadratic_clients

EXAMPLES = Path(__file__).parents[2] / "examples"
FEDADAM, MOON = f"{EXAMPLES / 'fedadam.py'}:FedAdam", f"{EXAMPLES / 'moon.py'}:Moon"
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


def test_the_moon_example_is_its_papers_loop(run):
    def factory(*_):
        torch.manual_seed(0)
        layers = torch.nn.Linear(6, 5), torch.nn.Tanh(), torch.nn.Linear(5, 4)
        return torch.nn.Sequential(*layers).double()

    data, shared = clients([10, 10], (6,)), factory()
    x, y = torch.tensor(data["x"]).double().chunk(2), torch.tensor(data["y"]).chunk(2)
    last = [factory(), factory()]
    for _ in range(2):
        for site in (0, 1):
            own = copy.deepcopy(shared)
            optimiser = torch.optim.SGD(own.parameters(), 0.5)
            for _ in range(3):
                others = (net[:2](x[site]).detach() for net in (shared, last[site]))
                likeness = torch.stack(
                    [F.cosine_similarity(own[:2](x[site]), z) for z in others], 1
                )
                contrast = F.cross_entropy(likeness / 0.5, torch.zeros(10).long())
                optimiser.zero_grad()
                (F.cross_entropy(own(x[site]), y[site]) + contrast).backward()
                optimiser.step()
            last[site] = own
        first, second = (net.state_dict() for net in last)
        shared.load_state_dict({name: (first[name] + second[name]) / 2 for name in first})
    result = run(data=data, model=factory, method=MOON, rounds=2, epochs=3, lr=0.5, momentum=0)
    torch.testing.assert_close(result.state_dict(), dict(shared.state_dict()), rtol=0, atol=1e-12)
    assert result.summary.plans["Moon.direction"] == "stacked"


def test_a_list_is_averaged_in_the_order_of_its_shares():
    values = [torch.tensor(1.0), torch.tensor(5.0)]
    assert unskew.average(values) == 3
    assert unskew.average(values, {7: 0.75, 9: 0.25}) == 2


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


class Remembering(unskew.FedAvg):
    def start(self, fed):
        self.count = 0


class Forgetful(unskew.FedAvg):
    def round(self, model, fed):
        return self.mean_update(model, fed)


@pytest.mark.parametrize(
    ("method", "message"),
    [
        (Remembering, "sets self.count"),
        (Forgetful, "is Update, which has no 'model'"),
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


def test_habits_from_plain_classes_are_explained():
    with pytest.raises(unskew.InputError, match="has no type: mu = 0.1"):

        class Untyped(unskew.FedAvg):
            mu = 0.1

    with pytest.raises(unskew.InputError, match="defines __init__"):

        class Constructed(unskew.FedAvg):
            def __init__(self, mu):
                self.mu = mu


def test_weights_and_parameters_are_not_mistaken_for_each_other():
    model = unskew.Weights(unskew.Params.of({"w": torch.ones(2)}), {})
    with pytest.raises(TypeError, match="Take its .params"):
        model.params - model
    with pytest.raises(TypeError, match="with_params"):
        model + model.params


def test_parts_that_have_no_effect_are_named(run):
    class Unheeded(unskew.FedAvg):
        personal = True

        @unskew.task
        def train(self, site, model):
            return (yield unskew.Fit(model)).weights - model

        def direction(self, step):
            return step.params.zeros()

    def softly(shape, classes):
        return torch.nn.Sequential(nets.vector_net(shape, classes), torch.nn.Softmax(1))

    notes = " ".join(run(**SMALL | {"model": softly}, method=Unheeded).summary.notes)
    assert all(words in notes for words in ("direction was never", "no task set", "a softmax"))
    assert not [note for note in run(**SMALL, method="finetune").summary.notes if "AUC" not in note]
    with pytest.warns(UserWarning, match="Did you mean direction"):

        class Misspelt(unskew.FedAvg):
            def directon(self, step): ...
