"""Adaptive average pooling that runs on Apple's GPUs, and repeats on NVIDIA's."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn


class AdaptiveAvgPool2d(nn.Module):
    """To `side` × `side`, by matrix products on a GPU.

    On MPS, PyTorch's own refuses sides that do not divide one another. On CUDA, its backward pass
    adds in no fixed order.
    """

    def __init__(self, side: int) -> None:
        super().__init__()
        self.side = side

    def forward(self, x: Tensor) -> Tensor:
        pool = F.adaptive_avg_pool2d if x.is_cpu else pool_by_products
        return pool(x, self.side)


def pool_by_products(x: Tensor, side: int) -> Tensor:
    device = "cpu" if x.is_mps else x.device  # a CUDA graph takes no tensor from the host
    identities = (torch.eye(n, dtype=x.dtype, device=device) for n in x.shape[-2:])
    rows, columns = (F.adaptive_avg_pool1d(identity, side).to(x.device) for identity in identities)
    return rows.T @ x @ columns
