"""A run that takes over its best trial's rounds, against the run that its config describes."""

import itertools

import pytest

import unskew
from tests.contract.test_contract import QUICK
from tests.helpers import assert_same_weights, clients
from unskew.core.errors import Interrupted
from unskew.runs.files.metrics import MetricsLog
from unskew.runs.length.choice import Choice, Setting
from unskew.runs.length.continued import ContinuedLoop
from unskew.runs.loop import Loop

OPTIONS = {"data": clients([40, 55, 30, 45]), "model": "mlp-small", "per_round": 3, "epochs": 1}
OPTIONS |= {"converge": True, "batch_size": 16}
ROUNDS = 5


@pytest.fixture(autouse=True)
def _short_search(monkeypatch):
    """Two trials. The winner is trained in two stages, and past the round that is chosen."""

    def choose(lr, lr_is_open, changes, limits, train):
        for rate, rounds in ((0.02, 3), (0.05, 2), (0.02, 7)):
            train(Setting(rate), rounds)
        return Choice(Setting(0.02), ROUNDS, True)

    monkeypatch.setattr("unskew.runs.length.search.choose", choose)


@pytest.fixture
def trained(monkeypatch):
    """The rounds that runs with a search train themselves."""
    rounds, next_round = [], Loop._next_round

    def noting(loop):
        if isinstance(loop, ContinuedLoop):
            rounds.append(loop.position.rounds + 1)
        return next_round(loop)

    monkeypatch.setattr(Loop, "_next_round", noting)
    return rounds


def assert_same_as_fresh(result, run, **objects):
    fresh = run(config=result.folder / "config.toml", data=OPTIONS["data"], **objects)
    assert fresh.summary.search is None
    assert_same_weights(result, fresh)
    assert result.cost == fresh.cost
    assert [line | {"seconds": 0} for line in result.metrics] == [
        line | {"seconds": 0} for line in fresh.metrics
    ]
    seconds = [line["seconds"] for line in result.metrics]
    assert seconds == sorted(seconds)


METHODS = "fedavg scaffold fedvarp fedamd local finetune ditto fedrep fedproto ifca fedcollab"


@pytest.mark.parametrize("method", METHODS.split())
def test_only_the_last_round_is_trained_again(method, run, trained):
    result = run(**OPTIONS, method=method, param=QUICK.get(method, {}))
    assert trained == [ROUNDS]
    assert "test_accuracy" in result.metrics[0]
    assert_same_as_fresh(result, run)
    assert not (result.folder / "checkpoint").exists()


def test_rounds_that_are_not_scored_stay_so(run, trained):
    result = run(**OPTIONS, method="fedproto", eval_every=3)
    assert trained == [ROUNDS]
    assert [line["round"] for line in result.metrics if "test_loss" in line] == [3, ROUNDS]
    assert_same_as_fresh(result, run)


def test_the_run_trains_what_there_was_no_room_for(run, trained, monkeypatch):
    size = sum(tensor.nbytes for tensor in run(**OPTIONS).state_dict().values())
    monkeypatch.setattr("unskew.runs.length.kept_rounds.MOST_BYTES", int(2.5 * size))
    trained.clear()
    assert_same_as_fresh(run(**OPTIONS), run)
    assert trained == [3, 4, 5]


class Annealed(unskew.FedAvg):
    def round(self, model, fed):
        update = self.mean_update(model, fed)
        return model + update.with_params(update.params * (1 - fed.round / fed.rounds))


@pytest.mark.parametrize("objects", [{"method": Annealed}, {"callback": lambda end: None}])
def test_a_run_whose_rounds_could_differ_starts_afresh(objects, run, trained):
    result = run(**OPTIONS, **objects)
    assert trained == [1, 2, 3, 4, 5]
    assert_same_as_fresh(result, run, **objects)


@pytest.mark.parametrize("method", ["scaffold", "fedcollab"])
def test_it_may_be_stopped_anywhere(method, run, tmp_path, trained, monkeypatch):
    add, calls = MetricsLog.add, itertools.count(1)

    def failing(log, line):
        add(log, line)
        if next(calls) % 3 == 0:
            raise Interrupted

    options = OPTIONS | {"method": method, "param": QUICK.get(method, {}), "checkpoint_every": 1}
    with monkeypatch.context() as patch:
        patch.setattr(MetricsLog, "add", failing)
        for _ in range(20):
            try:
                result = run(**options, out=tmp_path / "stopped")
                break
            except Interrupted:
                continue
    assert set(trained) == {ROUNDS}
    assert_same_as_fresh(result, run)
