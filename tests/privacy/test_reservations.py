"""A site's limit counts the steps that its open runs have yet to take.

With q = 1, k steps of noise σ are one normal mechanism of σ/√k, and σ = 3.731 is ε = 1.
"""

from datetime import timedelta
from types import SimpleNamespace

import pytest

from unskew.core.errors import InputError, Refusal
from unskew.privacy import ledger as ledger_module
from unskew.privacy.accountant import Mechanism
from unskew.privacy.guarantee import Guarantee
from unskew.privacy.ledger import PrivacyLedger
from unskew.site.budget import RunBudget, check_limit
from unskew.training.config import TrainConfig

ROUNDS = 4
STATISTICS = Mechanism(3.9, 1, 1)  # ε = 0.95


def budget(ledger, run, limit=1):
    """A run of ε = 1, with one step a round."""
    context = SimpleNamespace(
        guarantee=Guarantee("row", 1, 1e-5, 1),
        training=TrainConfig(batch_size=10),
        hides_sites=False,
        rounds=ROUNDS,
        sizes=[10],
    )
    return RunBudget(ledger, limit, context, 0, run, None)


def train(run_budget, *rounds):
    for index in rounds:
        request = SimpleNamespace(round=index, part=0, task="train", ordinal=0)
        run_budget.reserve(request)
        run_budget.charge(request, 1)


def ask_for_statistics(ledger, limit):
    check_limit(ledger, limit, ("row", None), STATISTICS, 1e-5)


def test_statistics_during_a_run_are_refused_also_after_a_restart(tmp_path):
    train(budget(ledger := PrivacyLedger(tmp_path), "a", 1.2), 0)
    assert ledger.epsilon(STATISTICS) < 1.2  # but for what is reserved, they would fit
    for own in (ledger, PrivacyLedger(tmp_path)):
        with pytest.raises(Refusal, match="have reserved.* 1.4.*deletes reserved.json"):
            ask_for_statistics(own, 1.2)


def test_a_resumed_run_reserves_once_and_a_finished_one_nothing(tmp_path):
    for index in range(ROUNDS):  # the site starts again before each round
        train(budget(ledger := PrivacyLedger(tmp_path), "a"), index)
        assert sum(entry.steps for entry in ledger.reservations()) == ROUNDS - 1 - index
    assert 0.999 < ledger.epsilon() <= 1


def test_interleaved_runs_each_keep_their_room(tmp_path):
    ledger = PrivacyLedger(tmp_path)
    a, b, c = (budget(ledger, run, 1.5) for run in "abc")
    train(a, 0)
    train(b, 0)
    with pytest.raises(Refusal, match="have reserved"):
        train(c, 0)
    for index in range(1, ROUNDS):
        train(a, index)
        train(b, index)
    assert 1.4 < ledger.epsilon() <= 1.5


@pytest.mark.parametrize("way", ["released", "lapsed", "deleted"])
def test_an_abandoned_run_frees_its_room_and_must_then_fit_again(tmp_path, monkeypatch, way):
    ledger = PrivacyLedger(tmp_path)
    with monkeypatch.context() as patch:
        if way == "lapsed":
            patch.setattr(ledger_module, "RESERVED_FOR", timedelta(0))
        train(abandoned := budget(ledger, "a", 1.2), 0)
    if way == "released":
        ledger.release("a")
    if way == "deleted":
        (tmp_path / "reserved.json").unlink()
    train(budget(ledger, "b", 1.2), *range(ROUNDS))
    with pytest.raises(Refusal, match="beyond its --max-epsilon 1.2"):
        train(abandoned, 1)
    assert ledger.epsilon() <= 1.2


def test_a_reservation_fixes_the_unit_and_damage_to_it_is_named(tmp_path):
    budget(ledger := PrivacyLedger(tmp_path), "a").reserve(SimpleNamespace(round=0))
    with pytest.raises(Refusal, match="units do not mix"):
        check_limit(ledger, 9, ("group", "patient"), STATISTICS, 1e-5)
    (tmp_path / "reserved.json").write_text("[{")
    with pytest.raises(InputError, match="reserved.json is damaged. Delete it"):
        ask_for_statistics(ledger, 9)
