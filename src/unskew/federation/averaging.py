"""Combining replies, one at a time and in site order, so that memory and bits stay fixed."""

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any

import torch
from torch import Tensor

from unskew.core.tree import Tree, map_tensors


def average(
    replies: Mapping[int, Tree] | Iterable[Tree],
    shares: Mapping[int, float] | None = None,
    part: Callable[[Any], Tree] = lambda reply: reply,
) -> Any:
    """The mean of the replies' tensors, weighted over the sites in `shares` or else plain.

    Whole-number tensors, such as BatchNorm's counter, keep their type and take the largest value.
    """
    if not isinstance(replies, Mapping):  # in the order of the shares
        listed = list(replies)
        replies = dict(zip(shares or range(len(listed)), listed, strict=True))
    shares = shares or dict.fromkeys(replies, 1 / len(replies))
    total, seen = None, 0.0
    for site, share in shares.items():
        seen += share
        if total is None:
            total = map_tensors(Tensor.clone, part(replies[site]))
        elif share:
            map_tensors(partial(_blend, share / seen), total, part(replies[site]))
    return total


def _blend(share: float, mean: Tensor, value: Tensor) -> None:
    if not mean.is_floating_point():
        torch.maximum(mean, value, out=mean)
    elif not torch.equal(mean, value):  # a constant buffer may hold infinities
        mean.lerp_(value, share)
