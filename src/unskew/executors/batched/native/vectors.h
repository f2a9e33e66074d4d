/* Vectors of V floats. V is a macro, set for the processor when a kernel is compiled. */

#pragma once
#include <stdlib.h>
#include <string.h>

#define UNROLLED(i, n) _Pragma("GCC unroll 32") for (int i = 0; i < (n); i++)
#define EACH(i, n) for (int i = 0; i < (n); i++)

#if V == 16
#define LOW 0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23
#define HIGH 8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13, 29, 14, 30, 15, 31
#else
#define LOW 0, 8, 1, 9, 2, 10, 3, 11
#define HIGH 4, 12, 5, 13, 6, 14, 7, 15
#endif

typedef float vec __attribute__((vector_size(4 * V)));
typedef int mask __attribute__((vector_size(4 * V)));

static inline vec pick(mask first, vec a, vec b) { return (vec)((first & (mask)a) | (~first & (mask)b)); }

static inline void transpose(vec rows[V]) {
  for (int step = 1; step < V; step *= 2) {
    vec mixed[V];
    UNROLLED(i, V / 2) {
      mixed[2 * i] = __builtin_shufflevector(rows[i], rows[i + V / 2], LOW);
      mixed[2 * i + 1] = __builtin_shufflevector(rows[i], rows[i + V / 2], HIGH);
    }
    UNROLLED(i, V) rows[i] = mixed[i];
  }
}
