import itertools
import json

import numpy as np
import pytest
from sklearn.datasets import load_digits

import unskew
from tests.helpers import assert_same_weights
from tests.tables import patients
from unskew.core.errors import Interrupted
from unskew.options.files import read_config
from unskew.runs.files.metrics import MetricsLog
from unskew.runs.files.summary import CostSummary, RateTrial
from unskew.runs.length.limits import Limits
from unskew.runs.length.plateau import is_falling, rounds_since_progress
from unskew.runs.length.search import choose

pytestmark = pytest.mark.slow

RATES = [0.001, 0.003, 0.01, 0.03, 0.1]
LIMITS = Limits(steps=None, usual=10, most=40, patience=4, probe=4)
SMALL = {"label": "disease", "model": "mlp-small", "workers": 1, "quiet": True}


def chosen_from(curve, limits=LIMITS):
    """`curve(lr, round)` is the loss, or None from where the trial diverges."""

    def attempt(lr, until):
        losses = []
        while len(losses) < until and not (losses and rounds_since_progress(losses) >= 4):
            if (loss := curve(lr, len(losses) + 1)) is None:
                break
            losses.append(loss)
        diverged = curve(lr, len(losses) + 1) is None and len(losses) < until
        return RateTrial(lr=lr, losses=losses, diverged=diverged, seconds=0, cost=CostSummary())

    return choose(RATES, limits, attempt)


@pytest.mark.parametrize("best", RATES)
def test_it_finds_the_best_rate_and_round(best):
    assert chosen_from(lambda lr, n: abs(np.log(lr / best)) + abs(n - 7) / 9) == (best, 7, True)


def test_a_rate_that_diverges_gives_way_to_a_lower():
    late = chosen_from(lambda lr, n: None if lr > 0.01 and n > 6 else max(9 - n, 0) / 9 - lr)
    at_once = chosen_from(lambda lr, n: None if lr > 0.001 else max(9 - n, 0) / 9)
    assert (late, at_once) == ((0.01, 9, True), (0.001, 9, True))


def test_the_cap_ends_a_search_that_is_still_improving():
    assert chosen_from(lambda lr, n: 9 - n / 9 - lr) == (0.1, 40, False)
    dear = Limits(steps=None, usual=10, most=10, patience=4, probe=2)
    assert chosen_from(lambda lr, n: 1 - lr, dear) == (0.1, 10, False)


@pytest.mark.parametrize(
    ("losses", "falling"),
    [
        (np.linspace(2.3, 2.2, 50), True),
        (0.3 + 2 * 0.7 ** np.arange(50), False),
        (abs(np.arange(50) - 10) / 50, False),
        ([0.7] * 50, False),
        ([0.7], True),
    ],
)
def test_a_falling_curve_is_told_from_a_level_one(losses, falling):
    assert is_falling(list(losses)) == falling


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("length")
    for seed, name in enumerate("ab"):
        patients(80, seed).to_csv(folder / f"{name}.csv", index=False)
    return [folder / "a.csv", folder / "b.csv"]


@pytest.fixture(scope="module")
def searched(files):
    return unskew.run(data=files, method="scaffold", **SMALL, out=files[0].parent / "run")


def test_the_config_holds_the_choice_and_repeats_the_run(searched, run):
    search, stored = searched.summary.search, read_config(searched.folder / "config.toml")
    assert (stored["rounds"], stored["lr"], stored["steps"]) == (search.rounds, search.lr, 20)
    again = run(config=searched.folder / "config.toml")
    assert again.summary.search is None
    assert_same_weights(again, searched)
    (trial,) = (trial for trial in search.trials if trial.lr == search.lr)
    assert [line["validation_loss"] for line in again.metrics] == trial.losses[: search.rounds]
    assert len(trial.losses) == search.rounds + 10
    assert f"scaffold {search.rounds} round" in str(searched)
    assert search.converged and not searched.summary.still_improving


def test_the_same_command_finds_its_run_done(searched, files, run):
    options = SMALL | {"data": files, "method": "scaffold", "out": searched.folder}
    assert run(**options).summary == searched.summary
    with pytest.raises(unskew.InputError, match="lr was"):
        run(**options, lr=0.5)


def test_a_search_resumes_exactly(searched, files, tmp_path, monkeypatch):
    add, calls = MetricsLog.add, itertools.count(1)

    def failing(log, line):
        add(log, line)
        if next(calls) % 7 == 0 or ("test_loss" in line and not stopped_in_run):
            stopped_in_run.extend(["test_loss"] * ("test_loss" in line))
            raise Interrupted

    stopped_in_run = []
    monkeypatch.setattr(MetricsLog, "add", failing)
    with pytest.raises(Interrupted):
        unskew.run(data=files, method="scaffold", **SMALL, checkpoint_every=2, out=tmp_path)
    while json.loads((tmp_path / "summary.json").read_text())["status"] == "interrupted":
        try:
            resumed = unskew.resume(tmp_path, quiet=True)
        except Interrupted:
            continue
    assert stopped_in_run
    assert_same_weights(resumed, searched)
    ours, theirs = (r.summary.search.trials for r in (resumed, searched))
    assert [(t.lr, t.losses, t.cost) for t in ours] == [(t.lr, t.losses, t.cost) for t in theirs]


def test_real_sites_choose_the_same_and_keep_no_trial(searched, files, tmp_path):
    from unskew.api.serve import rehearse

    real = rehearse(data=files, method="scaffold", **SMALL, out=tmp_path / "real")
    ours, theirs = real.summary.search, searched.summary.search
    assert (ours.rounds, ours.lr) == (theirs.rounds, theirs.lr)
    assert_same_weights(real, searched, 1e-4)
    assert len(list(tmp_path.glob("real-sites/**/runs/*/model.safetensors"))) == 2


@pytest.mark.parametrize(
    ("given", "rounds"),
    [({"rounds": 2}, 2), ({"epochs": 1}, 50), ({"steps": 1}, 50), ({"converge": False}, 50)],
)
def test_a_length_that_is_given_is_obeyed(given, rounds, files, run):
    summary = run(data=files, **SMALL, **given, eval_every=0).summary
    assert (summary.rounds_done, summary.config["lr"], summary.config["epochs"]) == (
        rounds,
        0.01,
        1,
    )
    assert summary.search is None and summary.validation is None
    assert summary.still_improving


def test_a_rate_that_is_given_is_obeyed_even_if_it_diverges(files, run):
    result = run(data=files, **SMALL, lr=1e6)
    assert (result.status, result.summary.config["lr"]) == ("diverged", 1e6)


def test_ten_small_sites_are_all_helped(tmp_path):
    digits, order = load_digits(), np.random.default_rng(0).permutation(1797)
    x, y = (digits.data[order] / 16).astype("float32"), digits.target[order]
    data = {"x": x[:300], "y": y[:300], "x_test": x[300:], "y_test": y[300:]}
    options = {"partition": "iid", "methods": "local,fedavg", "workers": 1, "quiet": True}
    study = unskew.compare(data=data, **options, out=tmp_path)
    assert [verdict.verdict for verdict in study.verdicts] == ["helps"] * 10
