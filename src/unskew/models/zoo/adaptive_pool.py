"""Adaptive average pooling that also runs on Apple's GPUs."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn


class AdaptiveAvgPool2d(nn.Module):
    """To `side` × `side`. PyTorch's own refuses, on MPS, sides that do not divide one another."""

    def __init__(self, side: int) -> None:
        super().__init__()
        self.side = side

    def forward(self, x: Tensor) -> Tensor:
        pool = pool_by_products if x.device.type == "mps" else F.adaptive_avg_pool2d
        return pool(x, self.side)


def pool_by_products(x: Tensor, side: int) -> Tensor:
    rows, columns = (F.adaptive_avg_pool1d(torch.eye(n), side).to(x) for n in x.shape[-2:])
    return rows.T @ x @ columns
