"""What GPUs need, as far as a CPU can check it."""

from functools import partial

import pytest
import torch
import torch.nn.functional as F

from unskew.executors.hardware import exact_floats
from unskew.models.zoo.adaptive_pool import pool_by_products


@pytest.mark.parametrize("sides", [(1, 1), (2, 2), (3, 9), (14, 7)])
def test_the_pooling_for_mps_is_pytorchs(sides):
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
