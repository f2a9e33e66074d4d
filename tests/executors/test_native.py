"""The compiled convolution with pooling, against PyTorch's own."""

import os
import shutil

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from tests import nets
from tests.contract.test_contract import SIZES, each_kind, quick
from tests.helpers import ENGINES, assert_same_weights, clients
from unskew.executors.batched.native import compiler
from unskew.executors.batched.native.conv_pool import NarrowConvPool, WideConvPool, size_flags
from unskew.models.pooled import Convolution

CAPABILITY = torch.backends.cpu.get_cpu_capability()
pytestmark = pytest.mark.skipif(
    CAPABILITY not in compiler.INSTRUCTIONS or not (shutil.which("cc") or os.environ.get("CI")),
    reason="needs AVX2 and a C compiler",
)
OPTIONS = {"rounds": 2, "batch_size": 8, "per_round": 4, "device": "cpu", "data": clients(SIZES)}


@pytest.fixture(autouse=True)
def _even_for_tiny_layers(monkeypatch):
    monkeypatch.setattr("unskew.executors.batched.native.conv_pool.LEAST_PRODUCTS", 0)


@pytest.mark.parametrize("lanes", [8, 16])
@pytest.mark.parametrize(
    ("kernel", "sizes", "images"),
    [
        ("narrow", (1, 28, 28, 6, 5, 0), 33),
        ("narrow", (6, 12, 12, 16, 5, 2), 16),
        ("narrow", (3, 9, 11, 7, 3, 1), 5),
        ("wide", (32, 14, 14, 24, 5, 2), 4),
        ("wide", (48, 9, 11, 13, 3, 0), 5),
    ],
)
def test_values_and_gradients_are_pytorchs(kernel, sizes, images, lanes, monkeypatch):
    # The compiler splits a vector that is wider than the processor's.
    monkeypatch.setitem(compiler.INSTRUCTIONS, f"V{lanes}", (f"-DV={lanes}", "-mavx2", "-mfma"))
    shape = Convolution(*sizes)
    library = compiler.build(kernel, size_flags(shape), "cc", f"V{lanes}")
    torch.manual_seed(0)
    # Small whole numbers: every sum is exact, and ties in the pooling are common.
    x, weight, bias = (
        torch.randint(-2, 3, (2, *size)).float().requires_grad_()
        for size in (
            (images, *shape[:3]),
            (shape.filters, shape.channels, *[shape.kernel] * 2),
            (shape.filters,),
        )
    )
    each = list(zip(x, weight, bias, strict=True))
    if kernel == "narrow":
        ours = NarrowConvPool.apply(x, weight, bias, shape, library)
    else:
        ours = torch.stack([WideConvPool.apply(*own, shape, library, None) for own in each])
    theirs = torch.stack([F.max_pool2d(F.conv2d(*own, padding=shape.padding), 2) for own in each])
    slope = torch.randint_like(ours, -2, 3)
    results = [(y, torch.autograd.grad(y, (x, weight, bias), slope)) for y in (ours, theirs)]
    torch.testing.assert_close(*results, rtol=0, atol=0)


def test_a_nan_spreads_as_in_pytorch():
    shape = Convolution(3, 9, 11, 7, 3, 1)
    x, weight = torch.randn(5, 3, 9, 11), torch.randn(7, 3, 3, 3)
    x[1, 0, 4, 4] = torch.nan
    ours = NarrowConvPool.apply(
        x, weight, None, shape, compiler.compiled("narrow", size_flags(shape))
    )
    assert torch.equal(ours.isnan(), F.max_pool2d(F.conv2d(x, weight, padding=1), 2).isnan())


@each_kind
def test_each_kind_of_method_agrees_with_the_reference(method, run):
    options = OPTIONS | quick(method) | {"model": nets.vector_net, "optimizer": "sgd", "lr": 0.01}
    if method == "stratify-single":
        pytest.skip("its batches of one row never use the kernel")
    if method == "fedbn":
        pytest.skip("it needs BatchNorm, which this net lacks")
    tuned = run(**options, **ENGINES["auto-threads"])
    assert tuned.summary.plans["pooled convolutions"] == "compiled"
    assert "plain" not in tuned.summary.plans.values()
    assert_same_weights(tuned, run(**options, engine="serial"), 1e-5)


