"""What a file had in the cells whose number, or whose being blank, does not tell it all.

Whether a column holds numbers or categories is settled later, by all the sites or by a model. So a
cell such as 0389, "None" or a code with a value label keeps both of its readings until then.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np


class Original(NamedTuple):
    """A cell's name as a category.

    Attributes:
        name: The cell as it was written, or its value label.
        is_level: False for a word such as NA, which is missing unless a schema lists it.
        code: The code that a value label stands for.
        number: That code as a number. It is NaN if the label says "missing", and None if the
            code is no amount.
    """

    name: str
    is_level: bool = True
    code: str | None = None
    number: float | None = None


@dataclass(frozen=True)
class Originals:
    """`places` gives each row's place among `values`, or −1."""

    places: np.ndarray
    values: Sequence[Original]

    @staticmethod
    def of(places: np.ndarray, values: Sequence[Original]) -> "Originals":
        return Originals(places.astype(np.min_scalar_type(-len(values) - 1)), values)

    def __getitem__(self, rows: np.ndarray | slice) -> "Originals":
        return Originals(self.places[rows], self.values)

    def where(self, test: Callable[[Original], object]) -> np.ndarray:
        """Mark the rows that have an original which passes `test`."""
        return np.array([*(bool(test(value)) for value in self.values), False])[self.places]

    def without(self, rows: np.ndarray) -> "Originals":
        return Originals.of(np.where(rows, -1, self.places), self.values)

    def over(self, others: "Originals | None") -> "Originals":
        """Add `others` for the rows that have none here."""
        if others is None:
            return self
        theirs = np.where(others.places < 0, -1, others.places.astype(np.int32) + len(self.values))
        places = np.where(self.places < 0, theirs, self.places)
        return Originals.of(places, [*self.values, *others.values])


def join_originals(parts: Sequence[Originals | None], sizes: Sequence[int]) -> Originals | None:
    """Put those of several columns, which have `sizes` rows, one below the other."""
    if not any(parts):
        return None
    place: dict[Original, int] = {}
    places = []
    for part, size in zip(parts, sizes, strict=True):
        if part is None:
            places.append(np.full(size, -1, np.int32))
        else:
            renumbered = [place.setdefault(value, len(place)) for value in part.values]
            places.append(np.array([*renumbered, -1], np.int32)[part.places])
    return Originals.of(np.concatenate(places), list(place))
