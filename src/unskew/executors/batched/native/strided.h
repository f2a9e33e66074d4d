/* Operands with any sizes and strides. */

#pragma once
#include "partial.h"

enum { AXES = 6, OPERANDS = 7 }; /* as in replay/tape.py */

typedef struct { long base, offset, strides[AXES]; } Operand;
typedef struct { long operation, extra, sizes[AXES]; Operand operands[OPERANDS]; } Instruction;

INLINE float *address(const Instruction *in, int operand, float *const *bases) {
  return bases[in->operands[operand].base] + in->operands[operand].offset;
}

INLINE vec load_strided(const float *from, long stride, part lanes) {
  return stride == 1 ? load(from, lanes) : stride == 0 ? splat(*from) : gather(from, stride, lanes);
}
