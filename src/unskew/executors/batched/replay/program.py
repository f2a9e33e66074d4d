"""A rule's step on a batch of one size, as a program for `native/replay.c`."""

import ctypes
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from unskew.core.tree import map_tensors, outline, tensors_of
from unskew.data.loader import BatchLoader
from unskew.executors.batched.kernels import Kernels
from unskew.executors.batched.native.conv_pool import Libraries, is_narrow
from unskew.executors.batched.replay.recorder import Recorder, ValuesUnread
from unskew.executors.batched.replay.scratch import place_buffers
from unskew.executors.batched.replay.tape import (
    MASKS,
    NOWHERE,
    PARAMS,
    SCRATCH,
    NotReplayable,
    Operation,
    Tape,
    encoded,
)
from unskew.executors.jobs import step_output
from unskew.training.requests import Fit
from unskew.training.runner import ModelRunner
from unskew.training.step import Step

Mask = tuple[tuple[int, ...], float]  # its shape, and the share of values kept


@dataclass(eq=False)
class Program:
    """Its inputs are the weights, carry and loss sum, which it changes, then the start, what is
    given, and the batch.
    """

    instructions: np.ndarray
    direction: int  # where in scratch space it leaves it
    scratch: int
    constants: list[Tensor]
    masks: list[Mask]  # for dropout, in the order in which they are drawn
    has_loss: bool
    gradients: int
    reads_start: bool
    kernels: Libraries  # they must stay loaded

    def __post_init__(self) -> None:
        header = self.instructions.ctypes.data, len(self.instructions), self.direction
        self._header = np.array(header, np.int64)
        self.address = self._header.ctypes.data

    def same_as(self, other: "Program") -> bool:
        ours, theirs = self.instructions.copy(), other.instructions.copy()
        for operands in (ours[:, 1:], theirs[:, 1:]):
            operands[operands[..., 0] == NOWHERE, 1] = 0  # the addresses of constants
        values = [[c.detach().numpy().tobytes() for c in p.constants] for p in (self, other)]
        return np.array_equal(ours, theirs) and (values[0], self.masks) == (values[1], other.masks)


def record_step(
    fit: Fit, rows: np.ndarray, loader: BatchLoader, runner: ModelRunner, kernels: Libraries
) -> Program:
    """Run one step of `fit` on `rows`, and keep what was done."""
    tape = Tape()
    changed, fixed = map_tensors(
        lambda tensor: tensor.detach().clone(memory_format=torch.contiguous_format),
        ((fit.start, fit.carry, torch.zeros(())), (fit.start, fit.given, loader.batch(rows, 0))),
    )
    (weights, carry, loss_sum), (start, given, (x, y)) = changed, fixed
    for number, tensor in enumerate(tensors_of((changed, fixed))):
        tape.bind(tensor, PARAMS + number)
    recording = _RecordingRunner(runner, tape, kernels)
    with ValuesUnread(), Recorder(tape):
        step = Step(recording, weights, x, y, start, given, carry)
        output = step_output(fit.rule(step), step)
        before, after = (weights.buffers, carry), (output.buffers, output.carry)
        if outline(before) != outline(after):
            raise NotReplayable("its carry or a buffer changes form")
        direction = output.direction.to(torch.float32).expand_as(weights.params.flat)
        place = tape.read(direction)
        if (place.buffer.base, place.offset, tuple(place.strides)) != (SCRATCH, 0, (1,)):
            direction = direction.clone(memory_format=torch.contiguous_format)
        for tensor in tensors_of((before, loss_sum)):
            tape.read(tensor).buffer.writable = True
        if output.loss is not None:
            loss_sum.add_(output.loss, alpha=len(rows))
        for old, new in zip(tensors_of(before), tensors_of(after), strict=True):
            old.copy_(new)
    result = tape.read(direction).buffer
    of_start = [tape.read(tensor).buffer for tensor in tensors_of(start)]
    instructions, scratch = place_buffers(tape, result)
    return Program(
        encoded(instructions),
        result.offset,
        scratch,
        tape.constants,
        [mask for mask, _ in recording.masks],
        output.loss is not None,
        output.gradients,
        any(o.buffer in of_start for instruction in instructions for o in instruction.operands),
        kernels,
    )


class _RecordingRunner(ModelRunner):
    def __init__(self, runner: ModelRunner, tape: Tape, kernels: Libraries) -> None:
        super().__init__(runner.net, runner.device)
        self.tape = tape
        self.masks: list[tuple[Mask, Tensor]] = []
        self._kernels: Any = {
            shape: SimpleNamespace(
                forward=partial(self._call, Operation.CONV_POOL, library.forward),
                backward=partial(self._call, Operation.CONV_POOL_BACKWARD, library.backward),
            )
            for shape, library in kernels.items()
            if library and is_narrow(shape)
        }

    def mode(self) -> Kernels:
        return _RecordingKernels(self, self._kernels)

    def _call(self, operation: int, kernel: Any, images: int, *pointers: ctypes.c_void_p) -> int:
        operands = [self.tape.at_address(pointer.value) for pointer in pointers]
        address = ctypes.cast(kernel, ctypes.c_void_p).value or 0
        self.tape.add(operation, [images], *operands, extra=address)
        return kernel(images, *pointers)


class _RecordingKernels(Kernels):
    """Only the compiled convolutions are swapped in. Dropout's masks become inputs."""

    def __init__(self, runner: _RecordingRunner, kernels: Libraries) -> None:
        super().__init__([0], kernels)
        self._runner, self._drawn = runner, 0

    def linear(self, input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
        return F.linear(input, weight, bias)

    def conv2d(self, input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        return F.conv2d(input, *args, **kwargs)

    def mask(self, like: Tensor, shape: Sequence[int], keep: float) -> Tensor:
        masks, wanted = self._runner.masks, (tuple(shape), keep)
        if self._drawn == len(masks):
            ones = torch.ones(shape)
            self._runner.tape.instructions.pop()  # that which filled it
            self._runner.tape.bind(ones, MASKS, sum(math.prod(mask[0]) for mask, _ in masks))
            masks.append((wanted, ones))
        mask, tensor = masks[self._drawn]
        if mask != wanted:
            raise NotReplayable("its passes draw different dropout masks")
        self._drawn += 1
        return tensor
