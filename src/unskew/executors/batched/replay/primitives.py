"""The PyTorch operations that become instructions.

Each function is given the tape, the operation's real result, and its arguments.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from unskew.executors.batched.replay.tape import VECTOR, NotReplayable, Tape, Value
from unskew.executors.batched.replay.tape import Operation as Op

Primitive = Callable[..., None]


def _same(operation: int) -> Primitive:
    return lambda tape, out, *inputs: tape.elementwise(operation, out, *inputs)


def _swapped(operation: int) -> Primitive:
    return lambda tape, out, a, b: tape.elementwise(operation, out, b, a)


def _with(operation: int, constant: float) -> Primitive:
    return lambda tape, out, a: tape.elementwise(operation, out, a, constant)


def convert(tape: Tape, out: Tensor, source: Tensor, **_: Any) -> None:
    if out.dtype == torch.bool:
        tape.elementwise(Op.UNEQUAL, out, source, 0)
    elif out.is_floating_point() or source.dtype in (out.dtype, torch.bool):
        tape.elementwise(Op.COPY, out, source)
    else:
        raise NotReplayable(f"it converts {source.dtype} to {out.dtype}")


def _add(tape: Tape, out: Tensor, a: Value, b: Value, alpha: float = 1) -> None:
    if out.dtype == torch.bool:
        tape.elementwise(Op.MAXIMUM, out, a, b)
    elif alpha == 1:
        tape.elementwise(Op.ADD, out, a, b)
    else:
        tape.elementwise(Op.ADD_PRODUCT, out, a, b, alpha)


def _divide(tape: Tape, out: Tensor, a: Value, b: Value, rounding_mode: str | None = None) -> None:
    if rounding_mode:
        raise NotReplayable("it rounds a quotient")
    tape.elementwise(Op.DIVIDE, out, a, b)


def _power(tape: Tape, out: Tensor, base: Value, exponent: Value) -> None:
    if isinstance(exponent, Tensor) or exponent not in (1, 2):
        tape.elementwise(Op.POWER, out, base, exponent)
    else:
        tape.elementwise(Op.MULTIPLY, out, base, base if exponent == 2 else 1)


def _reduction(operation: int, neutral: float) -> Primitive:
    def reduce(
        tape: Tape, out: Tensor, x: Tensor, dim: Any = None, keepdim: bool = False, **_: Any
    ) -> None:
        axes = {axis % max(x.ndim, 1) for axis in dim} if dim else range(x.ndim)
        kept = out.view([1 if axis in axes else size for axis, size in enumerate(x.shape)])
        tape.elementwise(Op.COPY, out, neutral)
        tape.elementwise(operation, kept, kept, x, shape=x.shape)

    return reduce


def _cat(tape: Tape, out: Tensor, tensors: Sequence[Tensor], dim: int = 0) -> None:
    start = 0
    for part in (tensor for tensor in tensors if tensor.numel()):
        tape.elementwise(Op.COPY, out.narrow(dim, start, part.shape[dim]), part)
        tape.parts.append((tape.instructions[-1], tape.read(out).buffer))
        start += part.shape[dim]


def _product(
    tape: Tape, out: Tensor, start: Value, a: Tensor, b: Tensor, beta: float = 1, alpha: float = 1
) -> None:
    count, depth = math.prod(out.shape[:-2]), a.shape[-1]
    shape = (count, *out.shape[-2:])
    first = tape.read(start, shape)
    if (beta, alpha) != (1, 1) or first.strides[2] > 1 or not out.is_contiguous():
        raise NotReplayable("it scales or reorders within a matrix product")
    factors = [tape.read(factor, (count, *factor.shape[-2:])) for factor in (a, b)]
    space = tape.write(tape.new(torch.empty((depth + VECTOR) * 4 * VECTOR)))
    tape.add(Op.PRODUCT, (*shape, depth), tape.write(out, shape), first, *factors, space)


def _side(kernel: Any, stride: Any = (), padding: Any = 0, dilation: Any = 1, ceil: Any = 0) -> int:
    sides, margins, gaps = (
        {size} if isinstance(size, int) else set(size)
        for size in ([*kernel, *stride], padding, dilation)
    )
    if len(sides) > 1 or margins != {0} or gaps != {1} or ceil:
        raise NotReplayable("its pooling windows are not squares side by side")
    return sides.pop()


def _planes(*tensors: Tensor) -> int:
    if not all(tensor.is_contiguous() for tensor in tensors):
        raise NotReplayable("it pools images that are not contiguous")
    return math.prod(tensors[0].shape[:-2])


def _pool(tape: Tape, out: tuple[Tensor, Tensor], x: Tensor, *window: Any) -> None:
    sizes = _planes(x, *out), *x.shape[-2:], _side(*window)
    tape.add(Op.POOL, sizes, *map(tape.write, out), tape.read(x))


def _unpool(tape: Tape, dx: Tensor, dy: Tensor, x: Tensor, *others: Any) -> None:
    places = others[-1]
    if not dy.is_contiguous():
        convert(tape, packed := tape.new(dy.contiguous()), dy)
        dy = packed
    sizes = _planes(dx, places), math.prod(x.shape[-2:]), math.prod(dy.shape[-2:])
    tape.add(Op.UNPOOL, sizes, tape.write(dx), tape.read(dy), tape.read(places))


PRIMITIVES: dict[str, Primitive] = {
    "clone": convert,
    "_to_copy": convert,
    "add": _add,
    "sub": lambda tape, out, a, b, alpha=1: _add(tape, out, a, b, -alpha),
    "rsub": lambda tape, out, a, b, alpha=1: _add(tape, out, b, a, -alpha),
    "mul": _same(Op.MULTIPLY),
    "div": _divide,
    "neg": _with(Op.MULTIPLY, -1),
    "reciprocal": lambda tape, out, a: _divide(tape, out, 1, a),
    "pow": _power,
    "maximum": _same(Op.MAXIMUM),
    "minimum": _same(Op.MINIMUM),
    "clamp_min": _same(Op.MAXIMUM),
    "clamp_max": _same(Op.MINIMUM),
    "relu": _with(Op.MAXIMUM, 0),
    "threshold_backward": _same(Op.ABOVE),
    "lt": _same(Op.LESS),
    "le": _same(Op.AT_MOST),
    "gt": _swapped(Op.LESS),
    "ge": _swapped(Op.AT_MOST),
    "eq": _same(Op.EQUAL),
    "ne": _same(Op.UNEQUAL),
    "logical_not": _with(Op.EQUAL, 0),
    "where": _same(Op.WHERE),
    "sum": _reduction(Op.ADD, 0),
    "amax": _reduction(Op.MAXIMUM, -math.inf),
    "cat": _cat,
    "mm": lambda tape, out, a, b: _product(tape, out, 0, a, b),
    "bmm": lambda tape, out, a, b: _product(tape, out, 0, a, b),
    "addmm": _product,
    "baddbmm": _product,
    "max_pool2d_with_indices": _pool,
    "max_pool2d_with_indices_backward": _unpool,
}
PRIMITIVES |= {
    name: _same(Op[name.upper()])
    for name in ("abs", "sqrt", "exp", "tanh", "log", "log1p", "expm1", "erf")
}
