"""Invariants and worked examples of the drift-correction methods."""

import numpy as np
import pytest
import torch
from torch import nn

import unskew
from tests import nets
from tests.helpers import ENGINES, assert_same_weights, clients
from tests.quadratics import position, quadratic_clients
from unskew.methods.feddecorr import correlation
from unskew.methods.gcfed import centralize

SMALL = {"data": clients([30, 12, 21, 9]), "model": nets.vector_net, "rounds": 3, "batch_size": 8}


@pytest.mark.parametrize("momentum", [0, 0.5])
def test_scaffold_reaches_the_optimum_with_unequal_steps(momentum, run):
    options = quadratic_clients(sizes=(2, 5, 9)) | {"batch_size": 1, "lr": 0.03, "rounds": 80}
    assert position(run(**options, momentum=momentum, method="scaffold")) == pytest.approx(
        1, abs=1e-6
    )
    assert abs(position(run(**options, momentum=momentum, method="fedavg")) - 1) > 0.1


def test_scaffold_corrects_adam_too(run):
    options = quadratic_clients() | {"optimizer": "adam", "lr": 0.1, "lr_decay": 0.95, "rounds": 80}
    assert position(run(**options, epochs=3, method="scaffold")) == pytest.approx(1, abs=0.02)
    assert abs(position(run(**options, epochs=3, method="fedavg")) - 1) > 0.3


def test_feddyn_reaches_the_optimum_with_partial_participation(run):
    options = quadratic_clients() | {"epochs": 15, "lr": 0.15, "momentum": 0, "per_round": 2}
    result = run(**options, method="feddyn", param={"alpha": 2}, rounds=50)
    assert position(result) == pytest.approx(1, abs=1e-4)


@pytest.mark.parametrize(
    ("method", "param", "twin"),
    [
        ("fedprox", {"mu": 0}, "fedavg"),
        ("fedvarp", {}, "fedavg"),
        ("fedntd", {"beta": 0}, "fedavg"),
        ("feddecorr", {"coef": 0}, "fedavg"),
        ("fedsol", {"rho": 0}, "fedavg"),
        ("fedacg", {"beta": 0, "server_momentum": 0}, "fedavg"),
        ("gcfed", {"gc_layer_lambda": 0}, "globalgc"),
        ("gcfed", {"gc_target_layer": "fc2"}, "gcfed"),
    ],
)
def test_special_cases(method, param, twin, run):
    options = SMALL | {"weighting": "uniform"}
    assert_same_weights(
        run(**options, method=method, param=param), run(**options, method=twin), 1e-6
    )


def test_fedntd_is_fedavg_with_two_classes(run):
    options = SMALL | {"data": clients([30, 12], classes=2)}
    assert_same_weights(run(**options, method="fedntd"), run(**options), 1e-6)


def test_fedlc_at_a_one_class_site_has_no_gradient_even_at_tau_zero(run):
    data = clients([10, 10]) | {"y": np.repeat([0, 1], 10)}
    options = SMALL | {"data": data, "method": "fedlc", "param": {"tau": 0}}
    assert_same_weights(run(**options), run(**options, lr=0.5))


@pytest.mark.parametrize("shape", [(6, 4), (4, 6)])
def test_the_decorrelation_penalty_follows_its_definition(shape):
    features = np.random.default_rng(0).normal(size=shape)
    m = np.corrcoef(features.T) * (shape[0] - 1)
    expected = (m[~np.eye(shape[1], dtype=bool)] ** 2).mean() / shape[0]
    assert correlation(torch.tensor(features)).item() == pytest.approx(expected)


def test_centralization_spares_only_one_value_slices():
    tensors = {"w": [[1.0, 3], [0, 8]], "b": [1.0, 5], "lone": [4.0], "column": [[1.0], [2]]}
    centred = centralize(unskew.Params.of({k: torch.tensor(v) for k, v in tensors.items()}))
    expected = tensors | {"w": [[-1, 1], [-4, 4]], "b": [-2, 2]}
    assert {name: tensor.tolist() for name, tensor in centred.named().items()} == expected


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize(
    ("method", "weighting", "mean"),
    [
        ("fedavg", "samples", 1),
        ("fedavg", "uniform", 2),
        ("fedacg", "samples", 1),
        ("gcfed", "samples", 1),
        ("feddyn", "uniform", 2),
        ("fedvarp", "uniform", 2),
        ("scaffold", "uniform", 2),
        ("fedsol", "samples", 1),
    ],
)
def test_buffers_are_averaged_and_never_corrected(method, weighting, mean, engine, run):
    x, y = np.repeat([[0.0], [4.0]], [30, 10], 0), np.arange(40) % 2
    weights = run(
        data={"x": x, "y": y, "client": x[:, 0], "x_test": x, "y_test": y},
        model=lambda *_: nn.Sequential(nn.BatchNorm1d(1, eps=1, momentum=1), nn.Linear(1, 2)),
        method=method,
        weighting=weighting,
        batch_size=10,
        rounds=3,
        **ENGINES[engine],
    ).state_dict()
    assert (weights["0.running_mean"].item(), weights["0.running_var"].item()) == (mean, 0)
    torch.testing.assert_close(weights["0.num_batches_tracked"], torch.tensor(9))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "gcfed", "param": "gc_target_layer=head"}, "'head' is in no.*fc2.weight"),
        ({"method": "feddyn", "param": "alpha=0"}, "'alpha' cannot be '0'.*greater than 0"),
        ({"method": "fedprox", "param": "muu=1"}, "Did you mean 'mu'"),
        ({"method": "scaffold", "param": "weighting=samples"}, "weighting=uniform only"),
        ({"method": "feddecorr", "param": "features=fc9_input"}, "fc2_input"),
    ],
)
def test_contradictions_are_refused_before_training(options, message, run, tmp_path):
    with pytest.raises(unskew.InputError, match=message):
        run(**options)
    assert not list(tmp_path.iterdir())
