/* A layer's tiles and filters, on their way to and from the points of Winograd's method. Images have
   their channels last, and weights are laid out as PyTorch's. */

#include "panels.h"
#include "transforms.h"

enum { POINTS = N * N, TAPS = K * K };

/* The input's sizes, and the output's channels. */
typedef struct { long images, height, width, channels, filters, padding; } Layer;

INLINE long parts(long whole, long size) { return (whole + size - 1) / size; }
INLINE long output_side(const Layer *layer, long side) { return side + 2 * layer->padding - K + 1; }

typedef struct { long image, top, left; } Tile;

INLINE int is_inside(const Layer *layer, long row, long column) {
  return row >= 0 && row < layer->height && column >= 0 && column < layer->width;
}

INLINE const float *pixel_at(const Layer *layer, const float *x, long image, long row, long column) {
  return x + ((image * layer->height + row) * layer->width + column) * layer->channels;
}

INLINE long tile_count(const Layer *layer) {
  return layer->images * parts(output_side(layer, layer->height), M) *
         parts(output_side(layer, layer->width), M);
}

INLINE Tile tile_at(const Layer *layer, long number) {
  long down = parts(output_side(layer, layer->height), M);
  long across = parts(output_side(layer, layer->width), M);
  return (Tile){number / across / down, number / across % down * M, number % across * M};
}

/* A matrix for each point, with the strides from row to row and from point to point. */
typedef struct { float *at; long row, point; } Matrices;

/* Room for several sets of them, at null if there is none. Strides of an odd number of cache lines
   keep rows and points out of each other's places in the cache. */
static Matrices allocated(long rows, long columns, long sets) {
  long row = columns <= PANEL ? parts(columns, V) * V : (parts(columns, 16) | 1) * 16;
  long point = (parts(rows * row, 16) | 1) * 16;
  return (Matrices){aligned_alloc(64, sets * POINTS * point * sizeof(float)), row, point};
}

INLINE Matrices set(Matrices sets, long number) {
  return (Matrices){sets.at + number * POINTS * sets.point, sets.row, sets.point};
}

/* A bit for each of a tile's outputs, row by row, that is set if all its inputs are zero. Such an
   output must be exactly the bias. Rounding from the rest of the tile would otherwise switch on
   ReLUs all over an image's black background, as long as the bias is zero. */
typedef unsigned Blanks;

INLINE int is_zero(const float *pixel, long channels) {
  for (long channel = 0; channel < channels; channel += V)
    if (any_nonzero(load(pixel + channel, first(channels - channel)))) return 0;
  return 1;
}

static Blanks blank_outputs(const Layer *layer, const float *x, Tile tile) {
  long top = tile.top - layer->padding, left = tile.left - layer->padding;
  Blanks blanks = (1 << M * M) - 1;
  /* It starts in the middle, where a few inputs usually settle it. */
  UNROLLED(down, N) UNROLLED(across, N) {
    int i = (down + M - 1) % N, j = (across + M - 1) % N;
    Blanks reached = 0; /* the outputs that depend on this input */
    UNROLLED(row, M) UNROLLED(column, M)
      if (i >= row && i < row + K && j >= column && j < column + K) reached |= 1 << (row * M + column);
    if (blanks & reached && is_inside(layer, top + i, left + j) &&
        !is_zero(pixel_at(layer, x, tile.image, top + i, left + j), layer->channels))
      blanks &= ~reached;
    if (!blanks) return 0;
  }
  return blanks;
}

/* The inputs that a tile's outputs depend on become one row of `to`. */
static void spread_inputs(const Layer *layer, const float *x, long number, Matrices to, long row) {
  Tile tile = tile_at(layer, number);
  long top = tile.top - layer->padding, left = tile.left - layer->padding;
  long height = layer->height, width = layer->width, channels = layer->channels;
  for (long channel = 0; channel < channels; channel += V) {
    const float *corner = pixel_at(layer, x, tile.image, top, left) + channel;
    part lanes = first(channels - channel);
    Square pixels;
    UNROLLED(i, N) UNROLLED(j, N) {
      int inside = (unsigned long)(top + i) < height && (unsigned long)(left + j) < width;
      pixels[i][j] = inside ? load(corner + (i * width + j) * channels, lanes) : (vec){0};
    }
    spread_square(pixels, to.at + row * to.row + channel, to.point);
  }
}

#define EACH_PANEL_VECTOR(filter, panel)                                                           \
  for (long filter = panel * PANEL; filter < LEAST(layer->filters, (panel + 1) * PANEL); filter += V)

