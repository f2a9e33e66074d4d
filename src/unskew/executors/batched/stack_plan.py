"""Choosing how to run a cohort: by the model's shape, never by a clock, so the choice repeats."""

from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass
from functools import partial
from types import FunctionType, MethodType

import torch

from unskew.core.fingerprint import rule_digest
from unskew.core.tree import outline
from unskew.executors.jobs import FitSpec
from unskew.federation.context import RunContext
from unskew.training.step import Rule

TINY_STEP = 2**21  # multiplications in a batch, below which Python's overhead outweighs them
SMALL_MODEL = 2**18
NARROW_CHANNELS = 24
PACKED_CLIENTS = 8
UNCOMPILED_CLIENTS = 4  # without the compiled kernels, whole feature maps must stay in the cache
MOST_LANES = 128
CPU_STACK_VALUES = 2**21
GPU_STACK_VALUES = 2**28


@dataclass(frozen=True)
class StackShape:
    """`width` clients share a step. Overhead-bound steps want one wide stack, and few steps."""

    width: int
    overhead_bound: bool


def shape_for(context: RunContext, batch_size: int, device: torch.device) -> StackShape:
    model, size = context.architecture, context.initial.params.layout.size
    rows = min(batch_size, max(context.sizes))
    values = max(size + rows * model.activations_per_row, 1)  # a run may have no net
    if device.type != "cpu":
        return StackShape(max(min(GPU_STACK_VALUES // values, MOST_LANES), 1), True)
    if size > SMALL_MODEL or model.widest_convolution > NARROW_CHANNELS:
        return StackShape(1, False)
    if not model.widest_convolution and rows * model.products_per_row <= TINY_STEP:
        return StackShape(max(min(CPU_STACK_VALUES // values, MOST_LANES), 1), True)
    return StackShape(max(min(4 * CPU_STACK_VALUES // values, PACKED_CLIENTS), 1), False)


def worth_splitting(context: RunContext, rows: int) -> bool:
    """Whether operations on this many rows are large enough to share among spare cores."""
    return rows * context.architecture.products_per_row > 2 * TINY_STEP


def name_of(rule: Rule) -> str:
    """Its key in `plans`. Rules that their name does not tell apart get a digest of their code."""
    function = rule.func if isinstance(rule, partial) else rule
    name = getattr(function, "__qualname__", type(function).__qualname__)
    if isinstance(rule, FunctionType | MethodType) and "<" not in name:
        return name
    return f"{name}#{rule_digest(rule)[-8:]}"


def alike(specs: list[FitSpec]) -> list[list[FitSpec]]:
    """The groups of fits that could share a stack."""
    groups: dict[Hashable, list[FitSpec]] = defaultdict(list)
    for spec in specs:
        fit = spec.fit
        rule = fit.rule if isinstance(fit.rule, Hashable) else id(fit.rule)
        is_bare = fit.given is None and fit.carry is None
        forms = is_bare or outline((fit.given, fit.carry)), fit.moments is None
        groups[rule, spec.training.optimiser_settings, forms].append(spec)
    return list(groups.values())


def balanced(specs: list[FitSpec], count: int) -> list[list[FitSpec]]:
    """`count` piles with about as many steps each, every pile's longest fit first."""
    piles: list[list[FitSpec]] = [[] for _ in range(min(count, len(specs)))]
    steps = [0] * len(piles)
    for spec in sorted(specs, key=lambda spec: -len(spec.batches)):
        lightest = steps.index(min(steps))
        piles[lightest].append(spec)
        steps[lightest] += len(spec.batches)
    return piles
