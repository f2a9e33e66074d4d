"""Runs on a second device, which a CPU acts out. UNSKEW_TEST_EVERY_METHOD=1 tries every method."""

import pytest
import torch

from tests import nets
from tests.contract.test_contract import COMPOSED, EVERY, normed_net, quick
from tests.executors import fake_graphs
from tests.executors.other_device import other_device, waits
from tests.executors.test_graphs import dense, plans
from tests.helpers import DEVICE, assert_same_weights, clients
from unskew import Fit, InputError, task
from unskew.data.images import STEPS
from unskew.executors.graphs.executor import NO_GRAPH
from unskew.methods.catalogue import METHODS, NET_METHODS
from unskew.methods.fedavg import FedAvg
from unskew.runs.files.metrics import MetricsLog

pytestmark = pytest.mark.skipif(DEVICE != "cpu", reason="a real device is at hand")

OPTIONS = {"rounds": 2, "epochs": 1, "batch_size": 8, "lr": 0.01}
TABLE = clients([40, 40, 40], shape=(3,), classes=2)


@pytest.fixture(autouse=True)
def _graphs(monkeypatch):
    fake_graphs.install(monkeypatch)


@pytest.mark.parametrize("method", [*METHODS, *COMPOSED] if EVERY else ["glm"])
def test_a_method_keeps_its_tensors_on_one_device_and_its_steps_in_graphs(method, run, monkeypatch):
    options = {"method": method, "data": TABLE}
    if method in [*NET_METHODS, *COMPOSED]:
        model = {"model": normed_net(method), "data": clients([12, 16, 12])}
        options = OPTIONS | quick(method) | model
    with other_device(monkeypatch):
        result = run(**options)
    assert result.status == "finished"
    assert NO_GRAPH not in plans(result), result.summary.notes


class OnTheHost(FedAvg):
    def round(self, model, fed):
        return model.with_params(model.params + torch.ones(model.params.layout.size))


def test_a_tensor_on_the_wrong_device_is_noticed(run, monkeypatch):
    with other_device(monkeypatch), pytest.raises(InputError, match="same device.*--device cpu"):
        run(data=TABLE, method=OnTheHost, **OPTIONS)


def test_a_loss_with_class_weights_follows_the_model(run, monkeypatch):
    def trained():
        loss = torch.nn.CrossEntropyLoss(torch.tensor([1.0, 9.0]))
        return run(data=TABLE, model="logreg", loss=loss, **OPTIONS)

    here = trained()
    with other_device(monkeypatch):
        assert_same_weights(trained(), here, 1e-6)


@pytest.mark.parametrize(
    "options",
    [
        {"data": clients([8, 8]), "model": nets.batch_norm_doubles, "augment": True, "rounds": 1},
        {"data": TABLE, "model": "logreg", "secure_aggregation": True},
    ],
    ids=["augmented", "masked"],
)
def test_a_run_there_gives_the_hosts_weights(options, run, monkeypatch):
    here = run(**OPTIONS | options)
    with other_device(monkeypatch):
        there = run(**OPTIONS | options)
    assert_same_weights(there, here, 1e-6)


def test_a_round_waits_for_the_device_once_and_for_the_scores(run, monkeypatch):
    by_round, add = [], MetricsLog.add

    def logged(log, line):
        by_round.append(dict(waits))
        waits.clear()
        add(log, line)

    monkeypatch.setattr(MetricsLog, "add", logged)
    monkeypatch.setattr("unskew.runs.files.checkpoints.Checkpoints.is_due", lambda *_: False)
    with other_device(monkeypatch):
        run(data=clients([16, 8, 8]), model=dense, method="scaffold", **OPTIONS | {"rounds": 14})
    scoring = {"local.py:_joined": 1, "weights.py:is_finite": 1}
    assert by_round[9] == {"read_back.py:read_back": 1, **scoring}
    # Some rounds also score a sample of the training rows, to notice a run that goes astray.
    assert by_round[2] == by_round[9] | {"local.py:_joined": 2}


def test_augmented_and_noisy_batches_are_made_without_a_wait(run, monkeypatch):
    options = {"augment": True, "augmentation": list(STEPS), "partition": "iid+noise:0.1"}
    with other_device(monkeypatch):
        run(data=clients([8, 8]), model=dense, clients=2, **OPTIONS | options | {"rounds": 1})
    assert waits["read_back.py:read_back"] == 1
    makers = ("images.py", "transfer.py", "loader.py:_index", "loader.py:_disturbed")
    assert not [place for place in waits if place and place.startswith(makers)]


class Poisoned(FedAvg):
    @task
    def train(self, site, model):
        start = model.with_params(model.params * (torch.nan if site.index == 1 else 1))
        yield Fit(start, no_loss)
        return model - model


def no_loss(step):
    return step.params


def test_the_one_flag_still_names_the_site_that_diverged(run, monkeypatch):
    with other_device(monkeypatch):
        result = run(data=TABLE, model="logreg", method=Poisoned, **OPTIONS)
    assert result.status == "diverged"
    assert "no longer finite" in result.summary.divergence.reason
    assert result.summary.divergence.site == "1"
