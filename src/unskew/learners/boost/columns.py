"""A table's columns, read back from a model's inputs, and the bins into which they fall."""

import math
from functools import cached_property

import numpy as np

from unskew.core.tree import record
from unskew.data.schema.schema import Schema

MOST_BINS = 255  # of a number, which has one more for gaps


@record(tag="unskew:Columns")
class Columns:
    """By column: its first input, its categories (0 for a number), and whether −0 is a gap."""

    first: np.ndarray
    levels: np.ndarray
    has_gaps: np.ndarray

    @staticmethod
    def of(schema: Schema) -> "Columns":
        widths = np.array([f.width for f in schema.features] or [1] * math.prod(schema.shape))
        levels = [len(f.categories) + f.marks_other for f in schema.features] or 0 * widths
        has_gaps = np.full(len(widths), bool(schema.features))
        return Columns(widths.cumsum() - widths, np.array(levels), has_gaps)

    def __len__(self) -> int:
        return len(self.first)

    def numbers(self, x: np.ndarray, column: int) -> np.ndarray:
        """In single precision, with NaN for a gap."""
        values = x[:, self.first[column]].astype(np.float32)
        if self.has_gaps[column]:
            values[(values == 0) & np.signbit(values)] = np.nan
        return values

    def codes(self, x: np.ndarray, column: int) -> np.ndarray:
        """Each row's category, or −1 for a gap or a value that the model does not know."""
        marks = x[:, self.first[column] : self.first[column] + self.levels[column]]
        codes = marks.argmax(1)
        return np.where(marks[np.arange(len(x)), codes] > 0.5, codes, -1)


@record(tag="unskew:Binning")
class Binning:
    """Column c has `widths[c]` bins, the last for gaps.

    A number's bin is the count of its `cuts[c]` that it has reached. The category with input i is
    in bin `level_bins[i]`.
    """

    columns: Columns
    widths: np.ndarray
    cuts: np.ndarray
    level_bins: np.ndarray

    @cached_property
    def offsets(self) -> np.ndarray:
        """Where each column starts in a histogram, which has all their bins in a row."""
        return self.widths.cumsum() - self.widths

    def cuts_of(self, column: int) -> np.ndarray:
        return self.cuts[column, : self.widths[column] - 2]

    def bins_of_levels(self, column: int) -> np.ndarray:
        first = self.columns.first[column]
        return self.level_bins[first : first + self.columns.levels[column]]

    def bins(self, x: np.ndarray) -> np.ndarray:
        """For each row of the inputs `x` and each column, in a byte where that is enough."""
        bins = np.empty((len(x), len(self.columns)), np.min_scalar_type(self.widths.max() - 1))
        for column, gap in enumerate(self.widths - 1):
            if self.columns.levels[column]:
                table = np.append(self.bins_of_levels(column), gap)
                bins[:, column] = table[self.columns.codes(x, column)]
            else:
                values = self.columns.numbers(x, column)
                reached = self.cuts_of(column).searchsorted(values, "right")
                bins[:, column] = np.where(np.isnan(values), gap, reached)
        return bins
