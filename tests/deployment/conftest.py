from contextlib import closing

import pytest

from tests.processes import Network


@pytest.fixture
def network(tmp_path):
    with closing(Network(tmp_path, [21, 40, 9])) as made:
        yield made
