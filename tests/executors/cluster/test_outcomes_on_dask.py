"""Regression and survival on Dask's worker processes."""

import pytest

from tests.helpers import assert_same_weights
from tests.outcomes.studies import STUDIES, patients

pytestmark = pytest.mark.xdist_group("cluster")


@pytest.mark.parametrize("kind", STUDIES)
def test_a_cluster_agrees_with_the_reference(kind, run, on_cluster):
    options = {"data": patients(), "site": "site", **STUDIES[kind], "rounds": 2}
    assert_same_weights(run(**options, **on_cluster), run(**options, engine="serial"), 1e-6)
