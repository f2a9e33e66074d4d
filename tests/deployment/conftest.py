from contextlib import closing
from functools import partial

import pytest

from tests.processes import NO_RULES, Network


@pytest.fixture
def network(tmp_path):
    """Sites that are too small for the small-cell rule. Their sums are masked as usual."""
    with closing(Network(tmp_path, [21, 40, 9], terms=NO_RULES)) as made:
        made.serve = partial(made.serve, "--min-cell", 0)
        yield made
