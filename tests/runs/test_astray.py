"""Runs that end with a ruined model while every number stays finite, and healthy ones that swing."""

import math

import pytest

import unskew
from tests.helpers import assert_same_weights, clients
from tests.privacy.in_process import Study
from unskew.runs.scoring.setback import CurvePoint, Guessing, deep_dip, setback

TEN_CLASSES = Guessing(math.log(10), 0.1)
LEARNING = [(2.3, 0.1), (1.5, 0.6), (0.8, 0.8), (0.4, 0.9), (0.3, 0.92), (0.3, 0.92)]
SMALL = {"data": clients([60, 60]), "model": "logreg", "rounds": 8, "lr": 0.05}


class Reverses(unskew.FedAvg):
    """From round `turn` on, the server turns the weights over. The sites' training repairs them."""

    turn: int = 5

    def round(self, model, fed):
        model = model + self.mean_update(model, fed)
        if fed.round < self.turn:
            return model
        return model.with_params(model.params * -1)


class ReversesAtSites(unskew.FedAvg):
    personal = True

    def finish(self, model, fed):
        fed.ask(self.keep, fed.sites, model.with_params(model.params * -3))
        return model

    @unskew.task
    def keep(self, site, model):
        site.model = model


RUINED = {"method": Reverses, "steps": 30}


def judged(points, guessing=TEN_CLASSES, noisy=False, rows=500):
    curve = [CurvePoint(number, *point, rows) for number, point in enumerate(points)]
    return setback(curve, guessing, noisy)


def test_a_fall_counts_only_where_the_loss_and_the_score_agree():
    assert "far worse than in round 4" in judged([*LEARNING, (1.2, 0.6)])
    assert judged([*LEARNING, (4.0, 0.88)]) is None  # overconfident
    assert judged([(2.3, 0.1), (2.25, 0.4), (2.2, 0.1)]) is None  # hardly started
    assert judged([*LEARNING, (1.2, 0.7)], rows=20) is None  # five rows' difference


def test_with_sampled_sites_a_fall_must_last():
    assert judged([*LEARNING, *[(3.0, 0.3)] * 4], noisy=True) is None
    assert "far worse" in judged([*LEARNING, *[(3.0, 0.3)] * 5], noisy=True)
    assert judged([(2.3, 0.1), (1.8, 0.4), (0.9, 0.7), *[(1.8, 0.4)] * 6], noisy=True) is None


def test_a_model_that_never_learnt_can_be_worse_than_guessing():
    assert "worse than guessing" in judged([(2.3, 0.1), (5.0, 0.1), (9.0, 0.12)])
    assert judged([(2.3, 0.1), (2.4, 0.08)]) is None
    rare = Guessing(math.log(2), 0.95)  # accuracy cannot show that its risks are ruined
    assert "worse than guessing" in judged([(0.7, 0.5), (0.2, 0.95), (1.5, 0.95)], rare)


def test_regression_and_survival_are_judged_in_their_own_terms():
    losses = [(0.5, None), (0.2, None), (0.1, None)]
    assert "far worse" in judged([*losses, (0.3, None)], Guessing(0.5, 1))
    assert judged([*losses, (0.14, None)], Guessing(0.5, 1)) is None
    assert "far worse" in judged([(3.0, 0.5), (2.7, 0.75), (3.1, 0.52)], Guessing(3, 0.5))


@pytest.mark.parametrize("eval_every", [1, 0])
def test_a_ruined_model_is_neither_finished_nor_kept(eval_every, run):
    result = run(**SMALL | RUINED, eval_every=eval_every)
    assert result.status == "diverged" and "far worse than in round 5" in str(
        result.summary.divergence
    )
    assert result.summary.rounds_done == 5 and result.test.accuracy > 0.9
    assert_same_weights(result, run(**SMALL | {"steps": 30, "rounds": 5}))


def test_a_short_run_keeps_the_model_that_it_trained_and_says_that_it_went_astray(run):
    result = run(**SMALL | RUINED | {"rounds": 3}, param={"turn": 2})
    assert (result.status, result.summary.rounds_done) == ("finished", 3)
    assert result.test.accuracy < 0.1 and "Training went astray with" in str(result)
    assert any("far worse than in round 2" in note for note in result.summary.notes)


def test_one_bad_round_of_sampled_sites_is_a_warning_and_no_divergence(run):
    result = run(**SMALL | RUINED, per_round=1, param={"turn": 7})
    assert result.status == "finished"
    assert any("Raise --per-round" in note for note in result.summary.notes)
    mild = [CurvePoint(number, *point, 500) for number, point in enumerate([*LEARNING, (1, 0.7)])]
    assert deep_dip(mild, TEN_CLASSES) is None


def test_no_test_label_has_a_say(run):
    data = SMALL["data"] | {"y_test": (SMALL["data"]["y_test"] + 1) % 4}
    result = run(**SMALL | {"data": data})
    assert result.status == "finished" and result.test.accuracy < 0.1


def test_the_sites_own_models_are_judged_too(run):
    result = run(**SMALL, method=ReversesAtSites)
    assert result.status == "diverged" and result.test.accuracy > 0.9


@pytest.mark.parametrize("stopped", [5, 7])
def test_a_resumed_run_remembers_its_best_round(stopped, run, interrupt_after, tmp_path):
    interrupt_after(stopped)
    with pytest.raises(KeyboardInterrupt):
        run(**SMALL | RUINED, out=tmp_path / "a")
    resumed = run(**SMALL | RUINED, out=tmp_path / "a")
    assert resumed.summary.resumed_from == stopped
    assert (resumed.status, resumed.summary.rounds_done) == ("diverged", 5)
    assert_same_weights(resumed, run(**SMALL | {"steps": 30, "rounds": 5}))


def test_a_comparison_names_the_method_and_leaves_it_out(compare):
    result = compare(**SMALL | {"per_round": None}, methods=["fedavg", Reverses], steps=30)
    assert [each.status for each in result.runs] == ["finished", "diverged"]
    assert "Training diverged with" in str(result) and result.ranking[1].score is None


def test_a_large_odd_site_that_is_rightly_outvoted_raises_no_alarm(run):
    data = clients([400, 30, 30, 30, 30])
    data["y"][:400] = (data["y"][:400] + 1) % 4
    result = run(**SMALL | {"data": data}, method="median", steps=10)
    assert result.status == "finished" and result.test.accuracy > 0.9


@pytest.mark.parametrize(
    ("options", "figures"),
    [({"validation_fraction": 0.3}, "validation rows"), ({"rounds": 12}, "training loss")],
)
def test_real_sites_runs_are_judged_without_their_test_rows(options, figures, tmp_path):
    method = f"{__file__}:Reverses"
    study = Study(tmp_path, (100, 100), "ab", method=[method])
    result = study.serve(**{"model": "logreg", "rounds": 7, "lr": 0.05} | options, method=method)
    assert any("went astray" in note and figures in note for note in result.summary.notes)
