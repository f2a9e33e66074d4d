"""Each distinct rule is checked before it takes a fast path, and a fallback gives its reason."""

from functools import partial

import torch

import unskew
from tests.helpers import assert_same_weights, clients
from unskew.runs.files.summary import read_summary

OPTIONS = {"data": clients([16, 16, 16]), "model": "logreg", "rounds": 2, "batch_size": 8}


def scaled(step, by):
    return step.gradient() * by


def noisy(step, by):
    gradient = step.gradient()
    return gradient.like(gradient.flat + by * torch.randn_like(gradient.flat))


class TwoRules(unskew.FedAvg):
    @unskew.task
    def train(self, site, model):
        first = yield unskew.Fit(model, partial(scaled, by=0.5))
        second = yield unskew.Fit(first.weights, partial(noisy, by=0.1))
        return second.weights - model


def test_rules_with_one_name_are_checked_apart(run):
    result = run(**OPTIONS, method=TwoRules)
    assert sorted(result.summary.plans.values()) == ["plain", "stacked"]
    assert_same_weights(result, run(**OPTIONS, method=TwoRules, engine="serial"), 1e-6)


def test_a_fallback_is_told_once_and_kept_with_its_reason(run, capsys):
    result = run(**OPTIONS, method=TwoRules, quiet=False)
    (note,) = [n for n in read_summary(result.folder).notes if n.kind == "slow_path"]
    assert "global random generator" in note
    assert " ".join(capsys.readouterr().err.split()).count("global random generator") == 1


def test_the_fast_path_makes_no_note(run):
    assert not [note for note in run(**OPTIONS).summary.notes if note.kind == "slow_path"]
