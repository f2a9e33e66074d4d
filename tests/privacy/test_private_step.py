"""The step of DP-SGD: the accountant's values, the invariants, and an audit."""

import copy
import math
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from scipy.optimize import brentq
from scipy.stats import beta, kstest, norm
from torch import nn

from unskew.executors.private import PrivateFit, PrivateJob
from unskew.learners.net import TorchLearner
from unskew.outcomes.classification import Classification
from unskew.outcomes.regression import Regression
from unskew.privacy import entropy
from unskew.privacy.accountant import Mechanism, calibrated, epsilon_of
from unskew.training.config import TrainConfig
from unskew.training.private import clipping, layerwise
from unskew.training.private.clipping import BY_LAYER, ROW_BY_ROW, VECTORISED
from unskew.training.requests import Fit
from unskew.training.runner import ModelRunner

CLASSES, NUMBER = Classification(("a", "b", "c")), Regression(0, 1)


@pytest.fixture(autouse=True)
def repeatable(monkeypatch):
    monkeypatch.setattr(entropy, "random_bytes", np.random.default_rng(0).bytes)
    torch.manual_seed(0)


def learner_of(module, x, outcome=CLASSES):
    return TorchLearner(lambda *_: copy.deepcopy(module), lambda _: x[:3], outcome, 0)


def clipped_sum(learner, x, y, clip, groups=None, path=None):
    net, weights = learner.net, learner.initial
    path = path or clipping.path_for(net, weights, x[:2], y[:2], groups is not None)
    rows = np.arange(len(y))
    return clipping.clipped_sum(net, weights, lambda r: (x[r], y[r]), rows, groups, clip, path)


@pytest.mark.parametrize(
    ("runs", "delta", "epsilon"),
    [
        ([(1, 0.01, 1000)], 1e-5, 1.8282),
        ([(1, 0.01, 1000)] * 2, 1e-5, 2.5839),
        ([(2.15, 2048 / 60000, 1160)], 1e-5, 2.3761),
        ([(2, 0.1, 300)], 1e-3, 2.9255),
    ],
)
def test_the_accountant_gives_the_reference_values(runs, delta, epsilon):
    assert epsilon_of([Mechanism(*run) for run in runs], delta) == pytest.approx(epsilon, abs=1e-3)


def test_the_noise_is_the_least_that_the_exact_normal_mechanism_allows():
    def delta(noise, epsilon=1):  # Balle and Wang, 2018
        half, shift = 0.5 / noise, epsilon * noise
        return norm.cdf(half - shift) - math.exp(epsilon) * norm.cdf(-half - shift)

    assert calibrated(1, 1e-5, 1, 1).noise_multiplier == 3.731
    assert delta(3.731) <= 1e-5 < delta(3.730)
    assert calibrated(2.377, 1e-5, 2048 / 60000, 1160).noise_multiplier == 2.15


def changed_epsilon(noise, rate, steps, delta=1e-5, width=1e-3, size=2**16):
    """From first principles: a unit that pulls by +1 against one that pulls by −1."""
    x = np.linspace(-12 * noise - 1, 12 * noise + 1, 400_001)
    up, down = ((1 - rate) * norm.pdf(x, 0, noise) + rate * norm.pdf(x, s, noise) for s in (1, -1))
    place = np.log(up / down) / width
    low, mass = np.floor(place).astype(int), up / up.sum()
    one = np.bincount(low % size, mass * (low + 1 - place), size)
    one += np.bincount((low + 1) % size, mass * (place - low), size)
    chances = np.fft.irfft(np.fft.rfft(one) ** steps)
    losses = np.fft.fftfreq(size) * size * width
    return brentq(lambda e: chances @ (1 - np.exp(e - losses)).clip(0) - delta, 0, 10)


@pytest.mark.parametrize("mechanism", [(3.731, 1, 1), (5.427, 0.1, 200)])
def test_one_changed_value_costs_about_twice_as_much(mechanism):
    assert epsilon_of([Mechanism(*mechanism)], 1e-5) == pytest.approx(1, abs=1e-3)
    changed = epsilon_of([Mechanism(*mechanism)], 1e-5, changed=True)
    assert changed == pytest.approx(changed_epsilon(*mechanism), abs=2e-3)
    assert changed == pytest.approx(2.12, abs=0.04)


def test_a_gradient_whose_factors_underflow_in_float32_is_still_clipped():
    """The input's square is below float32's range, and the product with the slope is 100."""
    x, layer = torch.full((1, 4), 5e-24), nn.Linear(4, 1, bias=False)
    learner = learner_of(layer, x.repeat(3, 1), NUMBER)
    total = clipped_sum(learner, x, torch.tensor([1e25]), 1, path=BY_LAYER)
    assert total.double().norm().item() == pytest.approx(1, abs=1e-5)


