"""What every registered method must do on every engine."""

import pytest
import torch

from tests import nets
from tests.helpers import ENGINES, all_weights, assert_same_weights, clients
from unskew.methods.catalogue import METHODS

# Unequal clients, several batches an epoch, a one-row tail (17) and a one-row client.
SIZES = [17, 40, 5, 23, 1, 30]
OPTIONS = {"rounds": 3, "epochs": 2, "batch_size": 8, "per_round": 4, "weight_decay": 1e-3}

# Set-up phases cut to a few steps.
QUICK = {
    "fedcollab": {"disc_rounds": 3, "restarts": 3, "C": 1},
    "race": {"R": 20},
    "ce": {"front_steps": 4, "search_steps": 2, "search_lr": 30, "width": 4},
}

every_method = pytest.mark.parametrize("method", METHODS)


def quick(method):
    return {"method": method, "param": QUICK.get(method, {})}


def tokens():
    data = clients(SIZES, shape=(5,))
    return data | {key: (data[key] * 2 + 6).clip(0, 11).astype(int) for key in ("x", "x_test")}


def normed_net(method):
    """BatchNorm, except where a step has one row."""
    lone_rows = METHODS[method].fixed.get("batch_size") == 1
    return nets.layer_norm_net if lone_rows else nets.batch_norm_net


def in_double(factory):
    return lambda shape, classes: factory(shape, classes).double()


@every_method
def test_engines_agree(method, run):
    # In doubles, so that the tolerance can be far below any mistake.
    options = {**quick(method), "data": clients(SIZES), "model": in_double(normed_net(method))}
    reference, *others = (run(**options, **OPTIONS, **engine) for engine in ENGINES.values())
    assert reference.status == "finished"
    for other in others:
        assert_same_weights(other, reference, 1e-9)
        assert other.cost == reference.cost
        assert other.test.accuracy == reference.test.accuracy
        assert "plain" not in other.summary.plans.values()
        losses = [[line["train_loss"] for line in result.metrics] for result in (other, reference)]
        assert losses[0] == pytest.approx(losses[1])


@every_method
def test_the_same_seed_gives_the_same_bits(method, run):
    options = {**quick(method), "data": clients(SIZES), "model": normed_net(method), **OPTIONS}
    for engine in (ENGINES["serial"], ENGINES["auto-threads"]):
        first = run(**options, **engine, augment=True)
        torch.rand(3)  # the host program's own draws must not matter
        assert_same_weights(run(**options, **engine, augment=True), first)
    with pytest.raises(AssertionError):
        assert_same_weights(run(**options, **engine, augment=True, seed=1), first, 1e-3)


@every_method
def test_awkward_models_train_and_frozen_weights_stay(method, run):
    def factory(shape, classes):
        torch.manual_seed(5)
        return nets.awkward_net(shape, classes).double()

    start = factory((5,), 4).state_dict()
    options = {**quick(method), "data": tokens(), "model": factory, **OPTIONS}
    serial, tuned = (run(**options, **ENGINES[engine]) for engine in ("serial", "auto"))
    assert_same_weights(tuned, serial, 1e-9)
    weights = tuned.state_dict("1")
    for name in ("frozen.weight", "frozen.bias", "mask"):
        assert torch.equal(weights[name], start[name])
    for name in ("embed.weight", "first.weight", "head.weight"):
        assert not torch.allclose(weights[name], start[name], atol=1e-6, rtol=0)
    assert torch.equal(weights["first.weight"], weights["twin.weight"])
    nets.awkward_net((5,), 4).load_state_dict(weights)


@pytest.mark.parametrize("method", [m for m in METHODS if normed_net(m) is nets.batch_norm_net])
def test_buffers_stay_sound(method, run):
    result = run(**quick(method), data=clients(SIZES), model=normed_net(method), **OPTIONS, lr=0.05)
    for name, tensor in all_weights(result).items():
        if name.endswith("running_var"):
            assert (tensor > 0).all()
        if name.endswith("num_batches_tracked"):
            assert (tensor.dtype, tensor.shape) == (torch.int64, ())
    assert result.state_dict("1")["1.running_mean"].abs().max() > 0


@every_method
def test_test_labels_steer_nothing(method, run):
    data = clients(SIZES)
    altered = data | {"y_test": (data["y_test"] + 1) % 4}
    options = {**quick(method), "model": nets.vector_net, **OPTIONS, "lr": 0.05}
    honest, misled = run(data=data, **options), run(data=altered, **options)
    assert_same_weights(misled, honest)
    assert misled.summary.collaboration == honest.summary.collaboration
    assert misled.test.loss != honest.test.loss
