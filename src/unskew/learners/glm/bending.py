"""A Newton step that allows for the change in curvature, which the last two Hessians show.

Newton's method is slowest along a few directions, such as that of a rare level, in which the
curvature changes about exponentially. They are the eigenvectors of one Hessian against the other.
Nothing more is asked of the sites.
"""

import numpy as np

from unskew.learners.glm.newton import Iterate

UNTRIED = 0.03  # of the last step's mean square, below which a direction's rate is mostly noise
MOST_FALL = 0.5  # in the curvature along a direction, and likewise the most that it may rise


def bent_step(before: Iterate, here: Iterate) -> np.ndarray:
    """Return what to subtract from the coefficients `here`. Like Newton's step, it leads downhill."""
    from scipy.linalg import eigh  # slow to import

    hessian = here.sums.hessian
    ratios, directions = eigh(before.sums.hessian, hessian, lower=False)  # as Newton factors it
    taken = (before.beta - here.beta) @ hessian @ directions
    planned = here.sums.gradient @ directions
    with np.errstate(all="ignore"):
        rates = np.log(ratios) * taken / (np.square(taken) + UNTRIED * np.square(taken).mean())
        falls = np.clip(rates * planned, -MOST_FALL, MOST_FALL)
        stretches = np.nan_to_num(-np.log1p(-falls) / falls, nan=1.0)
    return directions @ (stretches * planned)
