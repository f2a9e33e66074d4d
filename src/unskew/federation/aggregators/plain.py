"""Combining replies, one at a time and in site order, so that memory and bits stay fixed."""

import operator
from collections.abc import Callable, Iterable, Mapping
from functools import partial, reduce
from typing import Any

import numpy as np
import optree
import torch
from torch import Tensor

from unskew.core.tree import NAMESPACE, SCALARS, Tree, leaves_of, map_tensors


class PlainAggregator:
    """The server sees each reply."""

    def encode(self, reply: Tree, site: int, share: float) -> Tree:
        return reply

    def combine(self, messages: Mapping[int, Tree], shares: Mapping[int, float] | None) -> Tree:
        if not shares:
            return reduce(_add, messages.values())
        mean = average(messages, shares)
        if not any(map(_is_number, leaves_of(mean))):
            return mean
        total = reduce(_add, (_weighted(messages[site], share) for site, share in shares.items()))
        return optree.tree_map(
            lambda old, new: new if _is_number(old) else old, mean, total, namespace=NAMESPACE
        )


def _is_number(leaf: Any) -> bool:
    return isinstance(leaf, (np.ndarray, *SCALARS))


def _weighted(reply: Tree, share: float) -> Tree:
    """The arrays and numbers, which `average` passes over."""
    return optree.tree_map(
        lambda leaf: share * leaf if _is_number(leaf) else 0, reply, namespace=NAMESPACE
    )


def _add(total: Tree, reply: Tree) -> Tree:
    return optree.tree_map(operator.add, total, reply, namespace=NAMESPACE)


def average(
    replies: Mapping[int, Tree] | Iterable[Tree],
    shares: Mapping[int, float] | None = None,
    part: Callable[[Any], Tree] = lambda reply: reply,
) -> Any:
    """Average the tensors of replies that have one form.

    Whole-number tensors, such as BatchNorm's counter, keep their type and take the largest value.

    Args:
        replies: Plain data, by site or in a list.
        shares: The weight of each site to count. Default: all, evenly.
        part: Picks what to average from a reply.

    Example:
        >>> unskew.average(replies, fed.shares(replies))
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
    elif not mean.is_cpu:  # as below, without waiting for the device
        torch.where(mean == value, mean, mean.lerp(value, share), out=mean)
    elif not torch.equal(mean, value):  # a constant buffer may hold infinities
        mean.lerp_(value, share)
