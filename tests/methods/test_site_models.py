"""Split, local and clustered models: their invariants, and what they refuse."""

import numpy as np
import pytest
import torch
from torch import nn

import unskew
from tests import nets
from tests.helpers import all_weights, assert_same_weights, clients
from unskew.methods.catalogue import METHODS
from unskew.models.inspection import inspect_module

OPTIONS = {"data": clients([17, 12, 9]), "model": nets.batch_norm_doubles, "rounds": 2}
OPTIONS |= {"batch_size": 8, "lr": 0.05, "momentum": 0.9, "weight_decay": 0.01, "eval_every": 0}


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    folder = tmp_path_factory.mktemp("base")
    return {
        name: unskew.run(**OPTIONS, method=name, out=folder / name, quiet=True, workers=1)
        for name in ("fedavg", "local")
    }


def assert_close(first, second):
    torch.testing.assert_close(first, second, rtol=0, atol=1e-10)


@pytest.mark.parametrize(
    ("method", "param"),
    [
        ("moon", {"mu": 0}),
        ("fedsam", {"rho": 0}),
        ("fedrs", {"alpha": 1}),
        ("fedrod", {"gamma": 0}),
        ("ditto", {}),
        ("apfl", {}),
        ("fedala", {"ala_lr": 0, "max_passes": 1}),
        ("ifca", {"clusters": 1}),
    ],
)
def test_the_servers_model_is_fedavgs(method, param, base, run):
    result = run(**OPTIONS, method=method, param=param)
    found = result.state_dict("0" if method == "ifca" else None)
    assert_close(found, base["fedavg"].state_dict())


@pytest.mark.parametrize(
    ("method", "param"), [("ditto", {"lam": 0}), ("apfl", {"alpha": 1, "adaptive": False})]
)
def test_the_sites_models_are_locals(method, param, base, run):
    result = run(**OPTIONS, method=method, param=param)
    for site in "012":
        assert_close(result.state_dict(site), base["local"].state_dict(site))


def test_fednova_with_equal_steps_and_cfl_without_a_split_are_fedavg(run):
    options = OPTIONS | {"steps": 2, "weighting": "uniform"}
    expected = run(**options, method="fedavg").state_dict()
    assert_close(run(**options, method="fednova").state_dict(), expected)
    unsplit = run(**options, method="cfl", param={"eps1": 0, "warmup": 0})
    assert_close(unsplit.state_dict("1"), expected)
    assert any("never split. The shortest mean update" in note for note in unsplit.summary.notes)


def test_fedbn_keeps_all_of_batchnorm_and_nothing_else(run):
    result = run(**OPTIONS, method="fedbn")
    first, second = result.state_dict("0"), result.state_dict("2")
    differ = {name for name in first if not torch.equal(first[name], second[name])}
    assert differ == {name for name in first if name.startswith(("1.", "6."))}
    assert result.cost.bytes_up == 6 * sum(first[name].nbytes for name in first.keys() - differ)


def test_fedrep_without_head_epochs_is_fedbabu_before_tuning(run):
    rep = run(**OPTIONS, method="fedrep", param={"head_epochs": 0}).state_dict("0")
    assert_close(rep, run(**OPTIONS, method="fedbabu", param={"tune_epochs": 1}).state_dict())


@pytest.mark.parametrize("method", ["fedala+finetune", "ifca"])
def test_scoring_changes_nothing_and_costs_nothing(method, run):
    options = OPTIONS | {"method": method, "per_round": 2, "rounds": 3}
    scored, unscored = run(**options | {"eval_every": 1}), run(**options)
    assert_same_weights(scored, unscored)
    assert scored.cost == unscored.cost


