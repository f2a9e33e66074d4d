"""Hooks, and all else that holds a model's own parameters, held to plain PyTorch."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.utils import parametrize, prune

from tests.helpers import DEVICE
from tests.models.plain import (
    FULL_BATCHES,
    NUMBERS,
    WIDTH,
    Net,
    arrays,
    assert_same_state,
    seeded,
    trained,
)
from unskew import InputError

# Two sites with the same rows, so that they are stacked if they can be, and average to either.
TWICE = arrays(NUMBERS.repeat(2, 1), torch.arange(24) % 3, sites=2)


def through(net, x):
    return net.head(net.a(x).tanh())


def altered(change, forward=through):
    def make():
        net = Net(forward, a=nn.Linear(WIDTH, WIDTH))
        change(net)
        return net

    return seeded(make)


def clipped(gradient):
    return gradient.clamp(-0.01, 0.01)


def reads_its_weight(net):
    weight = net.a.weight
    weight.register_hook(lambda gradient: gradient + weight.detach().sign() / 10)


def tripled(weight):
    weight.grad *= 3


def steps_itself(weight):
    weight.data.add_(weight.grad.sign(), alpha=-0.05)
    weight.grad = None


def on_an_activation(net, x):
    hidden = net.a(x)
    if hidden.requires_grad:
        hidden.register_hook(clipped)
    return net.head(hidden)


class Reversed(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.view_as(x)

    @staticmethod
    def backward(ctx, gradient):
        return -gradient


class Symmetric(nn.Module):
    def forward(self, weight):
        return weight.triu() + weight.triu(1).T


def counting(net, x):
    net.calls = getattr(net, "calls", 0) + net.training
    return net.head(net.a(x) / max(net.calls, 1))


MODELS = {
    "on a parameter": altered(lambda net: net.a.weight.register_hook(clipped)),
    "that reads its weight": altered(reads_its_weight),
    "after accumulation": altered(
        lambda net: net.a.weight.register_post_accumulate_grad_hook(tripled)
    ),
    "that steps itself": altered(
        lambda n: n.a.weight.register_post_accumulate_grad_hook(steps_itself)
    ),
    "after a layer's backward pass": altered(
        lambda net: net.head.register_full_backward_hook(lambda _, into, out: (clipped(into[0]),))
    ),
    "before it": altered(
        lambda net: net.head.register_full_backward_pre_hook(lambda _, out: (clipped(out[0]),))
    ),
    "on an activation": altered(lambda net: None, on_an_activation),
    "autograd function": altered(lambda net: None, lambda n, x: n.head(Reversed.apply(n.a(x)))),
    "parametrized": altered(
        lambda n: parametrize.register_parametrization(n.a, "weight", Symmetric())
    ),
    "pruned": altered(lambda net: prune.l1_unstructured(net.a, "weight", 0.5)),
    "tied in a list": altered(
        lambda net: setattr(net, "tied", [net.a.weight]), lambda n, x: n.head(n.a(x) @ n.tied[0])
    ),
    "tied by a view": altered(
        lambda net: setattr(net, "tied", net.a.weight.detach()[0]),
        lambda n, x: n.head(n.a(x) + n.tied),
    ),
}


@pytest.mark.parametrize("name", MODELS)
def test_it_trains_as_in_plain_pytorch(name, run):
    expected = trained(MODELS[name](), lambda model: model(NUMBERS), weight_decay=0.1)
    device = "cpu" if name == "tied by a view" else DEVICE  # moving a module leaves a view behind
    result = run(data=TWICE, model=MODELS[name], device=device, weight_decay=0.1, **FULL_BATCHES)
    assert_same_state(result.state_dict(), expected)


def test_a_counter_starts_with_the_first_step(run):
    build = altered(lambda net: None, counting)
    result = run(data=arrays(NUMBERS), model=build, **FULL_BATCHES)
    assert_same_state(result.state_dict(), trained(build(), lambda model: model(NUMBERS)))


@pytest.mark.parametrize("method", ["fedavg", "fedrep", "ditto", "fedsam"])
def test_a_mask_on_a_module_that_the_caller_keeps(method, run):
    mine = altered(
        lambda net: net.a.weight.register_hook(lambda g: g * (torch.arange(WIDTH).to(g) < 2))
    )()
    start = mine.a.weight.detach().clone()
    result = run(data=TWICE, model=lambda *_: mine, method=method, rounds=1, engine="serial")
    moved = (result.state_dict("0")["a.weight"] - start).abs().amax(0) > 1e-6
    assert moved.tolist() == [True] * 2 + [False] * (WIDTH - 2)
    assert torch.equal(mine.a.weight.cpu(), start)


def test_a_loss_may_penalise_the_parameters_of_the_callers_module(run):
    def penalised(net):
        return lambda output, y: F.cross_entropy(output, y) + net.a.weight.abs().sum() / 10

    mine, expected = (altered(lambda net: None)() for _ in range(2))
    trained(expected, lambda model: model(NUMBERS), loss=penalised(expected))
    result = run(data=TWICE, model=lambda *_: mine, loss=penalised(mine), **FULL_BATCHES)
    assert_same_state(result.state_dict(), expected)


def test_a_callback_may_freeze_a_layer_but_not_thaw_one(run):
    mine, states = altered(lambda net: None)(), []

    def freeze(end):
        mine.a.requires_grad_(False)
        states.append(end.state_dict())

    options = {"data": TWICE, "model": lambda *_: mine, "rounds": 2, "weight_decay": 0.1}
    run(**options, callback=freeze)
    torch.testing.assert_close(states[0]["a.weight"], states[1]["a.weight"])
    assert not torch.allclose(states[0]["head.weight"], states[1]["head.weight"])
    with pytest.raises(InputError, match="became trainable"):
        run(**options, callback=lambda end: mine.requires_grad_())


def test_a_callback_may_load_the_weights_but_not_set_a_buffer(run):
    mine = Net(lambda n, x: through(n, x) * n.level, a=nn.BatchNorm1d(WIDTH), level=torch.ones(()))
    options = {"data": TWICE, "model": lambda *_: mine, "rounds": 2}
    alone = run(**options)
    watched = run(**options, callback=lambda end: mine.eval().load_state_dict(end.state_dict()))
    torch.testing.assert_close(watched.state_dict(), alone.state_dict())
    with pytest.raises(InputError, match="buffer level was set"):
        run(**options, callback=lambda end: mine.level.fill_(0.5))


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (MODELS["on a parameter"], {"epsilon": 1}, "hook on the gradient of a.weight"),
        (MODELS["on a parameter"], {"method": "stratify"}, "hook on a.weight"),
        (MODELS["tied in a list"], {"epsilon": 1}, "in a list"),
        (altered(lambda net: None, counting), {"epsilon": 1}, "changes Python state"),
        (
            altered(lambda n: setattr(n, "tied", nn.Parameter(n.a.weight.t()))),
            {},
            "share their memory",
        ),
    ],
)
def test_what_cannot_run_as_in_pytorch_is_refused(model, options, message, run):
    with pytest.raises(InputError, match=message):
        run(data=TWICE, model=model, rounds=1, **options)
