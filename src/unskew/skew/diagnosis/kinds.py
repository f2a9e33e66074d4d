"""The three kinds of skew: in labels, in features and in quantity."""

from collections.abc import Sequence

import numpy as np

from unskew.core.groups import grouped
from unskew.skew.diagnosis.chance import contrast
from unskew.skew.diagnosis.findings import LEVEL, Skew, SkewDifference

MOST_DIFFERENCES = 10
SIZE_DRAWS = 999

Names = Sequence[str]


def label_skew(counts: np.ndarray, sites: Names, classes: Names, rng: np.random.Generator) -> Skew:
    """`counts` are by site and class."""
    whole = contrast(counts[:, None, None], rng)
    p_value, sizes = float(whole.p_values[0]), counts.sum(1, keepdims=True)
    if p_value > LEVEL:
        return Skew(score=whole.score(), skewed=False, p_value=p_value)
    each = contrast(np.stack([counts, sizes - counts], -1)[:, None], rng)
    surplus = counts - sizes * counts.sum(0) / sizes.sum()

    def difference(label: int) -> SkewDifference:
        site = int(np.argmax(surplus[:, label] ** 2 / sizes[:, 0]))
        own, rows = counts[site, label], sizes[site, 0]
        elsewhere = (counts[:, label].sum() - own) / (sizes.sum() - rows)
        how = f"{own / rows:.0%} of its rows, {elsewhere:.0%} elsewhere"
        score = each.score(np.array([label]))
        return SkewDifference(name=classes[label], score=score, site=sites[site], how=how)

    differing = np.flatnonzero(each.p_values <= LEVEL / len(classes)).tolist()
    found = _largest(list(map(difference, differing)))
    return Skew(score=whole.score(), skewed=True, p_value=p_value, differences=found)


def feature_skew(counts: np.ndarray, sites: Names, names: Names, rng: np.random.Generator) -> Skew:
    """Whether rows of one class differ by site. `counts` are by site, class, feature and bin."""
    each = contrast(counts, rng)
    p_values = np.minimum(each.p_values * max(np.count_nonzero(each.most > 1e-6), 1), 1)

    def difference(features: list[int]) -> SkewDifference:
        clearest = max(features, key=lambda feature: (each.observed - each.mean)[feature])
        site, how = _standing_out(counts[:, :, clearest])
        how = how if len(features) == 1 else "another mix of values or gaps"
        score = each.score(np.array(features))
        return SkewDifference(name=names[clearest], score=score, site=sites[site], how=how)

    columns = grouped(range(len(names)), names.__getitem__).values()
    found = _largest([difference(own) for own in columns if p_values[own].min() <= LEVEL])
    return Skew(score=each.score(), skewed=bool(found), p_value=p_values.min(), differences=found)


def quantity_skew(sizes: Sequence[int], rng: np.random.Generator) -> Skew:
    """Gini's coefficient of the sizes, against that of rows that each pick a site at random."""
    count = len(sizes)
    ranks = (2 * np.arange(count) - count + 1) / (max(count - 1, 1) * sum(sizes))
    by_chance = np.sort(rng.multinomial(sum(sizes), np.full(count, 1 / count), SIZE_DRAWS)) @ ranks
    gini, usual = np.sort(sizes) @ ranks, by_chance.mean()
    p_value = (1 + np.count_nonzero(by_chance >= gini - 1e-12)) / (SIZE_DRAWS + 1)
    score = max(gini - usual, 0) / (1 - usual)
    return Skew(score=score, skewed=bool(p_value <= LEVEL), p_value=p_value)


def _standing_out(counts: np.ndarray) -> tuple[int, str]:
    """The site furthest from what its classes would give, by site, class and bin; and in what way."""
    pooled = counts.sum(0)
    expected = counts.sum(2) @ (pooled / np.maximum(pooled.sum(1, keepdims=True), 1))
    surplus = counts.sum(1) - expected
    site = int(np.argmax((surplus**2 / (expected + 1)).sum(1)))
    below = surplus[site].cumsum()
    if abs(below.sum()) < abs(below).sum() / 2:
        return site, "another spread"
    return site, "lower values" if below.sum() > 0 else "higher values"


def _largest(differences: list[SkewDifference]) -> list[SkewDifference]:
    return sorted(differences, key=lambda difference: -difference.score)[:MOST_DIFFERENCES]
