"""Every method's default path, which is the replay in fp32, against the serial engine."""

from collections import Counter

import pytest
from torch import nn

from tests.contract.test_contract import every_method, quick
from tests.executors.test_native import pytestmark  # noqa: F401
from tests.helpers import assert_same_weights, clients
from unskew.executors.batched.replay import replayer, steps
from unskew.executors.batched.replay.job import ReplayJob
from unskew.executors.journal import Journal

# Three full batches or two, and a short one.
OPTIONS = {"data": clients([14, 14, 10], shape=(6,)), "device": "cpu", "rounds": 2, "epochs": 1}
OPTIONS |= {"batch_size": 4, "lr": 0.05, "weight_decay": 1e-2}
TOLERANCE = 2e-5
WITHOUT_FITS = {"stratify"}  # each of its steps is one gradient over several sites


def smooth_net(input_shape, num_classes):
    """Without ReLU, which rounding may tip."""
    return nn.Sequential(nn.Linear(6, 5), nn.Tanh(), nn.Dropout(0.2), nn.Linear(5, num_classes))


def normed_net(input_shape, num_classes):
    return smooth_net(input_shape, num_classes).insert(2, nn.BatchNorm1d(5))


@pytest.fixture
def steps_taken(monkeypatch):
    """The steps of real fits, by whether they were replayed. Trials pass no journal."""
    taken, enter = Counter(), Journal.enter

    def counted(journal, job):
        taken["replayed" if isinstance(job, ReplayJob) else "in PyTorch"] += job.remaining
        return enter(journal, job)

    monkeypatch.setattr(Journal, "enter", counted)
    return taken


@pytest.fixture
def even_for_tiny_runs(monkeypatch):
    monkeypatch.setattr(replayer, "FEWEST_STEPS", 0)
    monkeypatch.setattr(replayer, "STEPS_PER_RECORDING", 0)


def assert_agree(default, serial):
    assert default.status == serial.status == "finished"
    assert_same_weights(default, serial, TOLERANCE)
    assert default.cost == serial.cost
    losses = [[line["train_loss"] for line in result.metrics] for result in (default, serial)]
    assert losses[0] == pytest.approx(losses[1], rel=1e-4)


@pytest.mark.slow
@every_method
def test_the_replay_runs_and_agrees_with_serial(method, run, steps_taken, even_for_tiny_runs):
    options = OPTIONS | quick(method) | {"model": normed_net if method == "fedbn" else smooth_net}
    default = run(**options)
    taken, plans = +steps_taken, default.summary.plans
    assert_agree(default, run(**options, engine="serial"))
    assert "plain" not in plans.values()
    assert set(taken) == (set() if method in WITHOUT_FITS else {"replayed"}), plans


def test_a_run_of_an_ordinary_size_is_replayed_unasked(run, steps_taken):
    options = OPTIONS | {"model": smooth_net, "epochs": 4}
    default = run(**options)
    assert steps_taken == {"replayed": 2 * 4 * 11}
    assert_agree(default, run(**options, engine="serial"))


def test_a_fault_that_the_engines_own_check_misses_is_found_here(
    run, steps_taken, even_for_tiny_runs, monkeypatch
):
    """That check takes two steps, and allows for 5%."""
    start = steps.Steps.__init__

    def with_a_wrong_rate(self, *arguments):
        start(self, *arguments)
        self._optimizer[2] *= 1.01

    monkeypatch.setattr(steps.Steps, "__init__", with_a_wrong_rate)
    options = OPTIONS | {"model": smooth_net}
    default = run(**options)
    assert set(steps_taken) == {"replayed"}
    with pytest.raises(AssertionError, match="not close"):
        assert_agree(default, run(**options, engine="serial"))
