/* The transforms of Winograd's convolution (Lavin and Gray, 2016), for K x K filters and tiles of
   M x M outputs. K and M are macros.

   A convolution is a product of polynomials. Evaluating both at N = M + K - 1 points leaves N
   products of numbers, in place of M K. The points are 0, some pairs of a number and its negative,
   and infinity, in that order. The compiler works out every coefficient below. */

#include "partial.h"

enum { N = M + K - 1, PAIRS = N / 2 - 1 };

/* The positive point of a pair. Points near 1 round least, and these are exact in binary. */
INLINE float point(int pair) {
  if (N == 6) return pair ? 1.5f : 0.625f;
  return pair == 0 ? 1 : pair == 1 ? 0.5f : 2;
}

INLINE float power(float base, int exponent) {
  float result = 1;
  UNROLLED(i, N) if (i < exponent) result *= base;
  return result;
}

/* The coefficient of z to this degree in the product of (z - point^2) over all pairs but one. */
INLINE float coefficient(int left_out, int degree) {
  float terms[PAIRS + 1] = {1};
  UNROLLED(pair, PAIRS) if (pair != left_out) UNROLLED(i, PAIRS + 1) {
    int d = PAIRS - i;
    terms[d] = (d ? terms[d - 1] : 0) - power(point(pair), 2) * terms[d];
  }
  return terms[degree];
}

/* What Lagrange's formula divides by at a pair's points. */
INLINE float divisor(int pair) {
  float square = power(point(pair), 2), result = 2 * square;
  UNROLLED(other, PAIRS) if (other != pair) result *= square - power(point(other), 2);
  return result;
}

/* sum + factor * value. The first term of a sum starts it. */
INLINE vec with_term(int is_first, vec sum, float factor, vec value) {
  return is_first ? factor * value : sum + factor * value;
}

/* N inputs become N values at the points. Neighbours lie `step` apart, here and below. */
INLINE void spread(const vec *in, vec *out, int step) {
  vec zero = {0}, infinity = {0};
  UNROLLED(d, PAIRS + 1) {
    zero = with_term(!d, zero, coefficient(-1, PAIRS - d), in[2 * (PAIRS - d) * step]);
    infinity = with_term(!d, infinity, coefficient(-1, PAIRS - d), in[(2 * (PAIRS - d) + 1) * step]);
  }
  UNROLLED(pair, PAIRS) {
    vec even = {0}, odd = {0};
    UNROLLED(d, PAIRS) {
      float factor = coefficient(pair, PAIRS - 1 - d);
      even = with_term(!d, even, factor, in[2 * (PAIRS - d) * step]);
      odd = with_term(!d, odd, factor, in[(2 * (PAIRS - d) - 1) * step]);
    }
    out[(2 * pair + 1) * step] = even + point(pair) * odd;
    out[(2 * pair + 2) * step] = even - point(pair) * odd;
  }
  out[0] = zero, out[(N - 1) * step] = infinity;
}

/* The values at the points of a polynomial with `count` coefficients. A filter's are `divided`. */
INLINE void evaluate(int count, int divided, const vec *in, vec *out, int step) {
  UNROLLED(pair, PAIRS) {
    vec halves[2] = {0};
    UNROLLED(d, count)
      halves[d % 2] = with_term(d < 2, halves[d % 2],
                                power(point(pair), d) / (divided ? divisor(pair) : 1), in[d * step]);
    out[(2 * pair + 1) * step] = halves[0] + halves[1];
    out[(2 * pair + 2) * step] = halves[0] - halves[1];
  }
  out[0] = in[0] * (divided ? 1 / coefficient(-1, 0) : 1);
  out[(N - 1) * step] = in[(count - 1) * step];
}

/* The transpose of `evaluate`: values at the points become `count` results. */
INLINE void collect(int count, int divided, const vec *in, vec *out, int step) {
  UNROLLED(d, count) {
    vec sum = {0};
    UNROLLED(pair, PAIRS) {
      vec plus = in[(2 * pair + 1) * step], minus = in[(2 * pair + 2) * step];
      sum = with_term(!pair, sum, power(point(pair), d) / (divided ? divisor(pair) : 1),
                      d % 2 ? plus - minus : plus + minus);
    }
    if (d == 0) sum += in[0] * (divided ? 1 / coefficient(-1, 0) : 1);
    if (d == count - 1) sum += in[(N - 1) * step];
    out[d * step] = sum;
  }
}

/* In two dimensions each transform goes along the rows and then down the columns. The values at
   the N x N points lie `stride` floats apart in memory. */

typedef vec Square[N][N];
#define AT_POINT(values, row, column) (*(vec *)((values) + ((row) * N + (column)) * stride))

INLINE void spread_square(Square in, float *values, long stride) {
  Square half;
  UNROLLED(row, N) spread(in[row], half[row], 1);
  UNROLLED(column, N) {
    spread(&half[0][column], &in[0][column], N);
    UNROLLED(row, N) AT_POINT(values, row, column) = in[row][column];
  }
}

INLINE void evaluate_square(int count, int divided, Square in, float *values, long stride) {
  Square half;
  UNROLLED(row, count) evaluate(count, divided, in[row], half[row], 1);
  UNROLLED(column, N) {
    evaluate(count, divided, &half[0][column], &in[0][column], N);
    UNROLLED(row, N) AT_POINT(values, row, column) = in[row][column];
  }
}

INLINE void collect_square(int count, int divided, const float *values, long stride, Square out) {
  Square half;
  UNROLLED(row, N) {
    UNROLLED(column, N) out[row][column] = AT_POINT(values, row, column);
    collect(count, divided, out[row], half[row], 1);
  }
  UNROLLED(column, count) collect(count, divided, &half[0][column], &out[0][column], N);
}
