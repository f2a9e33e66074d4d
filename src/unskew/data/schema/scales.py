"""Finding a site whose numbers may be in another unit, at the coordinator or at that site."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from unskew.core.moments import ColumnStats
from unskew.data.schema.codings import two_codes
from unskew.data.schema.schema import Feature

FEWEST_COMPARED_ROWS = 20
UNIT_GAP = 2.5  # in standard deviations


def odd_scale(stats: Mapping[str, ColumnStats], column: int) -> str | None:
    """Two means, if a site's is a multiple of the middle site's and far outside their spread."""
    sites = {site: own for site, own in stats.items() if own.count[column] >= FEWEST_COMPARED_ROWS}
    if len(sites) < 2:
        return None
    mean = np.array([own.mean[column] for own in sites.values()])
    spread = np.sqrt([own.squares[column] / own.count[column] for own in sites.values()])
    middle = int(np.argsort(mean)[len(sites) // 2])
    gap = np.abs(mean - mean[middle])
    far = gap > UNIT_GAP * np.maximum(spread, spread[middle])
    is_odd = far & (gap > np.minimum(np.abs(mean), abs(mean[middle])))
    odd = next((i for i in np.flatnonzero(is_odd).tolist() if _stands_apart(mean, i, middle)), None)
    if odd is None:
        return None
    return " but ".join(f"{mean[i]:.3g} at site {list(sites)[i]}" for i in (odd, middle))


def _stands_apart(means: np.ndarray, site: int, middle: int) -> bool:
    """Tell whether the step to this site's mean is larger than the other sites' own differences.

    Another unit makes one jump. Means that spread over the whole range are the sites' case mix.
    """
    others = means[
        (means - means[site]) * (means[middle] - means[site]) > 0
    ]  # on the middle's side
    nearest = others[np.abs(others - means[site]).argmin()]
    if abs(means[site] - nearest) > 2 * np.ptp(others):
        return True
    if not (np.sign(others) * np.sign(means[site]) > 0).all():
        return False
    return bool(abs(np.log(means[site] / nearest)) > np.ptp(np.log(np.abs(others))))


def unit_doubts(features: Sequence[Feature], own: ColumnStats) -> Iterator[str]:
    """Compare a site's own moments with the agreed schema, for its operator.

    The mean of all the sites includes this one's, so smaller gaps count than between two sites.
    """
    for feature, rows, mean, squares in zip(
        features, own.count, own.mean, own.squares, strict=True
    ):
        if rows < FEWEST_COMPARED_ROWS or not squares:
            continue
        gap, variance = abs(mean - feature.mean), squares / rows
        if codes := two_codes(mean, variance):
            odd = not int(codes[0]) <= feature.mean <= int(codes[1])
        else:
            odd = gap > UNIT_GAP * variance**0.5 and 2 * gap > min(abs(mean), abs(feature.mean))
        if odd:
            yield (
                f"Column '{feature.name}' averages {mean:.3g} here but {feature.mean:.3g} over all "
                "sites. Check with the others that its unit and codes are the same."
            )
