"""Placing a step's intermediate values in as little scratch space as keeps them apart."""

from collections import defaultdict

from unskew.executors.batched.replay.tape import SCRATCH, VECTOR, Buffer, Instruction, Tape


def place_buffers(tape: Tape, result: Buffer) -> tuple[list[Instruction], int]:
    """Give each its offset. Returns the instructions that are still needed, and the floats in all."""
    instructions = _without_joining_copies(tape, result)
    spans: dict[Buffer, list[int]] = defaultdict(list)
    parts = set()
    for time, instruction in enumerate(instructions):
        for buffer in (o.buffer for o in instruction.operands if o.buffer.base == SCRATCH):
            parts.add(buffer)
            spans[_outermost(buffer)[0]].append(time)
    spans[result].append(len(instructions))
    taken: list[tuple[int, int, int]] = []  # from, to, and the last time at which it is used
    size = 0
    for buffer, times in spans.items():
        taken = sorted(block for block in taken if block[2] >= times[0])
        length, buffer.offset = -(-buffer.size // VECTOR) * VECTOR, 0
        for start, end, _ in taken:
            if start - buffer.offset >= length:
                break
            buffer.offset = end
        taken.append((buffer.offset, buffer.offset + length, times[-1]))
        size = max(size, buffer.offset + length)
    for part in parts:
        whole, offset = _outermost(part)
        part.offset = whole.offset + offset
    return instructions, size


def _without_joining_copies(tape: Tape, result: Buffer) -> list[Instruction]:
    """A gradient's tensors are computed straight into their places in the flat vector."""
    pieces = defaultdict(list)
    for copy, whole in tape.parts:
        pieces[whole].append(copy)
    dropped = set()
    for whole, copies in pieces.items():
        for copy in copies if whole.writes == len(copies) else ():
            to, source = copy.operands
            part = source.buffer
            if (
                (part.base, part.writes, part.within) == (SCRATCH, 1, None)
                and part is not result
                and tuple(copy.sizes) == (part.size, 1)
                and to.strides[0] == source.strides[0] == 1
            ):
                part.within = whole, to.offset
                dropped.add(id(copy))
    return [instruction for instruction in tape.instructions if id(instruction) not in dropped]


def _outermost(buffer: Buffer) -> tuple[Buffer, int]:
    offset = 0
    while buffer.within:
        buffer, inner = buffer.within
        offset += inner
    return buffer, offset
