"""Refusing a `--recode` that makes a few people stand out in a column of numbers.

After `--recode age:97=1000000`, the mean age by outcome tells the outcome of the person aged 97.
"""

import numpy as np

from unskew.core.errors import Refusal
from unskew.data.names import is_number
from unskew.data.read_options import ReadOptions
from unskew.data.readers.tables.edits import columns_of
from unskew.data.variables import Frame
from unskew.privacy.cells import count_people

CODES = 10  # how far a whole number may lie from the others in any case, as a rare grade's does


def check_recodes(frame: Frame, reading: ReadOptions) -> None:
    """Refuse a new number of a few people that lies beyond the others' by more than their range."""
    fewest = reading.min_category
    written: dict[str, set[float]] = {}
    numbers = [name for name, variable in frame.variables.items() if variable.kind != "category"]
    for edit in (edit for edit in reading.recodes() if is_number(edit.new)):
        for name in columns_of(edit, reading.site_name, numbers):
            written.setdefault(name, set()).add(float(edit.new))
    for name, news in written.items():
        values = frame.columns[name]
        rare = [new for new in news if count_people(frame.people, values == new) < fewest]
        own, others = (values[np.isin(values, rare) == side] for side in (True, False))
        if len(own) and _stands_out(own, others[~np.isnan(others)]):
            raise Refusal(
                f"There --recode would give fewer than {fewest} people a number far from "
                "all the others, which would mark them in every mean. Have the site edit its file."
            )


def _stands_out(own: np.ndarray, others: np.ndarray) -> bool:
    others = others if len(others) else np.zeros(1)
    reach = np.ptp(others) if (others % 1).any() else max(np.ptp(others), CODES)
    return bool(own.min() < others.min() - reach or own.max() > others.max() + reach)
