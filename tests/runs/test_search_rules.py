"""The search's choices on made-up curves of validation loss, whose best setting is known."""

from dataclasses import replace

import numpy as np
import pytest

from unskew.runs.files.summary import CostSummary, SearchTrial
from unskew.runs.length.choice import TRIALS, Setting, choose
from unskew.runs.length.limits import Limits
from unskew.runs.length.plateau import StoppingRule, best_round, is_falling

RULE = StoppingRule(patience=10, chance_loss=2.3)
LIMITS = Limits(steps=None, usual=50, most=200, probe=10, stopping=RULE)
ROUNDS = np.arange(1, 201)


def search(curve, changes=(), limits=LIMITS, lr_is_open=True):
    """`curve(lr, round, **params)` is the loss, or None from where the trial diverges."""
    trials = {}

    def train(setting, until):
        losses, diverged = list(trials.get(setting, ())), False
        while len(losses) < until and not limits.stopping.is_met(losses):
            loss = curve(setting.lr, len(losses) + 1, **dict(setting.changes))
            if diverged := loss is None:
                break
            losses.append(loss)
        trials[setting] = losses
        figures = {"losses": losses, "diverged": diverged, "seconds": 0, "cost": CostSummary()}
        return SearchTrial(lr=setting.lr, **figures)

    return choose(0.01, lr_is_open, changes, limits, train), trials


def stop_of(losses, rule=RULE):
    return next((n for n in range(1, len(losses) + 1) if rule.is_met(list(losses[:n]))), None)


def valley(best_lr):
    return lambda lr, n: 5 + abs(np.log(lr / best_lr)) + abs(n - 7) / 50


@pytest.mark.parametrize("best", [0.0001, 0.003, 0.01, 0.03, 0.1, 0.3, 3])
def test_it_finds_the_best_rate_and_round_and_tries_rates_on_both_sides(best):
    choice, trials = search(valley(best))
    assert (choice.setting.lr, choice.rounds, choice.converged) == (best, 7, True)
    rates = [setting.lr for setting in trials]
    assert min(rates) < best < max(rates)


def test_a_method_without_a_parameter_spends_the_same_budget_on_finer_rates():
    def curve(lr, n, mu=0.1):
        return valley(0.05)(lr, n) + abs(np.log(mu))

    plain, plain_trials = search(curve)
    tuned, tuned_trials = search(curve, [("mu", 0.01), ("mu", 1)])
    assert len(plain_trials) == len(tuned_trials) == TRIALS
    assert plain.setting == Setting(0.055)
    assert dict(tuned.setting.changes) == {"mu": 1}


def test_the_defaults_stay_unless_another_setting_is_clearly_better():
    def curve(lr, n, mu=0.1):
        return 5 + abs(n - 7) / 50 - 0.01 * (lr > 0.01) - 0.5 * (mu == 1) - 0.51 * (mu == 2)

    choice, _ = search(curve, [("mu", 1), ("mu", 2)], replace(LIMITS, least_gain=0.03))
    assert choice.setting == Setting(0.01, (("mu", 1),))


def test_a_given_rate_is_the_only_one_tried():
    choice, trials = search(lambda lr, n, mu=0.1: 9 - mu - lr, [("mu", 1)], lr_is_open=False)
    assert list(trials) == [Setting(0.01), Setting(0.01, (("mu", 1),))]
    assert choice.setting.changes == (("mu", 1),)


def test_a_rate_that_diverges_gives_way_to_a_lower():
    def fall(lr, n):
        return 5 + max(40 - n, 0) / 9 - min(lr, 0.1)

    late, _ = search(lambda lr, n: None if lr > 0.01 and n > 35 else fall(lr, n))
    at_once, _ = search(lambda lr, n: None if lr > 0.001 else fall(lr, n))
    assert (late.setting.lr, late.rounds, late.converged) == (0.01, 40, True)
    assert (at_once.setting.lr, at_once.rounds, at_once.converged) == (0.001, 40, True)


def test_a_rate_that_starts_fast_and_collapses_gives_way_to_a_lower():
    choice, _ = search(lambda lr, n: 2.2 if lr > 0.01 and n > 31 else 2 / (1 + min(lr, 0.03) * n))
    assert choice.setting.lr == 0.01 and choice.rounds > 190


def test_a_slower_start_may_overtake_settings_that_have_levelled_off():
    def curve(lr, n, momentum=0.9):
        return max(3 / n**2, 0.3) + abs(lr - 0.01) if momentum > 0.5 else max(2 * 0.85**n, 0.1)

    choice, _ = search(curve, [("momentum", 0.5), ("momentum", 0.97)])
    assert dict(choice.setting.changes) == {"momentum": 0.5}


def test_one_lucky_round_does_not_choose_the_rate():
    choice, _ = search(lambda lr, n: (1 if n == 4 else 9) if lr == 0.03 else valley(0.003)(lr, n))
    assert choice.setting.lr == 0.003


def test_the_cap_ends_a_search_that_is_still_improving():
    def curve(lr, n):
        return valley(0.1)(lr, 7) - n / 50

    choice, _ = search(curve)
    assert (choice.setting.lr, choice.rounds, choice.converged) == (0.1, 200, False)
    choice, trials = search(curve, limits=Limits(None, usual=50, most=50, probe=2, stopping=RULE))
    assert (choice.setting.lr, choice.rounds, choice.converged) == (0.1, 50, False)
    assert {len(losses) for losses in trials.values()} == {2}


@pytest.mark.parametrize("correlation", [0, 0.5, 0.8])
def test_noise_on_a_falling_curve_is_not_taken_for_a_plateau(correlation):
    """The loss falls by 1.7% a round, under noise of 25%."""
    rng, stopped = np.random.default_rng(0), 0
    for _ in range(40):
        noise = rng.normal(size=100)
        for n in range(1, 100):
            noise[n] = correlation * noise[n - 1] + (1 - correlation**2) ** 0.5 * noise[n]
        stopped += stop_of(2 * np.exp(0.25 * noise - ROUNDS[:100] / 60)) is not None
    assert stopped <= 2


def test_smooth_curves_stop_promptly():
    overfitting, level = 0.2 + (ROUNDS - 6) ** 2 / 500, np.maximum(1 - ROUNDS / 50, 0.2)
    assert (best_round(overfitting), stop_of(overfitting)) == (6, 20)
    assert (best_round(level), stop_of(level)) == (40, 50)


def test_a_noisy_plateau_stops_after_the_longest_wait():
    losses = np.maximum(1 - ROUNDS / 25, 0.2) + 0.05 * (ROUNDS % 2)
    assert (best_round(losses), stop_of(losses)) == (20, 70)


def test_a_warm_up_and_a_slow_start_are_waited_out():
    def falls_after(rounds, level):
        return np.where(rounds >= ROUNDS, level, 0.5)

    assert stop_of(falls_after(25, 1)) == 11
    assert stop_of(falls_after(25, 1), StoppingRule(10, warm_up=20)) == 36
    assert stop_of(falls_after(25, 2.3)) == 36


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