def test_norms_are_exact_for_long_rows():
    rows = torch.rand(3, 2**20)
    exact = np.linalg.norm(rows.numpy().astype(np.float64), axis=1)
    assert layerwise.row_norms(rows).numpy() == pytest.approx(exact, rel=1e-12)


class Mixing(nn.Linear):
    def forward(self, x):
        return super().forward(x + x.mean(0))


class Branching(nn.Linear):
    def forward(self, x):
        return super().forward(x if x.sum() > 0 else -x)


class Recurrent(nn.LSTM):
    def forward(self, x):
        return super().forward(x)[0][:, -1]


def test_a_recurrent_layer_gives_the_sum_of_a_loop_over_rows():
    x, y = torch.randn(6, 5, 4), torch.arange(6) % 3
    learner = learner_of(Recurrent(4, 3, batch_first=True), x)
    expected = clipped_sum(learner, x, y, 0.1, path=ROW_BY_ROW)
    torch.testing.assert_close(clipped_sum(learner, x, y, 0.1), expected)


def convolutional():
    frozen = nn.Conv2d(4, 4, 1).requires_grad_(False)
    return nn.Sequential(
        *(nn.Conv2d(2, 4, (3, 2), (2, 1), (1, 0)), nn.GroupNorm(2, 4), nn.Tanh(), frozen),
        nn.Sequential(nn.MaxPool2d(2, 1), nn.Conv2d(4, 3, 2, bias=False), nn.ReLU()),
        *(nn.Flatten(), nn.Linear(18, 6), nn.GroupNorm(1, 6), nn.Linear(6, 3)),
    )


def hooked():
    layer = nn.Linear(4, 3)
    layer.register_forward_pre_hook(lambda _, inputs: inputs[0] * len(inputs[0]))
    return layer


MODELS = {
    "convolutional": (convolutional, (2, 7, 6), BY_LAYER),
    "linear": (lambda: nn.Linear(4, 3), (4,), BY_LAYER),
    "shared": (lambda: nn.Sequential(*[nn.Linear(3, 3), nn.Tanh()] * 2), (3,), VECTORISED),
    "sequences": (lambda: nn.Sequential(nn.Linear(4, 1), nn.Flatten()), (3, 4), VECTORISED),
    "mixing rows": (lambda: Mixing(4, 3), (4,), VECTORISED),
    "hooked": (hooked, (4,), VECTORISED),
    "branching": (lambda: Branching(4, 3), (4,), ROW_BY_ROW),
}


@pytest.mark.parametrize("grouped", [False, True])
@pytest.mark.parametrize("name", MODELS)
def test_each_path_gives_the_sum_of_plain_pytorchs_clipped_gradients(name, grouped, monkeypatch):
    make, shape, path = MODELS[name]
    module, x, y = make().double(), torch.randn(13, *shape).double(), torch.arange(13) % 3
    groups = np.array([0, 1, 1, 1, 1, 1, 1, 4, 5, 5, 7, 8, 9]) if grouped else np.arange(13)
    trained, gradients = [p for p in module.parameters() if p.requires_grad], []
    for rows in (np.flatnonzero(groups == unit) for unit in np.unique(groups)):
        loss = sum(nn.functional.cross_entropy(module(x[[i]]), y[[i]]) for i in rows) / len(rows)
        gradients.append(torch.cat([g.flatten() for g in torch.autograd.grad(loss, trained)]))
    clip = torch.stack(gradients).norm(dim=1).median().item()
    expected = sum(g * min(1, clip / (g.norm() + 1e-6)) for g in gradients)
    monkeypatch.setattr(clipping, "CPU_VALUES", 1)  # the smallest chunks
    learner = learner_of(module, x)
    assert clipping.path_for(learner.net, learner.initial, x, y, False) == path
    found = clipped_sum(learner, x, y, clip, groups if grouped else None)
    torch.testing.assert_close(found, expected)


