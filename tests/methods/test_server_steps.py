"""The server's steps, against worked examples and the settings that make each FedAvg."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import unskew
from unskew import Params, Update, Weights
from unskew.federation.aggregators.plain import PlainAggregator
from unskew.methods.catalogue import METHODS, find_method
from unskew.training.config import TrainConfig
from unskew.training.requests import Fitted

MOVES = [[(0.9, -0.3), (-0.2, 0.3)], [(-0.2, 0.1), (-0.4, -0.02)]]  # by round and site
SHARES, STEPS = {0: 0.25, 1: 0.75}, (2, 6)


def vector(*values):
    return Params.of({"w": torch.tensor(values, dtype=torch.float64)})


class Scripted:
    """Two sites that run a method's own task, with fits that end where `MOVES` says."""

    initial, secure = Weights(vector(1, -2), {}), False

    def __init__(self, **training):
        self.training, self.round, self.answered = TrainConfig(**training), 0, [0, 1]
        self.sizes = [steps * self.training.batch_size for steps in STEPS]

    def shares(self, sites):
        return SHARES

    def cohort(self):
        return [0, 1]

    def mean(self, task, sites, *arguments):
        return PlainAggregator().combine({s: self.reply(s, task, arguments) for s in sites}, SHARES)

    def reply(self, site, task, arguments):
        work = task(SimpleNamespace(training=self.training), *arguments)
        end = next(work).start + Update(vector(*MOVES[self.round][site]), {})
        with pytest.raises(StopIteration) as done:
            work.send(Fitted(end, STEPS[site], None, None))
        return done.value.value


def states(method, fed):
    state = method.start(fed)
    for fed.round in (0, 1):
        yield (state := method.round(state, fed))


def models(method, **training):
    ends = states(method, Scripted(**training))
    return [value for end in ends for value in getattr(end, "model", end).params.flat.tolist()]


@pytest.mark.parametrize(
    ("name", "momentum", "expected"),
    [
        ("fedavgm", 0, [1.075, -1.85, 0.7925, -1.705]),
        ("fedadam", 0, [1.0088235, -1.990625, 1.0011441, -1.9815388]),
        ("fedyogi", 0, [1.0088235, -1.990625, 1.0011458, -1.9815436]),
        ("fedadagrad", 0, [1.0296053, -1.9701987, 1.0003529, -1.9682163]),
        ("fedexp", 0, [1.4014523, -1.1970954, 1.0514523, -1.1870954]),
        ("fednova", 0, [1.4375, -2, 1.0625, -1.95]),
        ("fednova", 0.9, [1.9751541, -2.1866854, 1.494899, -2.0770172]),
    ],
)
def test_the_worked_example(name, momentum, expected):
    assert models(METHODS[name](), momentum=momentum) == pytest.approx(expected, abs=1e-7, rel=0)


def test_fedexp_scores_the_mean_of_its_last_two_models():
    method = METHODS["fedexp"]()
    scored = [method.global_model(s).params.flat.tolist() for s in states(method, Scripted())]
    assert scored[0] == pytest.approx([1.4014523, -1.1970954], abs=1e-7)
    assert scored[1] == pytest.approx([1.2264523, -1.1920954], abs=1e-7)


@pytest.mark.parametrize(
    ("name", "params"),
    [
        ("fedavgm", {"server_momentum": 0}),
        ("fedadam", {"beta1": 0, "beta2": 1, "server_lr": 0.001}),
        ("fedyogi", {"beta1": 0, "beta2": 1, "server_lr": 0.001}),
        ("fedexp", {"epsilon": 1e9}),
    ],
)
def test_a_neutral_setting_is_fedavg(name, params):
    assert models(METHODS[name](**params)) == pytest.approx(models(unskew.FedAvg()), abs=1e-12)


@pytest.mark.parametrize(
    ("name", "params", "optimiser", "options"),
    [
        ("fedavgm", {"nesterov": True}, torch.optim.SGD, {"momentum": 0.9, "nesterov": True}),
        ("fedadam", {"bias_correction": True, "tau": 1e-12}, torch.optim.Adam, {"eps": 1e-12}),
    ],
)
def test_the_options_are_pytorchs(name, params, optimiser, options):
    weights, expected = Scripted.initial.params.flat.clone(), []
    betas = {"betas": (0.9, 0.99)} if name == "fedadam" else {}
    steps = optimiser([weights], lr=0.5, **options, **betas)
    for first, second in MOVES:
        weights.grad = -(0.25 * vector(*first) + 0.75 * vector(*second)).flat
        steps.step()
        expected += weights.tolist()
    assert models(METHODS[name](**params, server_lr=0.5)) == pytest.approx(expected, abs=1e-9)


