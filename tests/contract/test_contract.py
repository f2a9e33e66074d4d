"""What every registered method must do on every engine."""

import os

import pytest
import torch

from tests import nets
from tests.helpers import ENGINES, all_weights, assert_same_weights, clients
from unskew import InputError
from unskew.methods.catalogue import NET_METHODS, find_method

# Unequal clients, several batches an epoch, a one-row tail (17) and a one-row client.
SIZES = [17, 40, 5, 23, 1, 30]
OPTIONS = {"rounds": 3, "epochs": 2, "batch_size": 8, "per_round": 4, "weight_decay": 1e-3}

# Between them, every slot.
COMPOSED = ["fedlc+moon+fedsam+scaffold+gcfed+fedadam+fedrep+finetune", "fedprox+fednova+ifca"]

# Set-up phases cut to a few steps.
QUICK = {
    "fedcollab": {"disc_rounds": 3, "restarts": 3, "C": 1},
    "cfl": {"warmup": 1, "eps1": 100, "eps2": 0},
    "fedala": {"max_passes": 2},
    "pfedme": {"inner_steps": 2},
    "fedbabu": {"tune_epochs": 1},
    COMPOSED[0]: {"tune_epochs": 1, "scaffold.server_lr": 0.9},
    "race": {"R": 20},
    "auto": {"find_groups": False},
    "ce": {"front_steps": 4, "search_steps": 2, "search_lr": 30, "width": 4},
}
# What the awkward model lacks for these.
UNSUITED = {
    "fedbn": "BatchNorm",
    "fedrod": "output of its last nn.Linear",
    "fedproto": "output of its last nn.Linear",
    "ifca": "would start alike",
    "fedprox+fednova+ifca": "would start alike",
}

# The methods that train no net have the same tests in tests/learners.
every_method = pytest.mark.parametrize("method", [*NET_METHODS, *COMPOSED])
# For slow tests, one method for each way of using an engine.
KINDS = "local pooled fedavg finetune scaffold fedntd feddecorr fedsol gcfed stratify fedamd race"
KINDS += " stratify-single fedcollab pfedsv ce fedrep ditto apfl fedproto ifca"
EVERY = bool(os.environ.get("UNSKEW_TEST_EVERY_METHOD"))
each_kind = every_method if EVERY else pytest.mark.parametrize("method", KINDS.split())


def quick(method):
    """Options to lay over the others."""
    everyone = {"per_round": None} if method == "cfl" else {}
    return {"method": method, "param": QUICK.get(method, {}), **everyone}


def tokens():
    data = clients(SIZES, shape=(5,))
    return data | {key: (data[key] * 2 + 6).clip(0, 11).astype(int) for key in ("x", "x_test")}


def normed_net(method):
    """BatchNorm, except where a step has one row."""
    lone_rows = find_method(method).fixed.get("batch_size") == 1
    return nets.layer_norm_net if lone_rows else nets.batch_norm_net


def in_double(factory):
    return lambda shape, classes: factory(shape, classes).double()


@every_method
def test_engines_agree_and_repeat_and_test_labels_steer_nothing(method, run):
    # In doubles, so that the tolerance can be far below any mistake.
    data = clients(SIZES)
    options = OPTIONS | quick(method) | {"model": in_double(normed_net(method)), "augment": True}
    options["epochs"] = 2 if EVERY or method in KINDS.split() else 1
    reference, *others = (run(data=data, **options, **engine) for engine in ENGINES.values())
    assert reference.status == "finished"
    for other in others:
        assert_same_weights(other, reference, 1e-9)
        assert other.cost == reference.cost
        assert other.test.accuracy == reference.test.accuracy
        assert "plain" not in other.summary.plans.values()
        losses = [[line["train_loss"] for line in result.metrics] for result in (other, reference)]
        assert losses[0] == pytest.approx(losses[1])
    if normed_net(method) is nets.batch_norm_net:
        assert_sound_buffers(reference)

    torch.rand(3)  # the host program's own draws must not matter
    altered = data | {"y_test": (data["y_test"] + 1) % 4}
    honest, misled = others[-1], run(data=altered, **options, **ENGINES["auto-threads"])
    assert_same_weights(misled, honest)
    assert misled.summary.collaboration == honest.summary.collaboration
    assert misled.test.loss != honest.test.loss


def assert_sound_buffers(result):
    for name, tensor in all_weights(result).items():
        if name.endswith("running_var"):
            assert (tensor > 0).all()
        if name.endswith("num_batches_tracked"):
            assert (tensor.dtype, tensor.shape) == (torch.int64, ())
    assert result.state_dict("1")["1.running_mean"].abs().max() > 0


@pytest.mark.parametrize("engine", ["serial", "auto-threads"])
def test_single_precision_repeats_under_its_seed_alone(engine, run):
    options = OPTIONS | ENGINES[engine] | {"data": clients(SIZES), "model": nets.batch_norm_net}
    first = run(**options, augment=True)
    torch.rand(3)
    assert_same_weights(run(**options, augment=True), first)
    with pytest.raises(AssertionError):
        assert_same_weights(run(**options, augment=True, seed=1), first, 1e-3)


@every_method
def test_awkward_models_train_and_frozen_weights_stay(method, run):
    def factory(shape, classes):
        torch.manual_seed(5)
        return nets.awkward_net(shape, classes).double()

    start = factory((5,), 4).state_dict()
    options = OPTIONS | quick(method) | {"data": tokens(), "model": factory, "rounds": 2}
    options["epochs"] = 1
    if method in UNSUITED:
        with pytest.raises(InputError, match=UNSUITED[method]):
            run(**options)
        return
    serial, tuned = (run(**options, **ENGINES[engine]) for engine in ("serial", "auto"))
    assert_same_weights(tuned, serial, 1e-9)
    weights = tuned.state_dict("1")
    for name in ("frozen.weight", "frozen.bias", "mask"):
        assert torch.equal(weights[name], start[name])
    for name in ("embed.weight", "first.weight", "head.weight"):
        assert not torch.allclose(weights[name], start[name], atol=1e-6, rtol=0)
    assert torch.equal(weights["first.weight"], weights["twin.weight"])
    nets.awkward_net((5,), 4).load_state_dict(weights)
