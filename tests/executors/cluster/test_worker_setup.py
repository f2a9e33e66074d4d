import pytest

from unskew import InputError
from unskew.executors.cluster import worker_setup


@pytest.mark.parametrize(
    ("constant", "message"), [("PYTHON", "runs Python 0.1"), ("VERSION", "runs unskew 0.1")]
)
def test_a_worker_that_joins_late_is_checked_before_it_loads_any_code(
    constant, message, monkeypatch
):
    setup = worker_setup.WorkerSetup(lambda device, stop: "built", "cpu")
    with monkeypatch.context() as at_the_worker:
        at_the_worker.setattr(worker_setup, constant, "0.1")
        at_the_worker.delattr(worker_setup.WorkerPayload, "load")
        with pytest.raises(InputError, match=message):
            setup.built()
    assert setup.built() == "built"
