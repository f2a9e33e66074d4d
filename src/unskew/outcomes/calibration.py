"""How far predicted risks are from observed ones: logistic fits of the label on the log odds.

`counts` are each class's rows at the log odds `levels`. A fit without a finite answer gives None.
"""

import numpy as np
import scipy  # its parts load on first use

MOST_STEPS, MOST_HALVINGS = 100, 60
TOLERANCE = 1e-12


def calibration_intercept(levels: np.ndarray, counts: np.ndarray) -> float | None:
    """The shift of the log odds after which as many positives are expected as were seen."""
    negatives, positives = counts.sum(1)
    if not (negatives and positives):
        return None
    rows, base = counts.sum(0), np.log(positives / negatives)

    def excess(shift: float) -> float:
        return (rows * scipy.special.expit(levels + shift)).sum() - positives

    return float(scipy.optimize.brentq(excess, base - levels[-1] - 1, base - levels[0] + 1))


def calibration_slope(levels: np.ndarray, counts: np.ndarray) -> float | None:
    """By Newton's method. It is infinite unless the two classes' log odds overlap."""
    negative, positive = (levels[own > 0] for own in counts)
    if not (len(negative) and len(positive)):
        return None
    if negative[-1] <= positive[0] or positive[-1] <= negative[0]:
        return None
    rows, spread = counts.sum(0), levels.std()
    x = np.stack([np.ones_like(levels), (levels - levels.mean()) / spread])

    def loss(beta: np.ndarray) -> float:
        z = beta @ x
        return (counts[0] * np.logaddexp(0, z) + counts[1] * np.logaddexp(0, -z)).sum()

    beta = np.zeros(2)
    for _ in range(MOST_STEPS):
        p = scipy.special.expit(beta @ x)
        gradient = x @ (rows * p - counts[1])
        step = np.linalg.lstsq((x * rows * p * (1 - p)) @ x.T, gradient)[0]
        if gradient @ step <= TOLERANCE:
            return float((beta - step)[1] / spread)
        limit, sizes = loss(beta) * (1 + TOLERANCE), 0.5 ** np.arange(MOST_HALVINGS)
        beta = beta - step * next((s for s in sizes if loss(beta - s * step) <= limit), 0)
    return None