def in_groups(groups):
    """Two sites in each group. The groups give the same inputs different labels."""
    rng = np.random.default_rng(0)
    client = np.repeat(np.arange(2 * groups), 30)
    kind = rng.integers(3, size=len(client))
    x = (3 * np.eye(3)[kind] + 0.1 * rng.normal(size=(len(kind), 3))).astype(np.float32)
    data = {"x": x, "y": (kind + client // 2) % 3, "client": client}
    return {"data": data, "model": "logreg", "epochs": 2, "lr": 0.3, "momentum": 0, "eval_every": 0}


@pytest.mark.parametrize(
    ("method", "groups", "param"),
    [
        ("ifca", 2, {"clusters": 4}),
        ("cfl", 3, {"warmup": 1, "eps1": 9, "eps2": 0}),
        ("cfl+fedavgm", 3, {"warmup": 1, "eps1": 9, "eps2": 0}),
    ],
)
def test_clusters_find_the_groups(method, groups, param, run):
    result = run(**in_groups(groups), method=method, param=param, rounds=6, weighting="uniform")
    assert np.array_equal(
        result.summary.collaboration, np.kron(np.eye(groups), np.full((2, 2), 0.5))
    )
    assert result.test.accuracy == 1


def test_ifcas_padded_sums_serve_another_parts_replies(run):
    options = OPTIONS | {"method": "fedexp+ifca", "param": {"clusters": 3}}
    found = [all_weights(run(**options, secure_aggregation=masked)) for masked in (True, False)]
    floats = [{k: v for k, v in own.items() if v.is_floating_point()} for own in found]
    torch.testing.assert_close(*floats, rtol=0, atol=1e-8)


class Nested(nn.Module):
    def __init__(self):
        super().__init__()
        self.fc10 = nn.Linear(4, 3)  # registered first and called last
        self.fc1 = nn.Sequential(nn.Linear(4, 4, bias=False), nn.BatchNorm1d(4, affine=False))
        self.middle = nn.Linear(4, 4, bias=False)

    def forward(self, x):
        return self.fc10(self.middle(self.fc1(x)))


@pytest.mark.parametrize(
    ("head", "modules"),
    [
        ("", {"fc10"}),
        (2, {"fc10", "middle"}),
        ("2", {"fc10", "middle"}),
        ("fc1", {"fc1.0", "fc1.1"}),
        ("fc1.0, middle", {"fc1.0", "middle"}),
    ],
)
def test_the_head(head, modules):
    found = METHODS["fedper"](head=head).head_of(
        inspect_module(Nested(), [torch.randn(3, 4)], 3)[0]
    )
    assert found == {name for name in Nested().state_dict() if name.rpartition(".")[0] in modules}


def tied(shape, classes):
    first, second = nn.Linear(64, classes), nn.Linear(classes, classes)
    second.bias = first.bias
    return nn.Sequential(nn.Flatten(), first, second)


def no_linear(shape, classes):
    return nn.Sequential(nn.Conv2d(1, 2, 1), nn.Conv2d(2, classes, 8), nn.Flatten())


def rectified(shape, classes):
    return nn.Sequential(nets.vector_net(shape, classes), nn.ReLU(inplace=True))


@pytest.mark.parametrize(
    ("method", "model", "param", "reason"),
    [
        ("fedper", nets.vector_net, {"head": "fc"}, "no module 'fc' .*'fc2', 'fc1'.* 'conv1'"),
        ("fedper", nets.vector_net, {"head": 9}, "of which there are 3"),
        ("fedrep", "logreg", {}, "leaves no body"),
        ("fedala", tied, {}, "share 1.bias"),
        ("lg-fedavg", no_linear, {}, "no nn.Linear"),
        ("fedbn", nets.vector_net, {}, "--norm batch"),
        ("fedrod", rectified, {}, "output of its last nn.Linear"),
        ("fedproto", nets.vector_net, {"features": "fc1_input"}, "fc2_input only"),
        ("pfedme", "logreg", {"personal_lr": 0.2}, "under 2"),
        ("cfl", "logreg", {}, "Drop --per-round"),
    ],
)
def test_refusals(method, model, param, reason, run):
    with pytest.raises(unskew.InputError, match=reason):
        run(**OPTIONS | {"model": model}, method=method, param=param, per_round=2)


def test_tuning_stops_early_and_keeps_the_best_model(run):
    options = OPTIONS | {"method": "finetune", "model": "logreg", "data": clients([40, 30])}
    options |= {"momentum": 0, "weight_decay": 0}
    stopped = run(**options, param={"tune_epochs": 50, "patience": 2, "tune_lr": 1e-30})
    untuned = run(**options | {"method": "fedavg", "validation_fraction": 0.2})
    assert stopped.cost.gradient_samples == 2 * untuned.cost.gradient_samples
    tuned = run(**options, param={"tune_epochs": 6, "patience": 2, "tune_lr": 0.05})
    losses = [[site.validation.loss for site in result.sites] for result in (tuned, untuned)]
    assert (np.less_equal(*losses)).all() and np.less(*losses).any()