/* The gradients at a tile's outputs, for one panel of filters, become one row of `to`. */
static void spread_gradients(const Layer *layer, const float *dy, long number, long panel,
                             Matrices to, long row) {
  Tile tile = tile_at(layer, number);
  long height = output_side(layer, layer->height), width = output_side(layer, layer->width);
  const float *corner = dy + ((tile.image * height + tile.top) * width + tile.left) * layer->filters;
  EACH_PANEL_VECTOR(filter, panel) {
    part lanes = first(layer->filters - filter);
    Square pixels;
    UNROLLED(i, M) UNROLLED(j, M) {
      int inside = tile.top + i < height && tile.left + j < width;
      pixels[i][j] = inside ? load(corner + (i * width + j) * layer->filters + filter, lanes) : (vec){0};
    }
    evaluate_square(M, 0, pixels, to.at + row * to.row + filter % PANEL, to.point);
  }
}

/* One row of `from` becomes a tile's outputs for one panel of filters. */
static void collect_outputs(const Layer *layer, Matrices from, long row, long number, long panel,
                            Blanks blanks, const float *bias, float *y) {
  Tile tile = tile_at(layer, number);
  long height = output_side(layer, layer->height), width = output_side(layer, layer->width);
  float *corner = y + ((tile.image * height + tile.top) * width + tile.left) * layer->filters;
  EACH_PANEL_VECTOR(filter, panel) {
    part lanes = first(layer->filters - filter);
    vec shift = bias ? load(bias + filter, lanes) : (vec){0};
    Square pixels;
    collect_square(M, 0, from.at + row * from.row + filter % PANEL, from.point, pixels);
    UNROLLED(i, M) UNROLLED(j, M) if (tile.top + i < height && tile.left + j < width)
      store(corner + (i * width + j) * layer->filters + filter, lanes,
            blanks >> (i * M + j) & 1 ? shift : pixels[i][j] + shift);
  }
}

/* Up to V x V filters' taps, by the second axis of the weights. The lanes go along the first. */
typedef vec Taps[V][TAPS];

static void load_taps(const float *w, long stride, long rows, long columns, Taps taps) {
  EACH(chunk, TAPS) {
    vec block[V];
    part lanes = first(columns * TAPS - chunk * V);
    UNROLLED(i, V) block[i] = i < rows ? load(w + i * stride + chunk * V, lanes) : (vec){0};
    transpose(block);
    UNROLLED(i, V) ((vec *)taps)[chunk * V + i] = block[i];
  }
}

static void store_taps(const Taps taps, float *w, long stride, long rows, long columns) {
  EACH(chunk, TAPS) {
    vec block[V];
    part lanes = first(columns * TAPS - chunk * V);
    UNROLLED(i, V) block[i] = ((const vec *)taps)[chunk * V + i];
    transpose(block);
    UNROLLED(i, V) if (i < rows) store(w + i * stride + chunk * V, lanes, block[i]);
  }
}

/* One panel of filters becomes matrices with a row for each channel. `reversed` weights are those
   of the layer whose input's gradient this is: their axes are swapped and their taps mirrored. */
static void spread_filters(const Layer *layer, const float *w, int reversed, long panel, Matrices to) {
  long channels = layer->channels, filters = layer->filters;
  for (long channel = 0; channel < channels; channel += V) EACH_PANEL_VECTOR(filter, panel) {
    Taps taps;
    if (reversed) {
      load_taps(w + (channel * filters + filter) * TAPS, filters * TAPS, channels - channel,
                filters - filter, taps);
      EACH(tap, TAPS) {
        vec block[V];
        UNROLLED(i, V) block[i] = taps[i][tap];
        transpose(block);
        UNROLLED(i, V) taps[i][tap] = block[i];
      }
    } else
      load_taps(w + (filter * channels + channel) * TAPS, channels * TAPS, filters - filter,
                channels - channel, taps);
    EACH(c, LEAST(V, channels - channel)) {
      Square square;
      UNROLLED(tap, TAPS) square[tap / K][tap % K] = taps[c][reversed ? TAPS - 1 - tap : tap];
      evaluate_square(K, 1, square, to.at + (channel + c) * to.row + filter % PANEL, to.point);
    }
  }
}

/* The reverse of `spread_filters`, for the weights' gradient. */
static void collect_filters(const Layer *layer, Matrices from, long panel, float *dw) {
  long channels = layer->channels;
  for (long channel = 0; channel < channels; channel += V) EACH_PANEL_VECTOR(filter, panel) {
    Taps taps = {0};
    EACH(c, LEAST(V, channels - channel)) {
      Square square;
      collect_square(K, 1, from.at + (channel + c) * from.row + filter % PANEL, from.point, square);
      UNROLLED(tap, TAPS) taps[c][tap] = square[tap / K][tap % K];
    }
    store_taps(taps, dw + (filter * channels + channel) * TAPS, channels * TAPS,
               layer->filters - filter, channels - channel);
  }
}
