"""What GPUs need, as far as a CPU can check it."""

from functools import partial

import pytest
import torch
import torch.nn.functional as F

from tests.helpers import clients
from unskew.executors.hardware import exact_floats
from unskew.models.zoo.adaptive_pool import pool_by_products


@pytest.mark.parametrize("sides", [(1, 1), (2, 2), (3, 9), (14, 7)])
def test_the_pooling_for_gpus_is_pytorchs(sides):
    x = torch.randn(2, 3, *sides, generator=torch.Generator().manual_seed(0))
    torch.testing.assert_close(pool_by_products(x, 7), F.adaptive_avg_pool2d(x, 7))


@pytest.mark.parametrize("conv", ["tf32", "ieee"])
def test_tf32_is_off_while_training_whatever_the_host_program_set(conv, monkeypatch, request):
    cudnn = torch.backends.cudnn
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    request.addfinalizer(partial(setattr, cudnn.conv, "fp32_precision", cudnn.conv.fp32_precision))
    cudnn.conv.fp32_precision = conv
    with exact_floats():
        assert cudnn.conv.fp32_precision == cudnn.rnn.fp32_precision == "ieee"
        assert cudnn.deterministic
    assert (cudnn.conv.fp32_precision, cudnn.deterministic) == (conv, False)


def tf32_settings():
    cudnn = torch.backends.cudnn
    try:
        allowed = cudnn.allow_tf32
    except RuntimeError:
        allowed = "disagrees"
    levels = (torch.backends, cudnn, cudnn.conv, cudnn.rnn, torch.backends.cuda.matmul)
    return allowed, *(level.fp32_precision for level in levels)


@pytest.mark.parametrize(
    ("owner", "name", "value"),
    [
        (torch.backends.cudnn, "allow_tf32", True),
        (torch.backends.cudnn, "allow_tf32", False),
        (torch.backends.cudnn, "fp32_precision", "tf32"),
        (torch.backends.cudnn.conv, "fp32_precision", "ieee"),
        (torch.backends, "fp32_precision", "tf32"),
    ],
)
def test_a_model_may_set_cudnn_flags_and_the_host_gets_its_own_back(
    owner, name, value, monkeypatch
):
    cudnn, original = torch.backends.cudnn, tf32_settings()
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    before = getattr(owner, name)
    try:
        setattr(owner, name, value)
        chosen = tf32_settings()
        with exact_floats():
            for _ in range(2):  # as a model would, in each step
                with cudnn.flags(enabled=False):
                    assert not cudnn.enabled
                assert cudnn.enabled and not cudnn.allow_tf32
                assert cudnn.conv.fp32_precision == cudnn.rnn.fp32_precision == "ieee"
        assert tf32_settings() == chosen
    finally:
        setattr(owner, name, before)
    assert tf32_settings() == original


@pytest.mark.parametrize(
    ("options", "executor"),
    [({}, "GraphExecutor"), ({"replay": False}, "BatchedExecutor")],
)
def test_cuda_uses_graphs_unless_replay_is_off(options, executor, run, monkeypatch):
    def chosen(*_):
        raise SystemError(executor)

    monkeypatch.setattr("unskew.runs.resolve.pick_device", lambda name: "cuda")
    monkeypatch.setattr("unskew.runs.prepare._device", lambda config: torch.device("cpu"))
    monkeypatch.setattr(f"unskew.runs.simulation.{executor}", chosen)
    with pytest.raises(SystemError, match=executor):
        run(data=clients([8, 8]), rounds=1, **options)
