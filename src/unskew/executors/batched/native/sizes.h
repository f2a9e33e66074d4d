/* Both kernels do a convolution with the 2x2 max-pooling after it, in float32. The sizes are macros,
   set for each layer when it is compiled: C channels of H x W, O filters of K x K, padding P, and V
   floats in a vector. */

#include "vectors.h"

#define SUMS (V == 16 ? 24 : 12) /* vectors that can stay in registers */
#define FITS(n, most, d) ((d) <= (most) && (n) % (d) == 0) ? (d)
#define TILE(n, most) /* the largest divisor of n up to most, and up to 8 */                       \
  (FITS(n, most, 8) : FITS(n, most, 7) : FITS(n, most, 6) : FITS(n, most, 5) : FITS(n, most, 4)    \
   : FITS(n, most, 3) : FITS(n, most, 2) : 1)

enum {
  HP = H + 2 * P, WP = W + 2 * P,               /* padded input */
  HC = HP - K + 1, WC = WP - K + 1,             /* before pooling */
  HO = HC / 2, WO = WC / 2,
  INPUTS = C * H * W, OUTPUTS = O * HO * WO, WEIGHTS = O * C * K * K,
};
