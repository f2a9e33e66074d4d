"""Exact Pareto-optimal search (Mahapatra and Rajan, 2020): descend to where all rⱼ·ℓⱼ are equal."""

import numpy as np

BALANCED = 1e-4
TINY = 1e-30


def imbalance(losses: np.ndarray, preference: np.ndarray) -> tuple[float, np.ndarray]:
    """How far the weighted losses are from equal, and the adjustment that lowers that."""
    weighted = np.maximum(preference * losses, TINY)
    shares = weighted / weighted.sum()
    logs = np.log(len(shares) * shares)
    distance = float(shares @ logs)
    return distance, preference * (logs - distance)


def epo_weights(losses: np.ndarray, preference: np.ndarray, products: np.ndarray) -> np.ndarray:
    """The weights of the sites' gradients in a step, given the gradients' inner `products`."""
    from scipy.optimize import linprog  # slow to import

    distance, adjustment = imbalance(losses, preference)
    products = products / max(products.max(), TINY)  # the solver's tolerances are absolute
    gains = products @ adjustment
    if distance > BALANCED:
        goal, rows, weighted = gains, products, preference * losses
        bounds = np.where(gains > 0, -abs(gains).max(), gains) * (gains > 0).any()
        bounds[weighted == weighted.max()] = 0
    else:
        goal, rows = products.sum(0), np.vstack([products, gains])
        bounds = np.append(np.zeros(len(losses)), min(0, gains.max()))
    solved = linprog(-goal, -rows, -bounds, np.ones((1, len(losses))), [1])
    return solved.x if solved.success else preference
