from itertools import count

import pytest

import unskew


@pytest.fixture
def estimate(tmp_path):
    """`unskew.estimate` on a table with a column `site`, quietly and into a new folder each time."""
    folders = (tmp_path / f"estimate{number}" for number in count())
    return lambda formula, table, **options: unskew.estimate(
        formula=formula,
        data=table,
        **{"site": "site", "out": next(folders), "quiet": True} | options,
    )
