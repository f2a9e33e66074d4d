"""Draws that nobody else can know or repeat. They come from the operating system, never a seed."""

import os

import numpy as np
import torch
from scipy.special import ndtri
from torch import Tensor

BITS = 52

random_bytes = os.urandom


def uniform(count: int) -> np.ndarray:
    """Doubles strictly between 0 and 1."""
    return as_uniform(random_bytes(8 * count))


def as_uniform(data: bytes) -> np.ndarray:
    return ((np.frombuffer(data, "<u8") >> np.uint64(64 - BITS)) + 0.5) * 2.0**-BITS


def coins(count: int, chance: float) -> np.ndarray:
    return uniform(count) < chance


def secret_seed() -> int:
    """For code that draws from a generator, as dropout and augmentation do."""
    return int.from_bytes(random_bytes(8), "little") >> 2


def noised(total: Tensor, deviation: float, divisor: float) -> Tensor:
    """(`total` + normal noise) / `divisor`, worked out in double precision."""
    noise = torch.from_numpy(ndtri(uniform(total.numel()))).view(total.shape)
    return noise.mul_(deviation).add_(total.cpu()).div_(divisor).to(total.dtype).to(total.device)
