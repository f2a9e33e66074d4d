"""What a study expects of one column, and that column's cells as a check sees them."""

from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from unskew.data.checks.fit.findings import Finding, Kind
from unskew.data.schema.codebook import ColumnEntry
from unskew.data.table import Column

MOST_EXAMPLES = 5
USED_AS_THEY_STAND = "The study then uses these values as they stand."

Role = Literal["input", "label", "time", "event", "group"]


@dataclass(frozen=True)
class Expected:
    """One column of a study.

    Attributes:
        name: The column's.
        kind: What it holds, or None where its cells decide that.
        entry: What the codebook says of it. The categories of a label are its classes.
        role: What the study uses it for.
        conditions: The inclusion criteria that concern this column alone.
        is_analysed: Whether `describe` or `estimate` reads it, and not the training of a model.
        is_named: Whether the codebook or an option names it. Otherwise the file merely has it.
        is_imputed: Whether the study fills in its missing values.
    """

    name: str
    kind: Literal["number", "date", "category"] | None = None
    entry: ColumnEntry = field(default_factory=ColumnEntry.model_construct)
    role: Role = "input"
    conditions: tuple[str, ...] = ()
    is_analysed: bool = False
    is_named: bool = True
    is_imputed: bool = False


@dataclass(frozen=True)
class Cells:
    """A column after the options for missing values, with the file's own number of each row."""

    expected: Expected
    column: Column
    row_numbers: np.ndarray

    def finding(self, kind: Kind, rows: np.ndarray, text: str, advice: str, **rest: Any) -> Finding:
        """Make a finding on the marked `rows`. One on all of them needs no examples."""
        examples = () if rows.all() else tuple(self.row_numbers[rows][:MOST_EXAMPLES].tolist())
        count = int(rows.sum())
        return Finding(self.expected.name, kind, count, text, advice, examples=examples, **rest)

    def values_in(self, rows: np.ndarray) -> list[str]:
        """List the different values of the marked rows, the commonest first."""
        counts = self.column[rows].as_names()[0]
        return sorted(counts, key=lambda value: -counts[value])
