"""A cluster's workers never train with a stale copy of what a step reads from Python."""

import pytest

from tests.executors.test_python_state import OPTIONS, hooked, scheduled
from tests.helpers import assert_same_weights

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("cluster")]


def test_a_value_that_a_callback_changes(run, on_cluster):
    spread = run(**OPTIONS | scheduled(hooked) | on_cluster)
    assert_same_weights(spread, run(**OPTIONS | scheduled(hooked), engine="serial"), 1e-5)
    assert any("would not on the workers" in note for note in spread.summary.notes)
