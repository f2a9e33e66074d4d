"""All that passes between the coordinator and a site while they agree on a schema."""

import numpy as np

from unskew.core.input_parts import InputPart
from unskew.core.tree import record
from unskew.data.dataset import Form
from unskew.outcomes.base import OutcomeKind


@record
class OutlineRequest:
    """The first question: what do you hold?"""

    layout_only: bool = False  # without a count or a class, since the schema is public


@record
class ColumnCounts:
    """How many training cells of a column are of each kind."""

    name: str
    numbers: int
    truths: int  # yes and no
    words: int
    blanks: int
    dated: bool
    few_numbers: bool  # so few different ones that they could be categories
    many_words: bool  # too many different ones to be slips


@record
class ColumnStats:
    """By column or channel. `squares` sums the squared distances from the mean."""

    count: np.ndarray
    mean: np.ndarray
    squares: np.ndarray


@record
class SiteOutline:
    site: str
    form: Form
    rows: int
    classes: dict[str, int]  # training rows of each, in the site's order
    shape: tuple[int, ...]
    dtype: str
    columns: tuple[ColumnCounts, ...] = ()
    headers: tuple[str, ...] = ()
    headed: bool = True
    other_headers: tuple[str, ...] = ()
    resizable: bool = False  # images that can be read again at another shape
    counts_from_zero: bool = True  # whether a LIBSVM file has the index 0
    outcome: OutcomeKind = "classes"
    label_stats: ColumnStats | None = None  # of the label or, for survival, the event code
    parts: tuple[InputPart, ...] = ()


@record
class SummaryRequest:
    """The second question: summarise these columns or, for arrays, each channel."""

    numbers: tuple[str, ...] = ()
    categories: tuple[str, ...] = ()
    min_category: int = 1
    shape: tuple[int, ...] = ()  # to which images are brought first


@record
class LeakSigns:
    """By column, numbers first: what hints that it should not be an input."""

    identifies: np.ndarray
    label_changes: np.ndarray  # between neighbours, with a sample of rows sorted by the column
    chance_changes: float  # as many as a random order would give


@record
class RowSummary:
    moments: ColumnStats
    categories: tuple[dict[str, int], ...] = ()  # without the rare values
    signs: LeakSigns | None = None
    time_signs: LeakSigns | None = None  # for survival, where `signs` are those of the event


Question = OutlineRequest | SummaryRequest
