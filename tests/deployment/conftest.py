from contextlib import closing

import pytest

from tests.processes import NO_RULES, Network


@pytest.fixture
def network(tmp_path):
    with closing(Network(tmp_path, [21, 40, 9], terms=NO_RULES)) as made:
        yield made