@pytest.mark.parametrize("value", [1.0, 1e6, 1e30, math.inf, math.nan])
@pytest.mark.parametrize(("path", "size"), [(BY_LAYER, 1), (VECTORISED, 1), (VECTORISED, 50)])
def test_one_more_unit_moves_the_sum_by_at_most_the_clip(path, size, value):
    x, y = torch.randn(8 + size, 2, 7, 6), torch.arange(8 + size) % 3
    x[8:] *= value
    learner, groups = learner_of(convolutional(), x), np.minimum(np.arange(len(y)), 8)
    before, after = (
        clipped_sum(learner, x[:n], y[:n], 0.1, groups[:n] if size > 1 else None, path)
        for n in (8, len(y))
    )
    assert (0 if value < 1e30 else -1) < (after - before).norm() <= 0.1 * (1 + 1e-5)


def stepper(x, y, mechanism, clip, groups=None):
    """Gives the noised gradient of one real step, on a model whose gradient is −y·x."""
    layer = nn.Linear(x.shape[1], 1, bias=False)
    nn.init.zeros_(layer.weight)
    learner, sizes = learner_of(layer, x, NUMBER), []
    runner = ModelRunner(learner.net, x.device)

    def batch(rows, seed):
        sizes[-1] += len(rows)
        return x[rows], y[rows]

    path = BY_LAYER if groups is None else VECTORISED
    training, rows = TrainConfig(lr=1), np.arange(len(y))
    spec = PrivateFit(0, Fit(learner.initial), training, rows, groups, mechanism, clip, path)

    def step():
        sizes.append(0)
        job = PrivateJob(spec, SimpleNamespace(batch=batch))
        job.advance(runner)
        return -job.results()[0][0].weights.params.flat

    return step, sizes


@pytest.mark.parametrize(
    ("rate", "values", "groups"),
    [(0.5, 2**23, None), (0.5, 1, None), (1e-9, 1, None), (0.5, 1, np.arange(40) % 10)],
)
def test_the_noise_has_the_stated_deviation(rate, values, groups, monkeypatch):
    monkeypatch.setattr(clipping, "CPU_VALUES", values)
    mechanism, units = Mechanism(2, rate, 1), 40 if groups is None else 10
    step, _ = stepper(torch.ones(40, 10**5), torch.zeros(40), mechanism, 3, groups)
    noise = step().double() / (2 * 3 / (rate * units))
    assert noise.std().item() == pytest.approx(1, rel=0.01)
    assert kstest(noise, "norm").pvalue > 1e-3


def test_units_are_drawn_by_independent_coins():
    step, sizes = stepper(torch.ones(50, 1), torch.zeros(50), Mechanism(1, 0.2, 1), 1)
    groups = np.arange(50) % 10
    by_group, whole = stepper(torch.ones(50, 1), torch.zeros(50), Mechanism(1, 0.2, 1), 1, groups)
    for _ in range(600):
        step()
    for _ in range(20):
        by_group()
    assert np.mean(sizes) == pytest.approx(10, rel=0.05)
    assert np.var(sizes) == pytest.approx(50 * 0.2 * 0.8, rel=0.2)
    assert {size % 5 for size in whole} == {0} and len(set(whole)) > 2


def audited_epsilon(trials):
    """A lower bound on ε, from telling steps with a canary row from those without."""
    scores, mechanism = [], calibrated(1, 1e-5, 1, 1)
    for canary in (0, 100):
        y = torch.zeros(32)
        y[0] = -canary
        step, _ = stepper(torch.ones(32, 1), y, mechanism, 1)
        scores.append(np.array([step().item() for _ in range(trials)]))

    def bound(threshold, half):
        false, true = ((own[half] >= threshold).sum() for own in scores)
        count = trials // 2
        high = beta.ppf(0.999, false + 1, count - false) if false < count else 1
        low = beta.ppf(0.001, true, count - true + 1) if true else 0
        return math.log(max(low - 1e-5, 1e-12) / high)

    first, second = slice(trials // 2), slice(trials // 2, None)
    thresholds = np.quantile(np.concatenate([own[first] for own in scores]), np.arange(1, 40) / 40)
    return bound(max(thresholds, key=lambda t: bound(t, first)), second)


def test_an_audit_finds_no_more_than_the_stated_epsilon():
    assert audited_epsilon(2000) < 1


@pytest.mark.parametrize("fault", ["no clipping", "too little noise", "seeded noise"])
def test_the_audit_catches_a_broken_step(fault, monkeypatch):
    noised = entropy.noised
    broken = {
        "no clipping": (clipping.layerwise, "clip_factors", lambda n, *_: torch.ones(len(n))),
        "too little noise": (entropy, "noised", lambda t, s, d: noised(t, s / 32, d)),
        "seeded noise": (entropy, "random_bytes", lambda n: np.random.default_rng(0).bytes(n)),
    }
    monkeypatch.setattr(*broken[fault])
    assert audited_epsilon(200) > 1
