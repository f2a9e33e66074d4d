"""Budgets in place of rounds, and steps in place of epochs: what makes the families comparable."""

import pytest

import unskew
from tests import nets
from tests.helpers import assert_same_weights, clients
from unskew.core.amounts import parse_amount
from unskew.methods.stratify import batch
from unskew.options.usual import DEFAULT_ROUNDS

SMALL = {"data": clients([30, 12, 21, 9]), "model": nets.vector_net, "batch_size": 8}
MODEL_BYTES = sum(tensor.nbytes for tensor in nets.vector_net(None, 4).parameters())
ROUND_BYTES = 4 * 2 * MODEL_BYTES


def sent(result):
    return result.cost.bytes_up + result.cost.bytes_down


@pytest.mark.parametrize(
    ("limits", "rounds"),
    [
        ({"budget_bytes": 3 * ROUND_BYTES}, 3),
        ({"budget_bytes": 3 * ROUND_BYTES - 1}, 2),
        ({"budget_gradients": 3 * 72}, 3),
        ({"budget_gradients": 9 * 72, "budget_bytes": 2 * ROUND_BYTES}, 2),
        ({"budget_gradients": 9 * 72, "rounds": 2}, 2),
    ],
)
def test_the_tightest_limit_ends_the_run(limits, rounds, run):
    result = run(**SMALL, **limits, eval_every=0)
    assert (result.status, result.summary.rounds_done) == ("finished", rounds)
    assert "test_accuracy" in result.metrics[-1]


def test_a_budget_changes_only_where_a_run_ends(run):
    options = SMALL | {"method": "finetune"}
    assert_same_weights(run(**options, budget_bytes=2.5 * ROUND_BYTES), run(**options, rounds=2))


def test_a_budget_lifts_the_default_number_of_rounds(run):
    options = SMALL | {"method": "stratify", "param": {"schedule": "capped", "cap": 1}}
    result = run(**options, budget_gradients=55 * 4, eval_every=0)
    assert result.summary.rounds_done == 55 > DEFAULT_ROUNDS


def test_stratify_stops_within_an_epoch(run):
    result = run(**SMALL, method="stratify", budget_gradients=100)
    assert result.cost.gradient_samples == 72 + 3 * 8
    assert [line["round"] for line in result.metrics] == [1, 2]


def test_one_cycle_spans_the_budget(run, monkeypatch):
    rates, descend = [], batch.descend
    monkeypatch.setattr(batch, "descend", lambda t, *rest: rates.append(t.lr) or descend(t, *rest))
    run(**SMALL, method="stratify", param="lr_schedule=one-cycle", lr=0.01, budget_gradients=160)
    assert (len(rates), rates.index(max(rates))) == (20, 6)
    assert (rates[0], max(rates)) == pytest.approx((0.01 / 25, 0.01))
    assert rates[-1] < 0.01 / 50


@pytest.mark.parametrize("unit", ["bytes", "gradients"])
def test_a_comparison_gives_every_family_the_same_budget(unit, tmp_path):
    methods = ["fedavg", "stratify", "fedamd", "fedpage", "bvr-lsgd", "minibatch-sgd"]
    budget = {"bytes": 7 * ROUND_BYTES, "gradients": 600}[unit]
    options = SMALL | {f"budget_{unit}": budget, "steps": 2, "workers": 1, "eval_every": 0}
    for result in unskew.compare(**options, methods=methods, out=tmp_path, quiet=True).runs:
        spent = sent(result) if unit == "bytes" else result.cost.gradient_samples
        assert 0.65 * budget < spent <= budget, result.summary.method


def test_a_method_that_sends_nothing_keeps_its_rounds_under_a_byte_budget(run):
    result = run(**SMALL | {"batch_size": 99}, method="pooled", budget_bytes="1kB", eval_every=0)
    assert (result.summary.rounds_done, sent(result)) == (50, 0)


def test_a_budget_that_cannot_be_kept_is_reported(run):
    result = run(**SMALL, budget_bytes=ROUND_BYTES // 4)
    assert result.summary.rounds_done == 1
    assert any("400% of its budget" in note for note in result.summary.notes)


@pytest.mark.parametrize(
    ("text", "number"), [("500MB", 5e8), ("1.5 GB", 1.5e9), ("2M", 2e6), ("2e6", 2e6), (7, 7)]
)
def test_budgets_as_people_write_them(text, number):
    assert parse_amount(text) == number


@pytest.mark.parametrize("text", ["lots", "-1", "0", "1.2.3GB", "5 MiB"])
def test_other_budgets_are_refused(text, run):
    with pytest.raises(unskew.InputError, match="budget.bytes"):
        run(**SMALL, budget_bytes=text)


@pytest.mark.parametrize(
    ("method", "work", "gradients"),
    [
        ("fedavg", {"steps": 3}, 4 * 3 * 8),
        ("scaffold", {"steps": 3}, 4 * 3 * 8),
        ("local", {"steps": 3}, 4 * 3 * 8),
        ("pooled", {"steps": 3}, 4 * 3 * 8),
        ("minibatch-sgd", {"steps": 2}, 16 + 12 + 16 + 9),
        ("minibatch-sgd", {"epochs": 1}, 72),
        ("fedamd", {"epochs": 1, "rounds": 2}, 2 * 72 + 2 * 8 * (3 + 1 + 2 + 1)),
    ],
)
def test_local_work_in_steps_or_in_epochs(method, work, gradients, run):
    assert run(**SMALL, **{"rounds": 1} | work, method=method).cost.gradient_samples == gradients
