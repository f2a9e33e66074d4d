"""Changes to whole batches of images: augmentation and rotation."""

import math
from collections.abc import Callable, Sequence
from functools import partial

import torch
import torch.nn.functional as F
from torch import Generator, Tensor

from unskew.core.transfer import send_to

MOST_TILT = math.radians(15)


def augment(images: Tensor, steps: Sequence[str], generator: Generator) -> Tensor:
    for step in steps:
        images = STEPS[step](images, generator)
    return images


def turn(images: Tensor, degrees: float) -> Tensor:
    """Every image turned anticlockwise. Quarter turns of square images lose nothing."""
    if degrees % 180 == 0 or (degrees % 90 == 0 and images.shape[2] == images.shape[3]):
        return images.rot90(int(degrees // 90), (2, 3))
    turned = _rotate(images.float(), torch.full((len(images),), math.radians(degrees)))
    return (turned if images.is_floating_point() else turned.round()).to(images.dtype)


def _crop(images: Tensor, generator: Generator, padding: str) -> Tensor:
    count, _, height, width = images.shape
    margin = max(1, round(min(height, width) / 8))
    windows = F.pad(images, [margin] * 4, padding).unfold(2, height, 1).unfold(3, width, 1)
    corners = torch.randint(2 * margin + 1, (2, count), generator=generator)
    top, left = send_to(corners, images.device)
    return windows[torch.arange(count, device=images.device), :, top, left]


def _flip(images: Tensor, generator: Generator, axis: int = 3) -> Tensor:
    flipped = torch.rand(len(images), 1, 1, 1, generator=generator) < 0.5
    return torch.where(send_to(flipped, images.device), images.flip(axis), images)


def _tilt(images: Tensor, generator: Generator) -> Tensor:
    return _rotate(images, (2 * torch.rand(len(images), generator=generator) - 1) * MOST_TILT)


def _rotate(images: Tensor, radians: Tensor) -> Tensor:
    cos, sin, zero = radians.cos(), radians.sin(), torch.zeros_like(radians)
    aspect = images.shape[2] / images.shape[3]
    matrix = torch.stack([cos, -sin * aspect, zero, sin / aspect, cos, zero], 1).view(-1, 2, 3)
    matrix = send_to(matrix.to(images.dtype), images.device)
    grid = F.affine_grid(matrix, list(images.shape), align_corners=False)
    return F.grid_sample(images, grid, align_corners=False)


STEPS: dict[str, Callable[[Tensor, Generator], Tensor]] = {
    "crop": partial(_crop, padding="constant"),
    "reflect-crop": partial(_crop, padding="reflect"),
    "flip": _flip,
    "vertical-flip": partial(_flip, axis=2),
    "tilt": _tilt,
}
