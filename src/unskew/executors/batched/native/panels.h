/* The product of a matrix with a panel: a matrix so narrow that some rows of sums stay in registers. */

#include "partial.h"

enum { WIDEST = V / 4 /* vectors in a panel's row */, PANEL = WIDEST * V };

/* out = a b, or out += a b if it `adds`. `out` and `b` are panels. Meanwhile the memory from `next`
   on is fetched into the cache, for the product that follows. */
typedef struct {
  float *out;
  const float *a, *b, *next;
  long down, across; /* the strides of `a` */
  long rows, depth, columns;
  int adds;
} Product;

INLINE void multiply_rows(int height, int width, Product *p, long row) {
  vec sums[12][WIDEST], *out = (vec *)p->out + row * WIDEST;
  const vec *b = (const vec *)p->b;
  const float *a = p->a + row * p->down, *next = p->next;
  long down = p->down, across = p->across;
  UNROLLED(i, height) UNROLLED(j, width) {
    sums[i][j] = (vec){0};
    __builtin_prefetch(out + i * WIDEST + j, 1);
  }
  _Pragma("GCC unroll 1") for (long k = p->depth; k; k--, a += across, b += WIDEST, next += V / 2) {
    __builtin_prefetch(next, 0, 2);
    UNROLLED(i, height) UNROLLED(j, width) sums[i][j] += a[i * down] * b[j];
  }
  p->next = next;
  UNROLLED(i, height) UNROLLED(j, width)
    out[i * WIDEST + j] = p->adds ? out[i * WIDEST + j] + sums[i][j] : sums[i][j];
}

#define ROWS(height) for (; row + height <= p->rows; row += height) multiply_rows(height, width, p, row);

INLINE void multiply_panel(int width, Product *p) {
  long row = 0;
  if (2 * width <= WIDEST) ROWS(12)
  ROWS(6) ROWS(4) ROWS(2) ROWS(1)
}

static void multiply(Product p) {
  if (p.columns <= V) multiply_panel(1, &p);
  else if (p.columns <= 2 * V) multiply_panel(2, &p);
  else multiply_panel(WIDEST, &p);
}
