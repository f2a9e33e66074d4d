"""Choosing how to run a cohort: by the model's shape, never by a clock, so the choice repeats."""

from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass

import torch

from unskew.core.tree import outline
from unskew.engines.jobs import Order
from unskew.federation.setting import Setting
from unskew.training.step import Rule

TINY_STEP = 2**21  # multiplications in a batch, below which Python's overhead outweighs them
SMALL_MODEL = 2**18
NARROW_CHANNELS = 24
PACKED_CLIENTS = 8
MOST_LANES = 128
CPU_STACK_VALUES = 2**21
GPU_STACK_VALUES = 2**28


@dataclass(frozen=True)
class Shape:
    """`width` clients share a step. Overhead-bound steps want one wide stack, and few steps."""

    width: int
    overhead_bound: bool


def shape_for(setting: Setting, batch_size: int, device: torch.device) -> Shape:
    model, size = setting.architecture, setting.initial.params.layout.size
    rows = min(batch_size, max(setting.sizes))
    values = size + rows * model.activations_per_row
    if device.type != "cpu":
        return Shape(max(min(GPU_STACK_VALUES // values, MOST_LANES), 1), True)
    if size > SMALL_MODEL or model.widest_convolution > NARROW_CHANNELS:
        return Shape(1, False)
    if not model.widest_convolution and rows * model.products_per_row <= TINY_STEP:
        return Shape(max(min(CPU_STACK_VALUES // values, MOST_LANES), 1), True)
    return Shape(max(min(4 * CPU_STACK_VALUES // values, PACKED_CLIENTS), 1), False)


def worth_splitting(setting: Setting, rows: int) -> bool:
    """Whether operations on this many rows are large enough to share among spare cores."""
    return rows * setting.architecture.products_per_row > 2 * TINY_STEP


def name_of(rule: Rule) -> str:
    return getattr(rule, "__qualname__", type(rule).__qualname__)


def alike(orders: list[Order]) -> list[list[Order]]:
    """The groups of orders that could share a stack."""
    groups: dict[Hashable, list[Order]] = defaultdict(list)
    for order in orders:
        fit = order.fit
        rule = fit.rule if isinstance(fit.rule, Hashable) else id(fit.rule)
        forms = outline(fit.given), outline(fit.carry), fit.moments is None
        groups[rule, order.training.optimiser_settings, forms].append(order)
    return list(groups.values())


def balanced(orders: list[Order], count: int) -> list[list[Order]]:
    """`count` piles with about as many steps each, every pile's longest order first."""
    piles: list[list[Order]] = [[] for _ in range(min(count, len(orders)))]
    steps = [0] * len(piles)
    for order in sorted(orders, key=lambda order: -len(order.batches)):
        lightest = steps.index(min(steps))
        piles[lightest].append(order)
        steps[lightest] += len(order.batches)
    return piles
