"""Simulated runs with --epsilon: what they train, what they report, and what they refuse."""

from unittest.mock import patch

import numpy as np
import pytest
import safetensors.torch
import torch
from torch import nn

import unskew
from unskew.core.errors import InputError
from unskew.privacy import entropy
from unskew.privacy.accountant import Mechanism, epsilon_of
from unskew.report.findings import read_findings
from unskew.report.privacy_plot import score_by_epsilon
from unskew.runs.files.summary import read_summary
from unskew.runs.loop import Loop
from unskew.runs.privacy.coverage import COVERED_METHODS

X = np.random.default_rng(0).normal(size=(120, 4)).astype(np.float32)
DATA = {"data": (X, (X[:, 0] > 0).astype(int)), "partition": "iid", "clients": 3}
# Whole batches, so that the accountant has little to do.
SMALL = DATA | {"model": "logreg", "rounds": 2, "batch_size": 200, "workers": 1, "quiet": True}


@pytest.fixture
def run(tmp_path):
    def run(out=None, **options):
        out = tmp_path / (out or str(len(list(tmp_path.iterdir()))))
        with patch("unskew.api.launch.publish"):
            return unskew.run(**SMALL | {"epsilon": 1} | options, out=out)

    return run


def weights(result):
    saved = safetensors.torch.load_file(result.folder / "model.safetensors")
    return torch.cat([tensor.flatten() for tensor in saved.values()])


@pytest.mark.parametrize("unit", COVERED_METHODS)
def test_every_covered_method_trains(run, unit):
    for method in (*COVERED_METHODS[unit], "fedprox+localgc+fedadam+finetune"):
        summary = run(method=method, privacy_unit=unit).summary
        assert (summary.status, summary.privacy.unit) == ("finished", unit), method


@pytest.mark.parametrize("unit", ["row", "site"])
def test_without_noise_or_clipping_it_is_the_plain_run(run, unit, monkeypatch):
    monkeypatch.setattr(entropy, "noised", lambda total, deviation, divisor: total / divisor)
    options = {"test_fraction": 0, "method": "fedprox", "epochs": 2, "lr": 0.5}
    private = run(**options, clip=1e6, privacy_unit=unit)
    torch.testing.assert_close(weights(private), weights(run(**options, epsilon=None)))


def test_a_run_reports_what_it_spent_and_no_loss(run):
    first, second = run(batch_size=16, per_round=2), run(batch_size=16, per_round=2)
    assert not torch.equal(weights(first), weights(second))
    for site in first.summary.sites:
        own = site.privacy
        assert (own.sampling_rate, own.steps) == (16 / site.n_train, 2 * -(-site.n_train // 16))
        spent = epsilon_of([Mechanism(own.noise_multiplier, own.sampling_rate, own.steps)], 1e-5)
        assert 0.99 < spent == own.epsilon <= first.summary.privacy.epsilon <= 1
    assert first.summary.cost == second.summary.cost
    assert '"train_loss": null' in (first.folder / "metrics.jsonl").read_text()
    statement = (first.folder / "privacy.md").read_text()
    assert "ε = 1 and δ = 1e-05" in statement and "There is no differential" not in statement


def test_the_mean_of_sites_has_the_stated_noise_and_hides_its_cohort(run):
    def wide(shape, classes):
        return nn.Sequential(nn.Linear(4, 15000), nn.Linear(15000, 2))

    options = {"model": wide, "privacy_unit": "site", "clients": 4, "per_round": 1, "rounds": 1}
    runs = [run(**options, lr=1e-30, clip=3) for _ in range(2)]
    spent = runs[0].summary.privacy
    assert (spent.sampling_rate, spent.steps) == (0.25, 1)
    deviation = (weights(runs[0]) - weights(runs[1])).std() / 2**0.5
    assert deviation.item() == pytest.approx(spent.noise_multiplier * 3 / (0.25 * 4), rel=0.01)
    with patch.object(entropy, "coins", lambda count, chance: np.ones(count, bool)):
        assert run(**options).summary.cost == runs[0].summary.cost


@pytest.mark.parametrize("lr", [10, 1e38])
def test_a_site_moves_the_sum_by_at_most_the_clip(run, lr, monkeypatch):
    totals = []
    monkeypatch.setattr(entropy, "noised", lambda total, *_: totals.append(total) or total)
    result = run(privacy_unit="site", clients=1, clip=0.01, lr=lr, epochs=4)
    assert result.summary.status == "finished"
    assert all(
        float(total.norm()) == pytest.approx(0.01 * (lr == 10), abs=1e-6) for total in totals
    )


def test_a_resumed_run_never_draws_a_mean_twice(run):
    with patch.object(entropy, "noised", wraps=entropy.noised) as noised:
        killed = patch.object(Loop, "_save", side_effect=OSError)
        with killed, pytest.raises((OSError, InputError)):
            run("out", privacy_unit="site")
        assert noised.call_count == 1
        assert run("out", privacy_unit="site").summary.rounds_done == noised.call_count == 2


def test_the_statement_names_its_relation_and_the_figure_for_a_changed_value(run):
    text = (run(method="fedavg").folder / "privacy.md").read_text()
    assert "with ε = 1 and δ = 1e-05" in text and "the add-or-remove relation" in text
    assert "replacing one training row, the same noise gives ε = 2.15" in text


def test_a_large_delta_is_warned_of(run):
    assert any("Lower --delta" in note for note in run(delta=0.1).summary.notes)


@pytest.mark.parametrize("protection", [{"epsilon": 2}, {"secure_aggregation": True}])
def test_a_comparison_of_protected_runs_measures_no_skew(protection, tmp_path):
    result = unskew.compare(**SMALL, **protection, methods="fedavg", out=tmp_path)
    assert result.summary.status == "finished" and not result.summary.skews


def test_a_comparison_judges_each_epsilon_against_training_alone_without_noise(tmp_path):
    options = {"methods": "local,fedavg", "baseline": "local", "epsilon": "2,0.5"}
    result = unskew.compare(**SMALL, **options, out=tmp_path)
    summary = result.summary
    assert [(run.method, run.chosen) for run in summary.runs] == [
        ("local", True),
        ("fedavg at ε=0.5", True),
        ("fedavg at ε=2", True),
    ]
    spent = [read_summary(tmp_path / run.folder).privacy.epsilon for run in summary.runs]
    assert spent == [None, pytest.approx(0.5, abs=0.01), pytest.approx(2, abs=0.01)]
    prices = [(price.method, price.epsilon, len(price.verdicts)) for price in summary.privacy_price]
    assert prices == [("fedavg", 0.5, 3), ("fedavg", 2, 3)]
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert all(text in page for text in ("At ε = 0.5, ", "At ε = 2, ", "The price of privacy"))
    line = score_by_epsilon(read_findings(tmp_path, summary)[0]).axes[0].lines[0]
    assert line.get_xydata().tolist() == [[p.epsilon, p.score] for p in summary.privacy_price]
