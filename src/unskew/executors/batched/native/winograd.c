/* A convolution of stride 1 and its gradients by Winograd's method, in float32.

   The output is cut into tiles of M x M pixels, and the filters into panels. Tiles and filters are
   transformed, multiplied as one pair of matrices for each point, and transformed back. Whichever
   of the two are fewer are kept whole, and the others are worked through in pieces that fit the
   cache. Threads never share a sum, so the results do not depend on their number.

   Each pass returns 1 if there was no memory for its scratch space. */

#include <omp.h>

#include "tiles.h"

enum { BLOCK = 48 }; /* tiles in a piece, and in one product for the weights' gradient */

#define SHARED_OUT _Pragma("omp for schedule(dynamic)")
#define SPLIT_EVENLY _Pragma("omp for")

/* The outputs of some tiles for one panel of filters. `sums` is scratch space. */
static void write_outputs(const Layer *layer, Matrices inputs, Matrices filters, Matrices sums,
                          long first_tile, long tiles, long panel, const float *x,
                          const float *bias, float *y) {
  EACH(p, POINTS) multiply((Product){
    .out = sums.at + p * sums.point, .a = inputs.at + p * inputs.point,
    .b = filters.at + p * filters.point, .next = filters.at + (p + 1) * filters.point,
    .down = inputs.row, .across = 1,
    .rows = tiles, .depth = layer->channels, .columns = layer->filters - panel * PANEL,
  });
  EACH(row, tiles) {
    Blanks blanks = blank_outputs(layer, x, tile_at(layer, first_tile + row));
    collect_outputs(layer, sums, row, first_tile + row, panel, blanks, bias, y);
  }
}

/* With `reversed` weights, this gives a layer's input gradient from its output gradient. */
int convolve(const Layer *layer, int threads, const float *x, const float *w, int reversed,
             const float *bias, float *y) {
  long tiles = tile_count(layer), panels = parts(layer->filters, PANEL);
  int few_tiles = tiles <= layer->filters;
  long block = few_tiles ? tiles : BLOCK;
  Matrices inputs = allocated(block, layer->channels, few_tiles ? 1 : threads);
  Matrices filters = allocated(layer->channels, PANEL, few_tiles ? threads : panels);
  Matrices sums = allocated(block, PANEL, threads);
  int failed = !inputs.at || !filters.at || !sums.at;
  if (!failed) _Pragma("omp parallel num_threads(threads)") {
    int thread = omp_get_thread_num();
    if (few_tiles) {
      SPLIT_EVENLY EACH(tile, tiles) spread_inputs(layer, x, tile, inputs, tile);
      SHARED_OUT EACH(panel, panels) {
        spread_filters(layer, w, reversed, panel, set(filters, thread));
        write_outputs(layer, inputs, set(filters, thread), set(sums, thread), 0, tiles, panel, x, bias, y);
      }
    } else {
      SPLIT_EVENLY EACH(panel, panels) spread_filters(layer, w, reversed, panel, set(filters, panel));
      SHARED_OUT for (long start = 0; start < tiles; start += block) {
        long count = LEAST(block, tiles - start);
        EACH(row, count) spread_inputs(layer, x, start + row, set(inputs, thread), row);
        EACH(panel, panels) write_outputs(layer, set(inputs, thread), set(filters, panel),
                                          set(sums, thread), start, count, panel, x, bias, y);
      }
    }
  }
  free(inputs.at), free(filters.at), free(sums.at);
  return failed;
}

/* At one point, what some tiles contribute to the gradient of one panel of filters. */
static void sum_over_tiles(const Layer *layer, Matrices inputs, Matrices gradients, Matrices sums,
                           long p, long tiles, long panel, int adds) {
  for (long start = 0; start < tiles; start += BLOCK) {
    long count = LEAST(BLOCK, tiles - start);
    const float *rows = inputs.at + p * inputs.point + start * inputs.row;
    multiply((Product){
      .out = sums.at + p * sums.point, .a = rows,
      .b = gradients.at + p * gradients.point + start * PANEL, .next = rows + count * inputs.row,
      .down = 1, .across = inputs.row,
      .rows = layer->channels, .depth = count, .columns = layer->filters - panel * PANEL,
      .adds = adds || start,
    });
  }
}

int weight_gradient(const Layer *layer, int threads, const float *x, const float *dy, float *dw) {
  long tiles = tile_count(layer), panels = parts(layer->filters, PANEL);
  int few_tiles = tiles <= layer->filters;
  /* After each piece all the sums were passed over and the threads have met, so pieces are longer
     where either are many. As multiples of BLOCK, they add up in the same order. */
  long least = threads > 1 ? 4 * BLOCK * threads : BLOCK;
  long piece = parts(least > layer->channels ? least : layer->channels, BLOCK) * BLOCK;
  long block = few_tiles ? tiles : LEAST(piece, tiles);
  Matrices inputs = allocated(block, layer->channels, 1);
  Matrices gradients = allocated(block, PANEL, few_tiles ? threads : panels);
  Matrices sums = allocated(layer->channels, PANEL, few_tiles ? threads : panels);
  int failed = !inputs.at || !gradients.at || !sums.at;
  if (!failed) _Pragma("omp parallel num_threads(threads)") {
    int thread = omp_get_thread_num();
    if (few_tiles) {
      SPLIT_EVENLY EACH(tile, tiles) spread_inputs(layer, x, tile, inputs, tile);
      SHARED_OUT EACH(panel, panels) {
        EACH(tile, tiles) spread_gradients(layer, dy, tile, panel, set(gradients, thread), tile);
        EACH(p, POINTS)
          sum_over_tiles(layer, inputs, set(gradients, thread), set(sums, thread), p, tiles, panel, 0);
        collect_filters(layer, set(sums, thread), panel, dw);
      }
    } else {
      for (long start = 0; start < tiles; start += block) {
        long count = LEAST(block, tiles - start);
        SPLIT_EVENLY EACH(row, count) {
          spread_inputs(layer, x, start + row, inputs, row);
          EACH(panel, panels) spread_gradients(layer, dy, start + row, panel, set(gradients, panel), row);
        }
        SPLIT_EVENLY EACH(p, POINTS) EACH(panel, panels)
          sum_over_tiles(layer, inputs, set(gradients, panel), set(sums, panel), p, count, panel, start > 0);
      }
      SPLIT_EVENLY EACH(panel, panels) collect_filters(layer, set(sums, panel), panel, dw);
    }
  }
  free(inputs.at), free(gradients.at), free(sums.at);
  return failed;
}
