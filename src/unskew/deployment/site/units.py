"""A site's own check that its columns have the other sites' units, from the agreed schema alone."""

from collections.abc import Iterator, Sequence

from unskew.data.schema.codings import two_codes
from unskew.data.schema.messages import ColumnStats
from unskew.data.schema.scales import FEWEST_COMPARED_ROWS, UNIT_GAP
from unskew.data.schema.schema import Feature


def unit_doubts(features: Sequence[Feature], own: ColumnStats) -> Iterator[str]:
    """The mean of all the sites includes this one's, so smaller gaps count than between two."""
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
