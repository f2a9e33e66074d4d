/* Vectors that may be only partly filled. */

#pragma once
#include <immintrin.h>

#include "vectors.h"

#define INLINE static inline __attribute__((always_inline))
#define LEAST(a, b) ((a) < (b) ? (a) : (b))

INLINE vec splat(float value) { return value - (vec){0}; }

#if V == 16
#define EVEN 0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30
#define ODD 1, 3, 5, 7, 9, 11, 13, 15, 17, 19, 21, 23, 25, 27, 29, 31
static const mask PLACES = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
typedef __mmask16 part;
INLINE part first(long count) { return count >= V ? 0xFFFF : count > 0 ? (1 << count) - 1 : 0; }
INLINE vec load(const float *from, part lanes) { return _mm512_maskz_loadu_ps(lanes, from); }
INLINE void store(float *to, part lanes, vec values) { _mm512_mask_storeu_ps(to, lanes, values); }
INLINE int any_nonzero(vec x) { return _mm512_cmp_ps_mask(x, (vec){0}, _CMP_NEQ_UQ); }
INLINE vec root(vec x) { return _mm512_sqrt_ps(x); }
INLINE float total(vec x) { return _mm512_reduce_add_ps(x); }
INLINE vec gather(const float *from, int stride, part lanes) {
  return _mm512_mask_i32gather_ps((vec){0}, lanes, (__m512i)(PLACES * stride), from, 4);
}
#else
#define EVEN 0, 2, 4, 6, 8, 10, 12, 14
#define ODD 1, 3, 5, 7, 9, 11, 13, 15
static const mask PLACES = {0, 1, 2, 3, 4, 5, 6, 7};
typedef __m256i part;
INLINE part first(long count) { return (part)(PLACES < (int)LEAST(count, V)); }
INLINE vec load(const float *from, part lanes) { return _mm256_maskload_ps(from, lanes); }
INLINE void store(float *to, part lanes, vec values) { /* a masked store is slow on AMD's processors */
  if (_mm256_movemask_ps((vec)lanes) == 0xFF) memcpy(to, &values, sizeof values);
  else _mm256_maskstore_ps(to, lanes, values);
}
INLINE int any_nonzero(vec x) { return _mm256_movemask_ps((vec)(x != 0)); }
INLINE vec root(vec x) { return _mm256_sqrt_ps(x); }
INLINE float total(vec x) { return x[0] + x[4] + (x[1] + x[5]) + (x[2] + x[6] + (x[3] + x[7])); }
INLINE vec gather(const float *from, int stride, part lanes) {
  return _mm256_mask_i32gather_ps((vec){0}, from, (__m256i)(PLACES * stride), (vec)lanes, 4);
}
#endif
