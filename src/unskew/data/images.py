"""Changes to whole batches of images: augmentation and rotation."""

import math
from collections.abc import Callable, Sequence
from functools import partial

import torch
import torch.nn.functional as F
from torch import Generator, Tensor

from unskew.core.transfer import send_to

MOST_TILT = math.radians(15)

# Given how to draw one batch's random numbers, it joins all the batches' along their last axis.
Draw = Callable[[Callable[[int, Generator], Tensor]], Tensor]


def augment(images: Tensor, steps: Sequence[str], *generators: Generator) -> Tensor:
    """Apply the named steps to batches of one size that lie end to end, with a generator for each."""

    def draw(numbers: Callable[[int, Generator], Tensor]) -> Tensor:
        count = len(images) // len(generators)
        return torch.cat([numbers(count, generator) for generator in generators], -1)

    for step in steps:
        images = STEPS[step](images, draw)
    return images


def turn(images: Tensor, degrees: float) -> Tensor:
    """Every image turned anticlockwise. Quarter turns of square images lose nothing."""
    if degrees % 180 == 0 or (degrees % 90 == 0 and images.shape[2] == images.shape[3]):
        return images.rot90(int(degrees // 90), (2, 3))
    turned = _rotate(images.float(), torch.full((len(images),), math.radians(degrees)))
    return (turned if images.is_floating_point() else turned.round()).to(images.dtype)


def _crop(images: Tensor, draw: Draw, padding: str) -> Tensor:
    count, _, height, width = images.shape
    margin = max(1, round(min(height, width) / 8))
    windows = F.pad(images, [margin] * 4, padding).unfold(2, height, 1).unfold(3, width, 1)
    corners = draw(lambda n, generator: torch.randint(2 * margin + 1, (2, n), generator=generator))
    top, left = send_to(corners, images.device)
    return windows[torch.arange(count, device=images.device), :, top, left]


def _flip(images: Tensor, draw: Draw, axis: int = 3) -> Tensor:
    flipped = draw(_uniform).view(-1, 1, 1, 1) < 0.5
    return torch.where(send_to(flipped, images.device), images.flip(axis), images)


def _tilt(images: Tensor, draw: Draw) -> Tensor:
    return _rotate(images, (2 * draw(_uniform) - 1) * MOST_TILT)


def _uniform(count: int, generator: Generator) -> Tensor:
    return torch.rand(count, generator=generator)


def _rotate(images: Tensor, radians: Tensor) -> Tensor:
    cos, sin, zero = radians.cos(), radians.sin(), torch.zeros_like(radians)
    aspect = images.shape[2] / images.shape[3]
    matrix = torch.stack([cos, -sin * aspect, zero, sin / aspect, cos, zero], 1).view(-1, 2, 3)
    matrix = send_to(matrix.to(images.dtype), images.device)
    grid = F.affine_grid(matrix, list(images.shape), align_corners=False)
    return F.grid_sample(images, grid, align_corners=False)


STEPS: dict[str, Callable[[Tensor, Draw], Tensor]] = {
    "crop": partial(_crop, padding="constant"),
    "reflect-crop": partial(_crop, padding="reflect"),
    "flip": _flip,
    "vertical-flip": partial(_flip, axis=2),
    "tilt": _tilt,
}
