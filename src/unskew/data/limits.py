"""The most that is read. Beyond these, a file is refused before it can exhaust the machine."""

from unskew.core.errors import InputError

FILE_BYTES = 8 * 2**30
UNPACKED_BYTES = 16 * 2**30
WORKBOOK_BYTES = 2 * 2**30  # unpacked
# A file that unpacks to more than `SMALL_UNPACKED_BYTES` may grow only by this factor.
UNPACKING_FACTOR, SMALL_UNPACKED_BYTES = 250, 32 * 2**20
SHEET_ROWS = 2**20  # as in Excel
# A sheet's rows and columns may span `SMALL_SHEET_CELLS`, and this many more for each filled cell.
SPAN_PER_FILLED_CELL, SMALL_SHEET_CELLS = 100, 10**7
LINE_CHARACTERS = 16 * 2**20
COLUMNS = 50_000
CELLS = 5 * 10**8  # of a table, and of the inputs made from it
CATEGORIES = 10_000  # in one column
CLASSES = 10_000
SPARSE_FEATURES = 10**7


def check(count: int, limit: int, what: str, fix: str) -> None:
    """`what` reads like "data.csv has {} columns"."""
    if count > limit:
        found = f"{count:,}".join(what.rsplit("{}", 1))
        raise InputError(f"{found}, and the limit is {limit:,}. {fix}")
