"""Finding a site whose numbers may be in another unit."""

from collections.abc import Mapping

import numpy as np

from unskew.data.schema.messages import ColumnStats

FEWEST_COMPARED_ROWS = 20
UNIT_GAP = 2.5  # in standard deviations


def odd_scale(stats: Mapping[str, ColumnStats], column: int) -> str | None:
    """Two means, if a site's is a multiple of the middle site's and far outside their spread."""
    sites = {site: own for site, own in stats.items() if own.count[column] >= FEWEST_COMPARED_ROWS}
    if len(sites) < 2:
        return None
    mean = np.array([own.mean[column] for own in sites.values()])
    spread = np.sqrt([own.squares[column] / own.count[column] for own in sites.values()])
    middle = np.argsort(mean)[len(sites) // 2]
    gap = np.abs(mean - mean[middle])
    far = gap > UNIT_GAP * np.maximum(spread, spread[middle])
    if not (odd := far & (gap > np.minimum(np.abs(mean), abs(mean[middle])))).any():
        return None
    return " but ".join(f"{mean[i]:.3g} at site {list(sites)[i]}" for i in (odd.argmax(), middle))
