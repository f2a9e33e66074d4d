"""Both modes as a user meets them: refusals, the estimate, and stopping within an epoch."""

import re

import pytest

from tests.helpers import assert_same_weights
from tests.methods.stratify.central import federation, normed_net, plain_net
from unskew import InputError
from unskew.core.amounts import parse_amount
from unskew.federation.server import Federation
from unskew.runs.files.checkpoints import Checkpoints

OPTIONS = {"data": federation([19, 1, 8, 15]), "model": plain_net, "batch_size": 8, "rounds": 2}
BATCH, SINGLE = {"method": "stratify", "model": normed_net}, {"method": "stratify-single"}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (SINGLE | {"model": normed_net}, "BatchNorm cannot.*--norm group, or --method stratify"),
        (SINGLE | {"param": "batch_size=4"}, "batch_size=1 only"),
        (SINGLE | {"param": "chunk=0"}, "'chunk' cannot be"),
        (BATCH | {"batch_size": 1}, "BatchNorm needs batches of two"),
        (BATCH | {"param": "schedule=capped"}, "cap and schedule=capped go together"),
        (BATCH | {"param": "cap=3"}, "cap and schedule=capped go together"),
        (BATCH | {"param": "frequency=3"}, "frequency is for schedule=uniform"),
        (BATCH | {"param": {"schedule": "uniform", "frequency": 10**30}}, "'frequency' cannot be"),
        (BATCH | {"param": "selection=largest"}, "'uniform', 'weighted' or 'remaining'"),
        (BATCH | {"param": "clip=-1"}, "'clip' cannot be"),
        (BATCH | {"partition": "classes:1", "clients": 3}, "3 slots for 4 classes.*at least 4"),
    ],
)
def test_contradictions_are_refused_before_anything_is_written(options, message, run, tmp_path):
    with pytest.raises(InputError, match=message):
        run(**OPTIONS | options)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("mode", [BATCH, SINGLE | {"param": "optimizer_state=travelling"}])
def test_the_traffic_is_printed_before_the_first_step(mode, run, capsys, monkeypatch):
    options = OPTIONS | mode | {"data": federation([60, 30, 50, 70]), "batch_size": 32}
    cost = run(**options).cost
    ask = Federation.ask

    def census_only(fed, task, *arguments):
        if fed.round >= 0:
            raise KeyboardInterrupt
        return ask(fed, task, *arguments)

    monkeypatch.setattr(Federation, "ask", census_only)
    with pytest.raises(KeyboardInterrupt):
        run(**options, quiet=False)
    size, trips = re.search(r"epoch: (.*B) and (\d+) for 2 ep", capsys.readouterr().err).groups()
    assert parse_amount(size) == pytest.approx(cost.bytes_up + cost.bytes_down, rel=0.1)
    assert int(trips) == pytest.approx(cost.round_trips, rel=0.1)


def test_unused_options_and_too_few_steps_are_pointed_out(run, capsys):
    result = run(**OPTIONS | BATCH, epochs=3, per_round=2, quiet=False)
    printed = capsys.readouterr().err
    assert "epochs=1" in printed
    assert "all the sites in every epoch" in printed
    assert "only 12 optimiser steps" in printed
    assert result.cost.gradient_samples == 2 * 43


@pytest.mark.parametrize(
    "mode",
    [
        BATCH | {"param": "lr_schedule=one-cycle", "augment": True},
        BATCH | {"param": "lr_schedule=one-cycle", "rounds": None, "budget_gradients": 100},
        BATCH | {"param": {"schedule": "uniform", "frequency": 12}, "engine": "serial"},
        SINGLE,
    ],
)
def test_a_run_resumes_from_the_middle_of_an_epoch(mode, run, served, tmp_path, monkeypatch):
    unbroken = run(**OPTIONS | mode)
    steps, ask = len(served), Federation.ask
    served.clear()

    def failing_once(fed, task, *arguments):
        replies = ask(fed, task, *arguments)
        if len(served) == steps - 3:
            raise KeyboardInterrupt
        return replies

    monkeypatch.setattr(Federation, "ask", failing_once)
    monkeypatch.setattr(Checkpoints, "is_due", lambda *_: len(served) == steps - 4)
    with pytest.raises(KeyboardInterrupt):
        run(**OPTIONS | mode, out=tmp_path / "broken")
    resumed = run(**OPTIONS | mode, out=tmp_path / "broken")
    assert len(served) == steps + 1  # only the lost step was done twice
    assert_same_weights(resumed, unbroken)
    assert resumed.cost == unbroken.cost
    timeless = [[line | {"seconds": 0} for line in r.metrics] for r in (resumed, unbroken)]
    assert timeless[0] == timeless[1]


def test_divergence_within_an_epoch_keeps_a_good_model(run):
    result = run(**OPTIONS, method="stratify", lr=1000)
    assert (result.status, result.summary.divergence.round) == ("diverged", 1)
    assert result.test.loss < 2
