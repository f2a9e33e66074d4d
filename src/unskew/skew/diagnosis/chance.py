"""What random splitting would give. Tables of counts are compared by the G statistic."""

from dataclasses import dataclass

import numpy as np
import scipy  # its parts load on first use

DRAWS = 200
LEAST_FREEDOM = 2
MOST_SHUFFLED = 10_000  # rows; above that, drawing the counts themselves is quicker


@dataclass(frozen=True)
class Contrast:
    """For each of several tables: its G, G's mean and variance by chance, and the most it can be."""

    observed: np.ndarray
    mean: np.ndarray
    variance: np.ndarray
    most: np.ndarray

    @property
    def p_values(self) -> np.ndarray:
        """From a χ² law moved to G's mean, with G's variance at the top of its sampling error.

        Sparse tables barely vary by chance, and then jump, so the law has a least width.
        """
        freedom = np.maximum(self.variance / 2 * (1 + np.sqrt(2 / DRAWS)), LEAST_FREEDOM)
        return scipy.special.chdtrc(freedom, np.maximum(self.observed - self.mean + freedom, 0))

    def score(self, tables: np.ndarray | slice = slice(None)) -> float:
        """The root of the share of the way from chance to the most, over some of the tables."""
        excess, room = ((part - self.mean)[tables].sum() for part in (self.observed, self.most))
        return float(np.sqrt(np.clip(excess / room, 0, 1))) if room > 1e-6 else 0.0


def contrast(counts: np.ndarray, rng: np.random.Generator) -> Contrast:
    """Whether sites differ within strata. `counts` are by site, stratum, table and cell.

    Every table counts the same rows. Chance assigns each stratum's rows anew, in the same numbers.
    """
    observed, most = np.zeros((2, counts.shape[2]))
    drawn = np.zeros((DRAWS, counts.shape[2]))
    for stratum in counts.swapaxes(0, 1):
        tables = stratum[stratum[:, 0].any(1)]
        if len(tables) < 2:
            continue
        sizes, totals = tables[:, 0].sum(1), tables.sum(0)
        of_sizes, of_totals, of_all = (
            _xlogx(sizes).sum(),
            _xlogx(totals).sum(1),
            _xlogx(sizes.sum()),
        )
        independent = of_sizes + of_totals - of_all
        observed += 2 * (_xlogx(tables).sum((0, 2)) - independent)
        most += 2 * (of_all - np.maximum(of_sizes, of_totals))
        drawn += 2 * (_dealt_anew(sizes, totals, rng) - independent)
    return Contrast(observed, drawn.mean(0), drawn.var(0, ddof=1), most)


def _dealt_anew(sizes: np.ndarray, totals: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Σ n·ln n over the cells, by draw and table.

    With the rows in a line, each table's cells are runs of it, so one shuffle serves all tables.
    """
    bounds = np.pad(totals.cumsum(1), ((0, 0), (1, 0)))
    cuts, place = np.unique(bounds, return_inverse=True)
    place, lengths, terms = (
        place.reshape(bounds.shape),
        np.diff(cuts),
        _xlogx(np.arange(sizes.max() + 1)),
    )
    before, sums = np.zeros((len(cuts), len(sizes)), np.int64), np.zeros((DRAWS, len(totals)))
    for draw in range(DRAWS):
        _random_table(lengths, sizes, rng).cumsum(0, out=before[1:])
        sums[draw] = terms[np.diff(before[place], axis=1)].sum((1, 2))
    return sums


def _random_table(lengths: np.ndarray, sizes: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    if len(lengths) == 1:
        return sizes[None]
    if sizes.sum() > max(MOST_SHUFFLED, 5 * len(lengths) * len(sizes)):
        left, rows = sizes.copy(), []
        for length in lengths:
            rows.append(rng.multivariate_hypergeometric(left, length))
            left -= rows[-1]
        return np.array(rows)
    owner = rng.permutation(np.repeat(np.arange(len(sizes)), sizes))
    cell = np.repeat(np.arange(len(lengths)) * len(sizes), lengths) + owner
    return np.bincount(cell, minlength=len(lengths) * len(sizes)).reshape(len(lengths), -1)


def _xlogx(counts: np.ndarray) -> np.ndarray:
    return scipy.special.xlogy(counts, counts)
