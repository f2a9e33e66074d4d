/* out = start + a b for small matrices with any strides. A row of `out` is contiguous. */

#include "strided.h"

enum { WIDEST = V / 4 }; /* vectors in a row of a tile */

typedef struct { float *at; long down, across; } Matrix;

INLINE Matrix moved(Matrix m, long down, long across) {
  return (Matrix){m.at + down * m.down + across * m.across, m.down, m.across};
}

/* Its sums stay in registers. The rows of `b` are contiguous. */
INLINE void tile(int height, int width, Matrix out, Matrix start, Matrix a, Matrix b, long columns,
                 long depth) {
  vec sums[8][WIDEST];
  part lanes[WIDEST];
  UNROLLED(j, width) lanes[j] = first(columns - j * V);
  UNROLLED(i, height) UNROLLED(j, width)
    sums[i][j] = start.across ? load(moved(start, i, j * V).at, lanes[j]) : splat(start.at[i * start.down]);
  _Pragma("GCC unroll 1") while (depth--) {
    vec row[WIDEST];
    UNROLLED(j, width) row[j] = load(b.at + j * V, lanes[j]);
    UNROLLED(i, height) UNROLLED(j, width) sums[i][j] += a.at[i * a.down] * row[j];
    a.at += a.across, b.at += b.down;
  }
  UNROLLED(i, height) UNROLLED(j, width) store(out.at + i * out.down + j * V, lanes[j], sums[i][j]);
}

#define TILES(height)                                                                              \
  for (; row + (height) <= rows; row += (height))                                                  \
    tile(height, width, moved(out, row, 0), moved(start, row, 0), moved(a, row, 0), b, columns, depth);

INLINE void panel(int width, Matrix out, Matrix start, Matrix a, Matrix b, long rows, long columns,
                  long depth) {
  long row = 0;
  TILES(width < WIDEST ? 8 : V == 16 ? 4 : 6) TILES(2) TILES(1)
}

/* Some columns of `b`, copied so that their rows are contiguous. */
static Matrix packed(Matrix b, long columns, long depth, vec *space) {
  long width = (columns + V - 1) / V;
  EACH(j, width) {
    long count = columns - j * V;
    if (b.down != 1) {
      EACH(k, depth) space[k * width + j] = gather(moved(b, k, j * V).at, b.across, first(count));
      continue;
    }
    for (long k = 0; k < depth; k += V) {
      vec block[V];
      part lanes = first(depth - k);
      UNROLLED(i, V) block[i] = i < count ? load(moved(b, k, j * V + i).at, lanes) : (vec){0};
      transpose(block);
      UNROLLED(i, V) space[(k + i) * width + j] = block[i];
    }
  }
  return (Matrix){(float *)space, width * V, 1};
}

/* For so few rows that packing would cost more than the product. */
static void dots(Matrix out, Matrix start, Matrix a, Matrix b, long rows, long columns, long depth) {
  for (long column = 0; column < columns; column += 8) EACH(row, rows) {
    vec sums[8] = {0};
    const float *others[8];
    UNROLLED(j, 8) others[j] = moved(b, 0, LEAST(column + j, columns - 1)).at;
    for (long k = 0; k < depth; k += V) {
      part lanes = first(depth - k);
      vec values = load(a.at + row * a.down + k, lanes);
      UNROLLED(j, 8) sums[j] += values * load(others[j] + k, lanes);
    }
    UNROLLED(j, 8) if (column + j < columns)
      *moved(out, row, column + j).at = *moved(start, row, column + j).at + total(sums[j]);
  }
}

static void multiply(Matrix out, Matrix start, Matrix a, Matrix b, long rows, long columns,
                     long depth, vec *space) {
  if (a.across == 1 && b.down == 1 && (rows <= 2 || columns <= 2 || (rows <= 8 && depth >= 256)))
    return dots(out, start, a, b, rows, columns, depth);
  for (long column = 0; column < columns; column += WIDEST * V) {
    long count = LEAST(columns - column, WIDEST * V);
    Matrix to = moved(out, 0, column), from = moved(start, 0, column), some = moved(b, 0, column);
    if (b.across != 1 && count > 1) some = packed(some, count, depth, space);
    if (count <= V) panel(1, to, from, a, some, rows, count, depth);
    else if (count <= 2 * V) panel(2, to, from, a, some, rows, count, depth);
    else panel(WIDEST, to, from, a, some, rows, count, depth);
  }
}

/* The sizes are matrices, rows, columns and depth. The last operand is space for `packed`. */
static void product(const Instruction *in, float *const *bases) {
  EACH(number, in->sizes[0]) {
    Matrix m[4];
    UNROLLED(i, 4) {
      const long *strides = in->operands[i].strides;
      m[i] = (Matrix){address(in, i, bases) + number * strides[0], strides[1], strides[2]};
    }
    multiply(m[0], m[1], m[2], m[3], in->sizes[1], in->sizes[2], in->sizes[3], (vec *)address(in, 4, bases));
  }
}
