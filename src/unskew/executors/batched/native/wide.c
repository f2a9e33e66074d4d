/* The backward pass for many channels. Pooling lets the gradient reach one place in four, and ReLU
   fewer still, so this lists those places and leaves out the products with zero.

   Arrays have their channels last. They are worked on in slices of channels that fit the cache. */

#include "sizes.h"

enum { S = TILE(C / V, SUMS / K), SLICES = C / V / S, ROW = K * S /* vectors in a filter's row */ };

typedef struct { int at; float gradient; } Hit;
typedef struct {
  vec x[SLICES][HP * WP][S], dx[SLICES][HP * WP][S];
  vec w[SLICES][K][O][ROW], dw[SLICES][O][K][ROW];
  Hit of_filter[O][HO * WO], of_place[HC * WC][O];
  int filter_hits[O], place_hits[HC * WC];
} Scratch;

static void list_hits(const long *places, const float *dy, Scratch *s, float *db) {
  memset(s->filter_hits, 0, sizeof s->filter_hits);
  memset(s->place_hits, 0, sizeof s->place_hits);
  EACH(pooled, HO * WO) EACH(o, O) {
    int place = *places++;
    float gradient = *dy++;
    s->of_filter[o][s->filter_hits[o]] = (Hit){place / WC * WP + place % WC, gradient};
    s->of_place[place][s->place_hits[place]] = (Hit){o, gradient};
    s->filter_hits[o] += gradient != 0; /* a zero is overwritten by the next, without a branch */
    s->place_hits[place] += gradient != 0;
    db[o] += gradient;
  }
}

/* sums += each hit's gradient times the row of `rows` that it points at. */
static inline void add_hits(vec *sums, const Hit *hits, int count, const vec *rows, int stride) {
  vec held[ROW];
  UNROLLED(i, ROW) held[i] = sums[i];
  _Pragma("GCC unroll 1") EACH(hit, count) {
    const vec *row = rows + hits[hit].at * stride;
    UNROLLED(i, ROW) held[i] += hits[hit].gradient * row[i];
  }
  UNROLLED(i, ROW) sums[i] = held[i];
}

#define EACH_PIXEL_SLICE EACH(row, H) EACH(column, W) EACH(slice, SLICES)
#define PIXEL(array) (array + image * INPUTS + (row * W + column) * C + slice * S * V)
#define PADDED(array) s->array[slice][(row + P) * WP + column + P]
#define EACH_WEIGHT_SLICE EACH(o, O) EACH(ky, K) EACH(kx, K) EACH(slice, SLICES)
#define WEIGHT(array) (array + ((o * K + ky) * K + kx) * C + slice * S * V)

/* `places` are the pooling's indices. `dx` is null where the input needs no gradient. */
int backward(int images, const float *x, const float *w, const long *places, const float *dy,
             float *dx, float *dw, float *db) {
  Scratch *s = aligned_alloc(sizeof(vec), sizeof *s);
  if (!s) return 1;
  memset(s->x, 0, sizeof s->x);
  memset(s->dw, 0, sizeof s->dw);
  memset(db, 0, O * sizeof *db);
  EACH_WEIGHT_SLICE memcpy(&s->w[slice][ky][o][kx * S], WEIGHT(w), S * sizeof(vec));
  for (long image = 0; image < images; image++) {
    list_hits(places + image * OUTPUTS, dy + image * OUTPUTS, s, db);
    EACH_PIXEL_SLICE memcpy(PADDED(x), PIXEL(x), S * sizeof(vec));
    EACH(slice, SLICES) EACH(o, O) EACH(ky, K)
      add_hits(s->dw[slice][o][ky], s->of_filter[o], s->filter_hits[o], s->x[slice][ky * WP], S);
    if (!dx) continue;
    memset(s->dx, 0, sizeof s->dx);
    EACH(slice, SLICES) EACH(ky, K) EACH(row, HC) EACH(column, WC)
      add_hits(s->dx[slice][(row + ky) * WP + column], s->of_place[row * WC + column],
               s->place_hits[row * WC + column], s->w[slice][ky][0], ROW);
    EACH_PIXEL_SLICE memcpy(PIXEL(dx), PADDED(dx), S * sizeof(vec));
  }
  EACH_WEIGHT_SLICE memcpy(WEIGHT(dw), &s->dw[slice][o][ky][kx * S], S * sizeof(vec));
  free(s);
  return 0;
}
