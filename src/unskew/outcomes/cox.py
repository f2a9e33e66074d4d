"""Cox's partial likelihood, stratified, with Efron's ties.

`y` has a time, an event code and a stratum in each row. With a stratum's rows in falling order of
time, and the censored first among equals, every risk set is a run of rows from the first. Efron's
l-th of d tied events mixes two such runs: the one up to the last of the d, and with weight l/d the
one before the first.
"""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

TIME, EVENT, STRATUM = range(3)
NEGLIGIBLE = 50  # the log of a ratio of weights at which the smaller adds nothing


def summed_cox_loss(eta: Tensor, y: Tensor) -> Tensor:
    """For a net: it has a gradient, works under `vmap`, and is finite for any finite `eta`."""
    order = y[:, EVENT].argsort(stable=True)
    for key in (-y[:, TIME], y[:, STRATUM]):
        order = order.gather(0, key.gather(0, order).argsort(stable=True))
    y, risks = y.index_select(0, order), eta.to(y.dtype).gather(0, order)
    changes = torch.cat([y[:1], y[:-1]]) != y
    # Lifting each stratum far above those before it lets one cumulative sum serve them all.
    lowest, highest = risks.detach().amin(), risks.detach().amax()
    risks = risks - lowest + changes[:, STRATUM].cumsum(0) * (highest - lowest + NEGLIGIBLE)
    sums = torch.cat([torch.full_like(risks[:1], -NEGLIGIBLE), risks]).logcumsumexp(0)
    tie = changes.any(1).cumsum(0)
    start, end = torch.searchsorted(tie, tie), torch.searchsorted(tie, tie, right=True)
    share = (torch.arange(len(y), device=y.device) - start).to(y.dtype) / (end - start)
    before, through = sums.gather(0, start), sums.gather(0, end)
    at_risk = through + torch.log1p(share * torch.expm1(before - through))
    return ((at_risk - risks) * y[:, EVENT]).sum().to(eta.dtype)


class RiskSets:
    """Rows sorted once, for the loss and its derivatives at many `eta`, in double precision."""

    def __init__(self, y: np.ndarray) -> None:
        order = np.lexsort((y[:, EVENT], -y[:, TIME], y[:, STRATUM]))
        parts = np.split(order, np.flatnonzero(np.diff(y[order, STRATUM])) + 1)
        self._strata = [_Stratum(rows, y[rows]) for rows in parts if y[rows, EVENT].any()]

    def loss(self, eta: np.ndarray) -> float:
        """Summed over the events. It is not finite if a risk set's weights underflow."""
        total = 0.0
        for stratum, _, sizes in self._weighed(eta):
            own = eta[stratum.rows]
            with np.errstate(divide="ignore"):
                total += float((np.log(sizes) - own[stratum.events] + own.max()).sum())
        return total

    def expected(self, eta: np.ndarray, factors: np.ndarray | None = None) -> np.ndarray:
        """Each row's expected events. Less its event code, that is the gradient in `eta`.

        With `factors`, which are by row and equal among tied events, each event counts by its own.
        """
        expected = np.zeros(len(eta))
        for stratum, weights, sizes in self._weighed(eta):
            hazards = stratum.at_events(factors) / sizes[:, None]
            expected[stratum.rows] = weights * stratum.by_row(hazards)[:, 0]
        return expected

    def hessian(
        self, eta: np.ndarray, x: np.ndarray, factors: np.ndarray | None = None
    ) -> np.ndarray:
        """In β, where `eta` is `x @ β`. `factors` are as for `expected`."""
        hessian = (x.T * self.expected(eta, factors)) @ x
        for stratum, weights, sizes in self._weighed(eta):
            means = stratum.by_event(weights[:, None] * x[stratum.rows]) / sizes[:, None]
            hessian -= means.T @ (means if factors is None else stratum.at_events(factors) * means)
        return hessian

    def row_gradients(self, eta: np.ndarray, x: np.ndarray) -> np.ndarray:
        """Each row's part of the gradient in β: its score residual, with the sign reversed."""
        gradients = self.expected(eta)[:, None] * x
        for stratum, weights, sizes in self._weighed(eta):
            own, events = x[stratum.rows], stratum.events
            means = stratum.by_event(weights[:, None] * own) / sizes[:, None]
            gradients[stratum.rows] -= weights[:, None] * stratum.by_row(means / sizes[:, None])
            gradients[stratum.rows[events]] -= own[events] - stratum.tie_means(means)
        return gradients

    def _weighed(self, eta: np.ndarray) -> Iterator[tuple["_Stratum", np.ndarray, np.ndarray]]:
        """Each stratum with its rows' weights, and the weight of each event's risk set."""
        for stratum in self._strata:
            own = eta[stratum.rows].astype(np.float64)
            weights = np.exp(own - own.max())
            yield stratum, weights, stratum.by_event(weights[:, None])[:, 0]


class _Stratum:
    def __init__(self, rows: np.ndarray, y: np.ndarray) -> None:
        self.rows, self.events = rows, np.flatnonzero(y[:, EVENT])
        times = -y[self.events, TIME]
        self._first = times.searchsorted(times)
        self._tied = times.searchsorted(times, "right") - self._first
        self._start = self.events[self._first]
        self._end = self._start + self._tied
        self._share = ((self.events - self._start) / self._tied)[:, None]

    def at_events(self, factors: np.ndarray | None) -> np.ndarray | int:
        """Pick the events' entries, as a column, from `factors` for all the rows. None means 1."""
        return 1 if factors is None else factors[self.rows[self.events], None]

    def by_event(self, values: np.ndarray) -> np.ndarray:
        """The rows' `values`, summed over each event's risk set."""
        sums = np.pad(values.cumsum(0), ((1, 0), (0, 0)))
        return (1 - self._share) * sums[self._end] + self._share * sums[self._start]

    def by_row(self, values: np.ndarray) -> np.ndarray:
        """The events' `values`, summed over the risk sets that each row is in."""
        steps = np.zeros((len(self.rows) + 1, values.shape[1]))
        np.add.at(steps, self._end, (1 - self._share) * values)
        np.add.at(steps, self._start, self._share * values)
        return steps[:0:-1].cumsum(0)[::-1]

    def tie_means(self, values: np.ndarray) -> np.ndarray:
        """The events' `values`, each replaced by the mean of those at its time."""
        sums = np.zeros(values.shape)
        np.add.at(sums, self._first, values)
        return sums[self._first] / self._tied[:, None]
