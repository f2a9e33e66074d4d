"""Skew in what sites see rather than in which rows they get: noise, turns and swapped labels."""

from dataclasses import replace

import numpy as np
import torch

from unskew.core.errors import InputError
from unskew.core.streams import stream
from unskew.data.dataset import Dataset, Rows
from unskew.data.images import turn
from unskew.data.lazy import LazyRows
from unskew.data.splits.partitions.partitioners import derangement
from unskew.data.splits.partitions.spec import PartitionSpec


def check(dataset: Dataset, spec: PartitionSpec, clients: int) -> None:
    if spec.rotated and not dataset.is_images:
        raise InputError(
            f"'rotated' turns images, and these rows have shape {dataset.input_shape}. Use "
            "(channels, height, width) inputs, or 'noise'."
        )
    groups = max(spec.swapped, 0 if spec.deals_domains else spec.rotated)
    if groups > clients:
        raise InputError(f"{spec} makes {groups} groups of {clients} clients. Raise --clients.")


def group_of(owner: np.ndarray, clients: int, groups: int) -> np.ndarray:
    """Groups are runs of neighbouring clients, as even as can be."""
    return owner * groups // clients


def rotated(rows: Rows, group: np.ndarray, groups: int) -> Rows:
    if isinstance(rows.x, LazyRows):
        return replace(rows, x=rows.x.turned(360 * group / groups), domain=group)
    x = rows.x.copy()
    for turns in range(1, groups):
        if (chosen := group == turns).any():
            x[chosen] = turn(torch.from_numpy(x[chosen]), 360 * turns / groups).numpy()
    return replace(rows, x=x, domain=group)


def swapped(rows: Rows, group: np.ndarray, groups: int, classes: int, seed: int) -> Rows:
    """Group 0 keeps its labels. Each next group moves every label one more step round a cycle."""
    step = derangement(classes, stream(seed, "swapped"))
    meanings = [np.arange(classes)]
    for _ in range(1, groups):
        meanings.append(step[meanings[-1]])
    return replace(rows, y=np.stack(meanings)[group, rows.y])


def noise_levels(owner: np.ndarray, clients: int, sigma: float) -> torch.Tensor:
    return torch.from_numpy(sigma * owner / max(clients - 1, 1)).float()
