/* out = f(a, b, c) over strided operands. Where `out` has a stride of 0 and is also `a`, ADD and
   MAXIMUM reduce. Truths are 0 and 1. A NaN spreads as it does in PyTorch. */

#include <math.h>

#include "strided.h"

/* With the number of inputs, in the order of `Operation` in replay/tape.py. */
#define ELEMENTWISE(X)                                                                             \
  X(COPY, 1) X(ADD, 2) X(ADD_PRODUCT, 3) X(MULTIPLY, 2) X(DIVIDE, 2) X(MAXIMUM, 2) X(MINIMUM, 2)   \
  X(LESS, 2) X(AT_MOST, 2) X(EQUAL, 2) X(UNEQUAL, 2) X(WHERE, 3) X(ABOVE, 3) X(ABS, 1) X(SQRT, 1)  \
  X(EXP, 1) X(TANH, 1) X(LOG, 1) X(LOG1P, 1) X(EXPM1, 1) X(ERF, 1) X(POWER, 2)
#define NAME(name, inputs) name,
enum { ELEMENTWISE(NAME) PRODUCT, POOL, UNPOOL, CONV_POOL, CONV_POOL_BACKWARD };

INLINE vec maximum(vec a, vec b) { return pick((a > b) | (a != a), a, b); }
INLINE vec minimum(vec a, vec b) { return pick((a < b) | (a != a), a, b); }
INLINE vec absolute(vec x) { return (vec)((mask)x & 0x7FFFFFFF); }
INLINE vec truth(mask holds) { return (vec)(holds & (mask)splat(1)); }

/* e^r - 1 for |r| up to 0.35, by Taylor's series. */
INLINE vec small_expm1(vec r) {
  vec tail = 1.f / 24 + r * (1.f / 120 + r * (1.f / 720 + r * (1.f / 5040)));
  return r + r * r * (0.5f + r * (1.f / 6 + r * tail));
}

/* 2^n e^r. The power comes in two halves, so that it overflows and underflows where it should. */
INLINE vec exponential(vec x) {
  x = minimum(maximum(x, splat(-105)), splat(89));
  vec n = x * 1.44269504f + 12582912.f - 12582912.f; /* to the nearest whole number */
  vec r = x - n * 0.693359375f + n * 2.12194440e-4f;
  mask whole = __builtin_convertvector(n, mask), half = whole >> 1;
  return (1 + small_expm1(r)) * (vec)((half + 127) << 23) * (vec)((whole - half + 127) << 23);
}

INLINE vec hyperbolic_tangent(vec x) {
  vec twice = -2 * absolute(x);
  vec less_one = pick(twice > -0.35f, small_expm1(twice), exponential(twice) - 1);
  return (vec)((mask)absolute(less_one / (2 + less_one)) | ((mask)x & ~0x7FFFFFFF));
}

static vec by_library(int operation, vec a, vec b, int count) {
  EACH(i, count)
    a[i] = operation == LOG ? logf(a[i]) : operation == LOG1P ? log1pf(a[i])
         : operation == EXPM1 ? expm1f(a[i]) : operation == ERF ? erff(a[i]) : powf(a[i], b[i]);
  return a;
}

INLINE vec apply(int operation, vec a, vec b, vec c, int count) {
  switch (operation) {
  case COPY: return a;
  case ADD: return a + b;
  case ADD_PRODUCT: return a + b * c;
  case MULTIPLY: return a * b;
  case DIVIDE: return a / b;
  case MAXIMUM: return maximum(a, b);
  case MINIMUM: return minimum(a, b);
  case LESS: return truth(a < b);
  case AT_MOST: return truth(a <= b);
  case EQUAL: return truth(a == b);
  case UNEQUAL: return truth(a != b);
  case WHERE: return pick(a != 0, b, c);
  case ABOVE: return pick(b <= c, (vec){0}, a);
  case ABS: return absolute(a);
  case SQRT: return root(a);
  case EXP: return exponential(a);
  case TANH: return hyperbolic_tangent(a);
  default: return by_library(operation, a, b, count);
  }
}

INLINE void reduce_row(int operation, float *out, const float *in, long stride, long size) {
  vec neutral = splat(operation == ADD ? 0 : -INFINITY), held = neutral;
  for (long at = 0; at < size; at += V) {
    vec next = load_strided(in + at * stride, stride, first(size - at));
    held = apply(operation, held, pick(PLACES < (int)(size - at), next, neutral), held, V);
  }
  if (operation == ADD) *out += total(held);
  else EACH(i, LEAST(size, V)) if (held[i] > *out || held[i] != held[i]) *out = held[i];
}

/* The two innermost axes. */
INLINE void rows(int operation, int inputs, const Instruction *in, float *const starts[4]) {
  long size = in->sizes[0], count = in->sizes[1], step[4], next[4];
  float *row[4];
  UNROLLED(i, 4) row[i] = starts[i], step[i] = in->operands[i].strides[0], next[i] = in->operands[i].strides[1];
  while (count--) {
    if ((operation == ADD || operation == MAXIMUM) && !step[0])
      reduce_row(operation, row[0], row[2], step[2], size);
    else for (long at = 0; at < size; at += V) {
      int filled = LEAST(size - at, V);
      part lanes = filled == V ? first(V) : first(filled);
      vec values[4] = {0};
      UNROLLED(i, inputs) values[i + 1] = load_strided(row[i + 1] + at * step[i + 1], step[i + 1], lanes);
      vec result = apply(operation, values[1], values[2], values[3], filled);
      if (step[0] == 1) store(row[0] + at, lanes, result);
      else EACH(i, filled) row[0][(at + i) * step[0]] = result[i];
    }
    UNROLLED(i, inputs + 1) row[i] += next[i];
  }
}

#define DEFINE(name, inputs)                                                                       \
  static void rows_##name(const Instruction *in, float *const starts[4]) { rows(name, inputs, in, starts); }
#define LIST(name, inputs) rows_##name,
ELEMENTWISE(DEFINE)
static void (*const ROWS[])(const Instruction *, float *const[4]) = {ELEMENTWISE(LIST)};

/* Axes are listed from the innermost, and `extra` is the number of the outermost. */
static void elementwise(const Instruction *in, int axis, float *const starts[4]) {
  if (axis < 2) return ROWS[in->operation](in, starts);
  EACH(place, in->sizes[axis]) {
    float *moved[4];
    UNROLLED(i, 4) moved[i] = starts[i] + place * in->operands[i].strides[axis];
    elementwise(in, axis - 1, moved);
  }
}