def test_fednova_counts_the_pull_of_fedprox():
    method = find_method("fedprox+fednova")(**{"fedprox.mu": 2})
    first, second = ((1 - 0.8**steps) / 0.2 for steps in STEPS)  # the authors' closed form
    move = (0.25 * first + 0.75 * second) * (0.25 * 0.9 / first - 0.75 * 0.2 / second)
    assert models(method, lr=0.1)[0] == pytest.approx(1 + move)


@pytest.mark.parametrize(
    ("name", "params", "values", "expected"),
    [
        ("median", {}, [100, 2, 1, 4], 3),
        ("median", {}, [1, 4], 2.5),
        ("median", {}, [1, torch.nan, 9, 2], 2),
        ("trimmed-mean", {}, [8, 1, 100, 2, 4], 14 / 3),
        ("trimmed-mean", {"trim": 0}, [1, 2, 9], 4),
    ],
)
def test_robust_means(name, params, values, expected):
    model = Weights(vector(0, 0), {})
    updates = [Update(vector(v, -v), {"mean": vector(v).flat}) for v in values]
    fed = SimpleNamespace(cohort=list, ask=lambda *_: dict(enumerate(updates)))
    middle = METHODS[name](**params).mean_update(model, fed)
    assert middle.params.flat.tolist() == pytest.approx([expected, -expected])
    assert middle.buffers["mean"].item() == pytest.approx(expected)


def test_a_trim_that_drops_none_warns():
    notes = []
    METHODS["trimmed-mean"]().start(SimpleNamespace(per_round=4, note=notes.append, initial=None))
    assert "drops none of 4" in notes[0]


def unequal_regression():
    """Correlated inputs and noise of 1, at sites of 1 to 30 batches."""
    rng, site = np.random.default_rng(0), np.repeat(range(4), [600, 100, 15, 15])
    x = (rng.normal(size=(len(site), 20)) + rng.normal(size=(len(site), 1))).astype(np.float32)
    data = {"x": x, "y": x[:, 0] + x[:, 1] + rng.normal(size=len(x)), "client": site}
    return {"data": data, "outcome": "regression", "model": "logreg", "batch_size": 16}


def test_fednovas_step_is_cut_until_its_weights_sum_to_two():
    fed = Scripted(momentum=0)
    fed.sizes, notes = [fed.training.batch_size, 21 * fed.training.batch_size], []
    fed.note = notes.append
    # The mean work is 0.25 + 0.75 · 21 = 16, so the weights sum to 16 · (0.25 + 0.75 / 21) = 32 / 7.
    papers = METHODS["fednova"](step_scale=1).mean_update(fed.initial, fed).params.flat
    assert not notes and papers.tolist() == pytest.approx([0.4375, 0])
    ours = METHODS["fednova"]().mean_update(fed.initial, fed).params.flat
    assert ours.tolist() == pytest.approx([0.4375 * 7 / 16, 0]) and "--steps" in notes[0]


@pytest.mark.parametrize(
    ("method", "options", "unbounded"),
    [
        ("fednova", {"weighting": "uniform"}, {"step_scale": 1}),
        ("fedpage", {"steps": 10}, {"server_lr": 0.3}),
        ("fedpage", {"epochs": 3}, {"server_lr": 0.8}),
    ],
)
def test_the_default_server_step_is_stable_where_the_full_one_is_not(
    method, options, unbounded, run
):
    options = unequal_regression() | options | {"method": method, "rounds": 25}
    result = run(**options)
    assert result.status == "finished" and result.test.rmse < 1.4  # guessing has 2.6
    assert run(**options, param=unbounded).status == "diverged"


def test_fednova_refuses_adam():
    with pytest.raises(unskew.InputError, match="--optimizer sgd"):
        METHODS["fednova"]().check(
            SimpleNamespace(training=replace(TrainConfig(), optimizer="adam"))
        )
