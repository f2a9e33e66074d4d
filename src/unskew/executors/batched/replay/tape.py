"""The instructions of a step, and where their operands lie. `native/replay.c` runs them.

An operand is a place in a storage with strides, so a view costs no instruction. Every value is a
float32, also labels and truths.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from itertools import zip_longest
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

AXES, OPERANDS = 6, 7
VECTOR = 16  # floats; also the alignment of scratch space
LARGEST_WHOLE = 2**23  # float32 counts exactly up to twice this
DTYPES = (torch.float32, torch.int64, torch.int32, torch.uint8, torch.bool)

Operation: Any = IntEnum(  # type: ignore[misc]
    "Operation",
    "COPY ADD ADD_PRODUCT MULTIPLY DIVIDE MAXIMUM MINIMUM LESS AT_MOST EQUAL UNEQUAL WHERE ABOVE "
    "ABS SQRT EXP TANH LOG LOG1P EXPM1 ERF POWER PRODUCT POOL UNPOOL CONV_POOL CONV_POOL_BACKWARD",
    start=0,
)
# The columns of a step's row of addresses. The step's other inputs follow the parameters.
PROGRAM, NOWHERE, SCRATCH, MASKS, SLOTS, ADAM_STEPS, PARAMS = 0, 1, 2, 3, 4, 7, 8

Value = Tensor | float


class NotReplayable(Exception):
    """The step does something that a recording could not repeat."""


@dataclass(eq=False)
class Buffer:
    """A storage: scratch space, an input, or a constant, whose `offset` is its address."""

    base: int
    size: int
    offset: int = 0
    writable: bool = False
    writes: int = 0
    within: "tuple[Buffer, int] | None" = None  # the buffer of which it was made a part


class Operand(NamedTuple):
    buffer: Buffer
    offset: int = 0
    strides: Sequence[int] = ()


class Instruction(NamedTuple):
    operation: int
    extra: int
    sizes: Sequence[int]
    operands: Sequence[Operand]


@dataclass
class Tape:
    instructions: list[Instruction] = field(default_factory=list)
    constants: list[Tensor] = field(default_factory=list)
    parts: list[tuple[Instruction, Buffer]] = field(default_factory=list)  # copies made by `cat`
    _buffers: dict[int, tuple[Buffer, Any]] = field(default_factory=dict)  # storages stay alive

    def bind(self, tensor: Tensor, base: int, offset: int = 0, writable: bool = False) -> None:
        """Say where the storage of `tensor` will be found."""
        storage = tensor.untyped_storage()
        if tensor.dtype not in DTYPES or not tensor.is_cpu:
            raise NotReplayable(f"it uses {tensor.dtype} on {tensor.device}")
        size = storage.nbytes() // tensor.itemsize
        self._buffers[storage.data_ptr()] = Buffer(base, size, offset, writable), storage

    def new(self, tensor: Tensor) -> Tensor:
        self.bind(tensor, SCRATCH, writable=True)
        return tensor

    def read(self, value: Value, shape: Sequence[int] | None = None) -> Operand:
        """A storage that the tape has not seen being made is a constant."""
        if not isinstance(value, Tensor):
            return Operand(self._constant(torch.tensor([value])), 0, [0] * len(shape or ()))
        storage = value.untyped_storage()
        if storage.data_ptr() not in self._buffers:
            whole = value.new_empty(0).set_(storage)
            self._buffers[storage.data_ptr()] = self._constant(whole), storage
        view = value if shape is None else value.expand(tuple(shape))
        return Operand(
            self._buffers[storage.data_ptr()][0], int(view.storage_offset()), view.stride()
        )

    def write(self, tensor: Tensor, shape: Sequence[int] | None = None) -> Operand:
        operand = self.read(tensor, shape)
        if not operand.buffer.writable:
            raise NotReplayable("it changes an input or a constant in place")
        operand.buffer.writes += 1
        return operand

    def at_address(self, address: int | None) -> Operand:
        """The float32 operand that a compiled kernel was handed. It may have written to it."""
        for start, (buffer, storage) in self._buffers.items():
            if address and start <= address < start + storage.nbytes():
                buffer.writes += 1
                return Operand(buffer, (address - start) // 4)
        if address:
            raise NotReplayable("a convolution has frozen weights")
        return Operand(Buffer(NOWHERE, 0))

    def add(self, operation: int, sizes: Sequence[int], *operands: Operand, extra: int = 0) -> None:
        self.instructions.append(Instruction(operation, extra, sizes, operands))

    def elementwise(
        self, operation: int, out: Tensor, *inputs: Value, shape: Sequence[int] | None = None
    ) -> None:
        """With a `shape` larger than its own, `out` takes several results in turn."""
        shape = out.shape if shape is None else shape
        if math.prod(shape):
            operands = [self.write(out, shape), *(self.read(value, shape) for value in inputs)]
            sizes, *strides = zip(*_loops(shape, [o.strides for o in operands]), strict=True)
            operands = [o._replace(strides=s) for o, s in zip(operands, strides, strict=True)]
            self.add(operation, sizes, *operands, extra=len(sizes) - 1)

    def _constant(self, values: Tensor) -> Buffer:
        floats = as_floats(values)
        self.constants.append(floats)
        return Buffer(NOWHERE, floats.numel(), floats.data_ptr() // 4)


def as_floats(tensor: Tensor) -> Tensor:
    if tensor.dtype is torch.float32:
        return tensor.contiguous()
    floats = tensor.float().contiguous()
    if not tensor.is_floating_point() and (abs(floats.numpy()) > LARGEST_WHOLE).any():
        raise NotReplayable("it uses whole numbers too large for float32")
    return floats


def _loops(shape: Sequence[int], strides: list[Sequence[int]]) -> list[tuple[int, ...]]:
    """Each loop's size and strides, from the innermost. Axes that follow in memory are one loop."""
    axes = [axis for axis in zip(shape, *strides, strict=True) if axis[0] > 1]
    loops: list[tuple[int, ...]] = []
    for axis in sorted(axes, key=lambda axis: sum(axis[1:])):
        if loops and axis[1:] == tuple(stride * loops[-1][0] for stride in loops[-1][1:]):
            loops[-1] = (axis[0] * loops[-1][0], *loops[-1][1:])
        else:
            loops.append(axis)
    if len(loops) > AXES:
        raise NotReplayable(f"it uses more than {AXES} axes")
    if loops:
        loops.insert(0, loops.pop(loops.index(min(loops, key=_cost_as_innermost))))
    return loops + [(1,) * (1 + len(strides))] * (2 - len(loops))


def _cost_as_innermost(loop: tuple[int, ...]) -> float:
    """Roughly, in cycles for each value."""
    size, *strides = loop
    scattered = sum(stride > 1 for stride in strides)
    return (4 * math.ceil(size / VECTOR) + (12 if strides[0] == 0 else 4)) / size + 2 * scattered


def encoded(instructions: Sequence[Instruction]) -> np.ndarray:
    """As the C structs. Every buffer must have been given its offset."""
    table = np.zeros((len(instructions), 1 + OPERANDS, 2 + AXES), np.int64)
    for rows, (operation, extra, sizes, operands) in zip(table, instructions, strict=True):
        rows[0, : 2 + len(sizes)] = operation, extra, *sizes
        for row, operand in zip_longest(rows[1:], operands):
            if operand:
                buffer, offset, strides = operand
                row[: 2 + len(strides)] = buffer.base, buffer.offset + offset, *strides
    return table
