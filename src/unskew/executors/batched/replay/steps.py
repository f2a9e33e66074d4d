"""Running recorded steps: many in one call, without the interpreter's lock."""

import ctypes
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from unskew.core.streams import torch_stream
from unskew.core.tree import Tree, map_tensors, tensors_of
from unskew.data.loader import BatchLoader
from unskew.executors.batched.replay.program import Program
from unskew.executors.batched.replay.tape import MASKS, PROGRAM, SCRATCH, as_floats
from unskew.executors.jobs import FitCounters, FitSpec
from unskew.training.optimizers import BETA2, SLOTS, OptimizerState


@dataclass
class Replay:
    """What it takes to replay one rule. `programs` has one for each size of batch."""

    programs: Mapping[int, Program]
    library: ctypes.CDLL
    loader: BatchLoader
    steps_at_once: int

    def counters(self, spec: FitSpec) -> FitCounters:
        rows = gradients = 0
        for size in map(len, spec.batches):
            program = self.programs[size]
            rows += size * program.has_loss
            gradients += size * program.gradients
        return FitCounters(len(spec.batches), rows, gradients)


def optimizer_inputs(moments: OptimizerState) -> list[Tensor | None]:
    return [*moments.slots, *[None] * (max(SLOTS.values()) - len(moments.slots)), moments.steps]


class Steps:
    """All the steps of fits with one rule and one set of options, a fit after another."""

    def __init__(self, specs: list[FitSpec], replay: Replay, slots: int) -> None:
        self._specs, self._replay, self._loader = specs, replay, replay.loader
        self._batches = [rows for spec in specs for rows in spec.batches]
        self._lanes = np.repeat(np.arange(len(specs)), [len(spec.batches) for spec in specs])
        self._scratch = torch.empty(max(program.scratch for program in replay.programs.values()))
        training = specs[0].training
        self._optimizer = (ctypes.c_double * 9)(
            *(training.optimizer != "sgd", slots),
            *(training.lr, training.momentum, training.l2, training.shrink),
            *(training.beta1, BETA2, training.eps),
        )
        self.remaining = len(self._batches)

    def advance(self, addresses: np.ndarray) -> None:
        """Each fit has a row of `addresses`: its `optimizer_inputs`, then a `Program`'s inputs."""
        done = len(self._batches) - self.remaining
        steps = slice(done, done + self._replay.steps_at_once)
        batches = self._batches[steps]
        sizes = list(map(len, batches))
        programs = [self._replay.programs[size] for size in sizes]
        inputs = list(map(as_floats, tensors_of(self._inputs(batches, steps))))
        table = np.zeros((len(sizes), MASKS + 1 + addresses.shape[1] + len(inputs)), np.int64)
        table[:, PROGRAM] = [program.address for program in programs]
        table[:, SCRATCH] = self._scratch.data_ptr()
        table[:, MASKS + 1 : -len(inputs)] = addresses[self._lanes[steps]]
        firsts = np.cumsum([0, *sizes[:-1]])
        for column, rows in enumerate(inputs, -len(inputs)):
            table[:, column] = rows.data_ptr() + firsts * (rows.nbytes // len(rows))
        if any(program.masks for program in self._replay.programs.values()):
            masks, starts = _masks(programs, self._seeds(steps))
            table[:, MASKS] = masks.data_ptr() + starts * masks.itemsize
        counts = map(ctypes.c_long, (*table.shape, self._specs[0].fit.start.params.layout.size))
        if self._replay.library.replay(
            ctypes.c_void_p(table.ctypes.data), *counts, self._optimizer
        ):
            raise MemoryError("no memory for a convolution's scratch space")
        self.remaining -= len(batches)

    def _inputs(self, batches: list[np.ndarray], steps: slice) -> Tree:
        if not self._loader.is_random:
            return self._loader.batch(np.concatenate(batches), 0)
        loaded = map(self._loader.batch, batches, self._seeds(steps))
        return map_tensors(lambda *parts: torch.cat(parts), *loaded)

    def _seeds(self, steps: slice) -> list[int]:
        lanes = self._lanes[steps]
        taken = steps.start + np.arange(len(lanes)) - self._lanes.searchsorted(lanes)
        pairs = zip(lanes.tolist(), taken.tolist(), strict=True)
        return [self._specs[lane].seed + step for lane, step in pairs]


def _masks(programs: Sequence[Program], seeds: Sequence[int]) -> tuple[Tensor, np.ndarray]:
    """The masks that `KeyedDropout` would draw, end to end, and where each step's start."""
    sizes = [[math.prod(shape) for shape, _ in program.masks] for program in programs]
    lengths = [size for own in sizes for size in own]
    masks, generator = torch.empty(sum(lengths)), torch_stream(0)
    parts = iter(masks.split_with_sizes(lengths))
    for program, seed in zip(programs, seeds, strict=True):
        generator.manual_seed(seed)
        for _, keep in program.masks:
            next(parts).bernoulli_(keep, generator=generator)
    keeps = np.array([keep for program in programs for _, keep in program.masks], np.float32)
    masks /= torch.from_numpy(keeps.repeat(lengths))
    return masks, np.cumsum([0, *map(sum, sizes[:-1])])
