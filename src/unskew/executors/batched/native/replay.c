/* Runs recorded training steps. One build serves every model: sizes are part of the recording. */

#include "elementwise.h"
#include "product.h"

typedef struct { const Instruction *instructions; long count, direction; } Program;
typedef struct { double is_adam, slots, lr, momentum, l2, shrink, beta1, beta2, eps; } Optimizer;

/* A step is a row of addresses, which its operands name by number. As in replay/tape.py. */
enum { PROGRAM, NOWHERE, SCRATCH, MASKS, SLOTS, ADAM_STEPS = SLOTS + 3, PARAMS };

/* Max-pooling of contiguous planes, without padding or overlap. The sizes are planes, height, width
   and the window's side. As in PyTorch, the first of equals wins, and a NaN always. */
INLINE void pool(const long *sizes, int side, float *y, float *places, const float *x) {
  int height = sizes[1], width = sizes[2], rows = height / side, columns = width / side;
  EACH(plane, sizes[0]) EACH(row, rows) for (int column = 0; column < columns; column += V) {
    part lanes = first(columns - column);
    int corner = (row * width + column) * side, to = (plane * rows + row) * columns + column;
    vec best = splat(-INFINITY);
    mask which = {0};
    EACH(down, side) EACH(across, side) {
      const float *from = x + plane * height * width + corner + down * width;
      vec next;
      if (side == 2) {
        int count = 2 * (columns - column);
        vec low = load(from, first(count)), high = load(from + V, first(count - V));
        next = across ? __builtin_shufflevector(low, high, ODD) : __builtin_shufflevector(low, high, EVEN);
      } else next = gather(from + across, side, lanes);
      mask wins = (next > best) | (next != next);
      best = pick(wins, next, best);
      which = (wins & (down * width + across)) | (~wins & which);
    }
    store(y + to, lanes, best);
    store(places + to, lanes, __builtin_convertvector(which + corner + PLACES * side, vec));
  }
}

/* The sizes are planes, and the values of one before and after the pooling. */
static void unpool(const long *sizes, float *dx, const float *dy, const float *places) {
  memset(dx, 0, sizes[0] * sizes[1] * sizeof *dx);
  EACH(plane, sizes[0]) EACH(i, sizes[2]) dx[plane * sizes[1] + (int)*places++] = *dy++;
}

static int execute(const Instruction *in, float *const *bases) {
  typedef int Forward(int, void *, void *, void *, void *, void *);
  typedef int Backward(int, void *, void *, void *, void *, void *, void *, void *);
#define AT(i) address(in, i, bases)
  switch (in->operation) {
  case PRODUCT: product(in, bases); return 0;
  case POOL:
    if (in->sizes[3] == 2) pool(in->sizes, 2, AT(0), AT(1), AT(2));
    else pool(in->sizes, in->sizes[3], AT(0), AT(1), AT(2));
    return 0;
  case UNPOOL: unpool(in->sizes, AT(0), AT(1), AT(2)); return 0;
  case CONV_POOL: return ((Forward *)in->extra)(in->sizes[0], AT(0), AT(1), AT(2), AT(3), AT(4));
  case CONV_POOL_BACKWARD:
    return ((Backward *)in->extra)(in->sizes[0], AT(0), AT(1), AT(2), AT(3), AT(4), AT(5), AT(6));
  default: elementwise(in, in->extra, (float *[]){AT(0), AT(1), AT(2), AT(3)}); return 0;
  }
}

/* As `descend` in training/optimizers.py. */
INLINE void descend(const Optimizer *o, int is_adam, int slots, float *const *bases,
                    const float *directions, long size) {
  float lr = o->lr, momentum = o->momentum, l2 = o->l2, shrink = o->shrink, eps = o->eps;
  float gain1 = 1 - o->beta1, beta2 = o->beta2, gain2 = 1 - o->beta2, bias1 = 1, bias2 = 1;
  float *params = bases[PARAMS], *one = bases[SLOTS], *two = bases[SLOTS + 1], *peaks = bases[SLOTS + 2];
  if (is_adam) {
    double steps = ++*bases[ADAM_STEPS];
    bias1 = 1 - pow(o->beta1, steps), bias2 = 1 - pow(o->beta2, steps);
  }
  for (long at = 0; at < size; at += V) {
    part lanes = at + V <= size ? first(V) : first(size - at);
    vec weights = load(params + at, lanes), direction = load(directions + at, lanes);
    if (shrink != 1) weights *= shrink;
    if (l2) direction += l2 * weights;
    if (is_adam) {
      vec mean = load(one + at, lanes);
      vec square = load(two + at, lanes) * beta2 + gain2 * direction * direction;
      store(one + at, lanes, mean += gain1 * (direction - mean));
      store(two + at, lanes, square);
      if (slots == 3) store(peaks + at, lanes, square = maximum(load(peaks + at, lanes), square));
      direction = mean / ((root(square * (1 / bias2)) + eps) * bias1);
    } else if (slots) store(one + at, lanes, direction += momentum * load(one + at, lanes));
    store(params + at, lanes, weights - lr * direction);
  }
}

static int run_steps(float *const *bases, long count, long width, long size, const Optimizer *o) {
  for (; count--; bases += width) {
    const Program *program = (const Program *)bases[PROGRAM];
    EACH(i, program->count) if (execute(program->instructions + i, bases)) return 1;
    const float *direction = bases[SCRATCH] + program->direction;
    if (o->is_adam) descend(o, 1, o->slots, bases, direction, size);
    else if (o->slots) descend(o, 0, 1, bases, direction, size);
    else descend(o, 0, 0, bases, direction, size);
  }
  return 0;
}

/* Runs `count` steps, each a row of `width` addresses, on `size` parameters. 1 if memory ran out.
   Values below 1e-38 count as zero: an idle weight's momentum decays to them, and Intel's
   processors then take many times as long. */
int replay(float *const *bases, long count, long width, long size, const Optimizer *o) {
  unsigned mode = _mm_getcsr();
  _mm_setcsr(mode | _MM_FLUSH_ZERO_ON | _MM_DENORMALS_ZERO_ON);
  int failed = run_steps(bases, count, width, size, o);
  _mm_setcsr(mode);
  return failed;
}
