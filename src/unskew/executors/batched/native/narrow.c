/* Forward and backward for few channels. Libraries put channels in a vector's lanes, which then
   stand idle. Here each lane holds another image. */

#include "sizes.h"

enum {
  FORWARD_FILTERS = TILE(O, SUMS / 4),
  BACKWARD_FILTERS = TILE(O, SUMS / K),
  COLUMNS = TILE(2 * WO, 8),
};

typedef mask corner; /* which of the four was largest */

/* `count` rows of `size` values become `size` vectors. Lanes without a row are zero. */
static void to_lanes(const float *rows, int count, long size, vec *lanes) {
  long at = 0;
  for (; at + V <= size; at += V) {
    vec block[V];
    UNROLLED(i, V) if (i < count) memcpy(&block[i], rows + i * size + at, sizeof(vec));
                   else block[i] = (vec){0};
    transpose(block);
    UNROLLED(i, V) lanes[at + i] = block[i];
  }
  for (; at < size; at++) EACH(i, V) lanes[at][i] = i < count ? rows[i * size + at] : 0;
}

static void from_lanes(const vec *lanes, int count, long size, float *rows) {
  long at = 0;
  for (; at + V <= size; at += V) {
    vec block[V];
    UNROLLED(i, V) block[i] = lanes[at + i];
    transpose(block);
    UNROLLED(i, V) if (i < count) memcpy(rows + i * size + at, &block[i], sizeof(vec));
  }
  for (; at < size; at++) EACH(i, count) rows[i * size + at] = lanes[at][i];
}

static void load_images(const float *x, int count, vec *flat, vec padded[C][HP][WP]) {
  to_lanes(x, count, INPUTS, P ? flat : &padded[0][0][0]);
  if (P) EACH(c, C) EACH(y, H) memcpy(&padded[c][y + P][P], flat + (c * H + y) * W, W * sizeof(vec));
}

typedef struct { vec x[C][HP][WP], flat[INPUTS], y[O][HO][WO]; } Forward;

/* `corners` gets an int for each output, with the images rounded up to a multiple of 16. */
int forward(int images, const float *x, const float w[O][C][K][K], const float *bias, float *y,
            corner *corners) {
  Forward *s = aligned_alloc(sizeof(vec), sizeof *s);
  if (!s) return 1;
  if (P) memset(s->x, 0, sizeof s->x);
  for (long first = 0; first < images; first += V, corners += OUTPUTS) {
    int count = images - first < V ? images - first : V;
    load_images(x + first * INPUTS, count, s->flat, s->x);
    EACH(row, HO) for (int o = 0; o < O; o += FORWARD_FILTERS) EACH(column, WO) {
      vec sums[FORWARD_FILTERS][4];
      UNROLLED(f, FORWARD_FILTERS) UNROLLED(q, 4) sums[f][q] = (vec){0} + (bias ? bias[o + f] : 0);
      EACH(c, C) _Pragma("GCC unroll 1") EACH(ky, K) _Pragma("GCC unroll 1") EACH(kx, K) {
        const vec *at = &s->x[c][2 * row + ky][2 * column + kx];
        UNROLLED(f, FORWARD_FILTERS) UNROLLED(q, 4)
          sums[f][q] += w[o + f][c][ky][kx] * at[q / 2 * WP + q % 2];
      }
      UNROLLED(f, FORWARD_FILTERS) {
        vec best = sums[f][0];
        mask which = {0};
        UNROLLED(q, 3) { /* as in PyTorch, the first of equals wins, and a NaN always */
          vec next = sums[f][q + 1];
          mask wins = (next > best) | (next != next);
          best = pick(wins, next, best);
          which = (wins & (q + 1)) | (~wins & which);
        }
        s->y[o + f][row][column] = best;
        corners[((o + f) * HO + row) * WO + column] = which;
      }
    }
    from_lanes(&s->y[0][0][0], count, OUTPUTS, y + first * OUTPUTS);
  }
  free(s);
  return 0;
}

typedef vec Plane[2 * HO][2 * WO]; /* the gradient at one filter's output, before pooling */
typedef struct {
  vec x[C][HP][WP], flat[INPUTS], dy[O][HO][WO], dx[C][HP][WP], dw[O][C][K][K], db[O];
  Plane planes[O];
} Backward;

