import pytest

from tests.helpers import assert_same_weights
from tests.learners.tables import TREES, study

pytestmark = pytest.mark.xdist_group("cluster")


@pytest.mark.parametrize("options", [{"method": "glm"}, TREES], ids=["glm", "boost"])
def test_a_cluster_agrees_with_the_reference(options, run, on_cluster):
    options = options | study("two")
    spread, reference = run(**options, **on_cluster), run(**options, engine="serial")
    assert_same_weights(spread, reference)
    assert (spread.cost, spread.test) == (reference.cost, reference.test)