WIDE = OPTIONS | {"data": clients([16, 21], (1, 16, 16), test_rows=8), "per_round": 2}
WIDE |= {"model": "cnn", "lr": 1e-3, "rounds": 1}


def worst_error(result, run):
    """The largest error of any tensor's update, as a share of that update."""
    start, truth = (run(**WIDE | {"lr": lr}, engine="serial").state_dict() for lr in (1e-30, 1e-3))
    ours = result.state_dict()
    return max((ours[k] - truth[k]).norm() / (truth[k] - start[k]).norm() for k in truth)


@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-3), ("bf16", 0.15)])
def test_a_wide_model_agrees_with_the_reference(precision, tolerance, run, monkeypatch):
    calls, backward = [], WideConvPool.backward
    monkeypatch.setattr(
        WideConvPool, "backward", staticmethod(lambda *a: calls.append(1) or backward(*a))
    )
    tuned = run(**WIDE, precision=precision)
    assert len(calls) == 2 + 5  # the path check, and the batches
    assert worst_error(tuned, run) < tolerance


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_a_wrong_gradient_fails_the_path_check_and_that_tolerance(precision, run, monkeypatch):
    backward = WideConvPool.backward

    def wrong(*arguments):
        dx, dw, *rest = backward(*arguments)
        return dx, 0.7 * dw, *rest

    monkeypatch.setattr(WideConvPool, "backward", staticmethod(wrong))
    checked = run(**WIDE, precision=precision)
    assert checked.summary.plans["FedAvg.direction"] == "plain"
    assert any("another result" in note for note in checked.summary.notes)
    monkeypatch.setattr("unskew.executors.batched.path_check.TOLERANCE", 10)
    assert worst_error(run(**WIDE, precision=precision), run) > 0.15


class Curious(nn.Module):
    """It has other uses for what passes between its convolution and its pooling."""

    def __init__(self, habit):
        super().__init__()
        self.habit = habit
        self.conv, self.head = nn.Conv2d(1, 4, 3, padding=1), nn.Linear(64, 4)

    def forward(self, x):
        convolved = self.conv(x)
        active = F.relu(convolved, inplace=self.habit == "in place")
        pooled = F.max_pool2d(active, 2)
        if self.habit != "none":
            pooled = pooled + torch.stack([convolved, active]).mean((0, 3, 4))[..., None, None]
        return self.head(pooled.flatten(1))


@pytest.mark.parametrize("habit", ["none", "reuse", "in place"])
@pytest.mark.parametrize("per_round", [1, 4])
def test_a_module_may_look_at_what_was_put_off(habit, per_round, run, monkeypatch):
    calls, forward = [], NarrowConvPool.forward
    monkeypatch.setattr(
        NarrowConvPool, "forward", staticmethod(lambda *a: calls.append(1) or forward(*a))
    )
    options = OPTIONS | {"model": lambda *_: Curious(habit), "per_round": per_round}
    options |= {"data": clients([40, 30, 23, 17]), "epochs": 2}
    tuned = run(**options)
    assert tuned.summary.plans["FedAvg.direction"] == "stacked"
    assert len(calls) > 20  # the trials and the scoring make about ten
    assert_same_weights(tuned, run(**options, engine="serial"), 1e-5)


@pytest.mark.parametrize("compiler", ["", "no-such-compiler", "false"])
def test_without_a_working_compiler_pytorch_does_it(compiler, run, monkeypatch):
    options = OPTIONS | {"model": nets.vector_net}
    compiled = run(**options)
    monkeypatch.setenv("UNSKEW_CC", compiler)
    plain = run(**options)
    assert "pooled convolutions" not in plain.summary.plans
    assert [note.kind for note in plain.summary.notes if "compiled" in note] == ["slow_path"]
    assert_same_weights(plain, compiled, 1e-5)