static vec unpool(const vec *dy, const corner *corners, Plane plane) {
  vec sum = {0};
  EACH(row, HO) EACH(column, WO) {
    vec value = *dy++;
    mask which = *corners++;
    UNROLLED(q, 4) plane[2 * row + q / 2][2 * column + q % 2] = (vec)((which == q) & (mask)value);
    sum += value;
  }
  return sum;
}

static void add_weight_gradient(const Plane *planes, const vec x[C][HP][WP], vec dw[][C][K][K]) {
  EACH(c, C) EACH(ky, K) {
    vec sums[BACKWARD_FILTERS][K];
    UNROLLED(f, BACKWARD_FILTERS) UNROLLED(kx, K) sums[f][kx] = dw[f][c][ky][kx];
    EACH(row, 2 * HO) _Pragma("GCC unroll 1") EACH(column, 2 * WO)
      UNROLLED(f, BACKWARD_FILTERS) UNROLLED(kx, K)
        sums[f][kx] += planes[f][row][column] * x[c][row + ky][column + kx];
    UNROLLED(f, BACKWARD_FILTERS) UNROLLED(kx, K) dw[f][c][ky][kx] = sums[f][kx];
  }
}

static void input_gradient(const Plane *planes, const float w[O][C][K][K], vec dx[C][HP][WP]) {
  memset(dx, 0, C * sizeof *dx);
  EACH(row, 2 * HO) for (int column = 0; column < 2 * WO; column += COLUMNS) EACH(c, C) EACH(ky, K) {
    vec *to = &dx[c][row + ky][column], sums[COLUMNS + K - 1];
    UNROLLED(i, COLUMNS + K - 1) sums[i] = to[i];
    _Pragma("GCC unroll 1") EACH(o, O) UNROLLED(kx, K) UNROLLED(i, COLUMNS)
      sums[i + kx] += w[o][c][ky][kx] * planes[o][row][column + i];
    UNROLLED(i, COLUMNS + K - 1) to[i] = sums[i];
  }
}

static void sum_lanes(const vec *lanes, long size, float *sums) {
  long at = 0;
  for (; at + V <= size; at += V) {
    vec block[V], sum = {0};
    UNROLLED(i, V) block[i] = lanes[at + i];
    transpose(block);
    UNROLLED(i, V) sum += block[i];
    memcpy(sums + at, &sum, sizeof sum);
  }
  for (; at < size; at++) {
    sums[at] = 0;
    EACH(i, V) sums[at] += lanes[at][i];
  }
}

/* `dx` is null where the input needs no gradient. */
int backward(int images, const float *x, const float w[O][C][K][K], const corner *corners,
             const float *dy, float *dx, float *dw, float *db) {
  Backward *s = aligned_alloc(sizeof(vec), sizeof *s);
  if (!s) return 1;
  if (P) memset(s->x, 0, sizeof s->x);
  memset(s->dw, 0, sizeof s->dw);
  memset(s->db, 0, sizeof s->db);
  for (long first = 0; first < images; first += V, corners += OUTPUTS) {
    int count = images - first < V ? images - first : V;
    load_images(x + first * INPUTS, count, s->flat, s->x);
    to_lanes(dy + first * OUTPUTS, count, OUTPUTS, &s->dy[0][0][0]);
    for (int o = 0; o < O; o += BACKWARD_FILTERS) {
      Plane *planes = s->planes + (dx ? o : 0); /* reusing a few keeps them in the cache */
      EACH(f, BACKWARD_FILTERS)
        s->db[o + f] += unpool(&s->dy[o + f][0][0], corners + (o + f) * HO * WO, planes[f]);
      add_weight_gradient(planes, s->x, s->dw + o);
    }
    if (!dx) continue;
    input_gradient(s->planes, w, s->dx);
    if (P) EACH(c, C) EACH(y, H) memcpy(s->flat + (c * H + y) * W, &s->dx[c][y + P][P], W * sizeof(vec));
    from_lanes(P ? s->flat : &s->dx[0][0][0], count, INPUTS, dx + first * INPUTS);
  }
  sum_lanes(&s->dw[0][0][0][0], WEIGHTS, dw);
  sum_lanes(s->db, O, db);
  free(s);
  return 0;
}
