"""Convolutions by Winograd's method, against PyTorch's own in double precision."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from tests.executors.test_native import pytestmark  # noqa: F401
from tests.helpers import assert_same_weights, clients
from unskew.executors.batched.native import compiler
from unskew.executors.batched.native.winograd import WinogradConv, tile_side
from unskew.executors.hardware import threads_restored
from unskew.models.pooled import Convolution


def library(kernel, side, capability=None):
    flags = ("-fopenmp", f"-DK={kernel}", f"-DM={side}")
    return compiler.build("winograd", flags, "cc", capability or "AVX2")


def tensors(shape, images):
    torch.manual_seed(0)
    sizes = (images, *shape[:3]), (shape.filters, shape.channels, *[shape.kernel] * 2)
    return [torch.randn(size, requires_grad=True) for size in (*sizes, (shape.filters,))]


def with_gradients(y, inputs):
    slope = torch.randn(y.shape, generator=torch.Generator().manual_seed(1))
    return y, *torch.autograd.grad(y, inputs, slope.to(y.dtype))


# Between them: few tiles and many, channels that do not fill a vector, and every padding.
LAYERS = [
    ((32, 16, 16, 64, 5, 2), 7, 4),
    ((20, 12, 9, 50, 5, 0), 3, 4),
    ((17, 3, 6, 33, 5, 4), 30, 4),
    ((64, 8, 8, 130, 3, 1), 25, 4),
    ((70, 13, 7, 21, 3, 0), 19, 4),
    ((16, 5, 5, 16, 3, 2), 1, 4),
    ((132, 2, 2, 132, 3, 1), 70, 2),
    ((24, 7, 6, 40, 3, 1), 9, 2),
]


@pytest.mark.parametrize("capability", sorted({"AVX2", torch.backends.cpu.get_cpu_capability()}))
@pytest.mark.parametrize(("sizes", "images", "side"), LAYERS)
def test_values_and_gradients_are_right_to_rounding(sizes, images, side, capability):
    shape = Convolution(*sizes)
    inputs, built = tensors(shape, images), library(shape.kernel, side, capability)
    results = []
    with threads_restored():
        for threads in (1, 3):
            torch.set_num_threads(threads)
            results.append(with_gradients(WinogradConv.apply(*inputs, shape, built), inputs))
    torch.testing.assert_close(*results, rtol=0, atol=0)
    doubles = [tensor.detach().double().requires_grad_() for tensor in inputs]
    truth = with_gradients(F.conv2d(*doubles, padding=shape.padding), doubles)
    for ours, exact in zip(results[0], truth, strict=True):
        assert (ours - exact).norm() < 5e-6 * exact.norm()
        assert (ours - exact).abs().max() < 3e-5 * exact.abs().max()


@pytest.mark.parametrize(("kernel", "side"), [(3, 2), (3, 4), (5, 4)])
def test_a_black_background_gives_exactly_the_bias(kernel, side):
    shape = Convolution(20, 11, 13, 16, kernel, kernel // 2)
    x, weight, bias = (tensor.detach() for tensor in tensors(shape, 6))
    x *= torch.rand(6, 1, 11, 13) < 0.03
    x[:, :19] *= torch.rand(6, 1, 11, 13) < 0.5  # some pixels are lit in their last channel alone
    ours = WinogradConv.apply(x, weight, bias, shape, library(kernel, side))
    is_lit = F.max_pool2d(x.abs().sum(1, keepdim=True), kernel, 1, kernel // 2) > 0
    assert torch.equal((ours != bias.view(-1, 1, 1)).any(1, keepdim=True), is_lit)


def test_its_gradient_can_be_differentiated():
    shape = Convolution(16, 6, 6, 16, 3, 1)
    inputs, results = tensors(shape, 4), []
    for y in (WinogradConv.apply(*inputs, shape, library(3, 4)), F.conv2d(*inputs, padding=1)):
        slopes = torch.autograd.grad(y.square().mean(), inputs, create_graph=True)
        results.append(torch.autograd.grad(sum(slope.square().sum() for slope in slopes), inputs))
    torch.testing.assert_close(*results, rtol=1e-4, atol=1e-4)


def test_a_nan_stays_in_its_own_image():
    shape = Convolution(16, 8, 8, 16, 3, 1)
    x, weight, bias = (tensor.detach() for tensor in tensors(shape, 3))
    x[1] = 0
    x[1, 5, 4, 4] = torch.nan
    ours = WinogradConv.apply(x, weight, bias, shape, library(3, 4))
    assert ours[1, :, 3:6, 3:6].isnan().all() and ours[::2].isfinite().all()


@pytest.mark.parametrize(
    ("sizes", "images", "side"),
    [
        ((64, 32, 32, 64, 3, 1), 50, 4),
        ((32, 16, 16, 64, 5, 2), 50, 4),
        ((512, 2, 2, 512, 3, 1), 50, 2),
        ((512, 1, 1, 512, 3, 1), 50, None),
        ((3, 32, 32, 64, 3, 1), 50, None),
        ((64, 32, 32, 64, 7, 3), 50, None),
        ((64, 32, 32, 64, 3, 3), 50, None),
    ],
)
def test_it_is_used_only_where_it_saves_work(sizes, images, side):
    assert tile_side(Convolution(*sizes), images) == side


def smooth_net(shape, classes):
    """Without ReLU or max-pooling, whose choices rounding can tip."""
    return nn.Sequential(
        *(nn.Conv2d(1, 24, 3, padding=1), nn.Tanh()),
        *(nn.Conv2d(24, 32, 3, padding=1, bias=False), nn.BatchNorm2d(32), nn.Tanh()),
        *(nn.Conv2d(32, 32, 5, padding=2), nn.Tanh(), nn.Conv2d(32, 32, 3, stride=2)),
        *(nn.Flatten(), nn.Linear(288, classes)),
    )


OPTIONS = {"data": clients([24, 17, 30]), "model": smooth_net, "rounds": 3, "batch_size": 8}
OPTIONS |= {"optimizer": "sgd", "lr": 0.01, "device": "cpu"}


@pytest.mark.parametrize("method", ["fedavg", "fedsam", "stratify"])
def test_training_agrees_with_the_reference(method, run):
    tuned = run(**OPTIONS, method=method, workers=2)
    assert tuned.summary.plans["wide convolutions"] == "Winograd"
    assert "plain" not in tuned.summary.plans.values()
    assert_same_weights(tuned, run(**OPTIONS, method=method, engine="serial"), 1e-5)


def test_a_run_resumes_bit_for_bit(run, tmp_path, interrupt_after):
    whole = run(**OPTIONS, workers=2)
    interrupt_after(1)
    with pytest.raises(KeyboardInterrupt):
        run(**OPTIONS, workers=2, out=tmp_path / "stopped")
    resumed = run(**OPTIONS, workers=2, out=tmp_path / "stopped")
    assert resumed.summary.resumed_from == 1
    assert_same_weights(resumed, whole)


def test_without_a_compiler_pytorch_does_it(run, monkeypatch):
    compiled = run(**OPTIONS)
    monkeypatch.setenv("UNSKEW_CC", "")
    plain = run(**OPTIONS)
    assert "wide convolutions" not in plain.summary.plans
    assert [note.kind for note in plain.summary.notes if "compiled" in note] == ["slow_path"]
    assert_same_weights(plain, compiled, 1e-5)
