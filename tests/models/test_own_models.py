"""Users' modules work unedited, and the default engine never changes their mathematics."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from safetensors.torch import save_model
from torch import nn

from tests import nets
from tests.helpers import assert_same_weights, clients
from unskew import InputError


class Custom(nn.Module):
    def __init__(self, forward, **layers):
        super().__init__()
        self.head = nn.Linear(64, 4)
        for name, layer in layers.items():
            self.add_module(name, layer)
        self.register_buffer("level", torch.zeros(()))
        self.body = lambda x: forward(self, x)  # a closure, which a deep copy would break

    def forward(self, x):
        return self.head(self.body(x).reshape(len(x), -1))


def reassigned_buffer(net, x):
    if net.training:
        net.level = 0.9 * net.level + 0.1 * x.mean()
    return x - net.level


def changed_after_relu(net, x):
    x = F.relu(net.conv(x))
    return F.max_pool2d(x.clone().neg_(), 2) + F.max_pool2d(x, 2)


def conv(**options):
    return nn.Conv2d(1, 4, 3, padding=1, **options)


MODELS = {
    "residual, in place": (
        "stacked",
        lambda: Custom(lambda n, x: n.b(n.a(x).relu_()).add_(x), a=conv(), b=nn.Conv2d(4, 1, 1)),
    ),
    "group norm": (
        "stacked",
        lambda: Custom(
            lambda n, x: n.a(x),
            a=nn.Sequential(
                conv(stride=2, padding_mode="reflect"),
                nn.GroupNorm(2, 4),
                nn.Conv2d(4, 4, 1, groups=2),
                nn.Dropout2d(0.3),
            ),
        ),
    ),
    "frozen convolution": (
        "stacked",
        lambda: Custom(lambda n, x: F.avg_pool2d(n.a(x), 2), a=conv().requires_grad_(False)),
    ),
    "two poolings": ("stacked", lambda: Custom(changed_after_relu, conv=conv())),
    "weight norm": (
        None,
        lambda: Custom(
            lambda n, x: n.a(x), a=nn.utils.parametrizations.weight_norm(nn.Linear(8, 8))
        ),
    ),
    "spectral norm": (
        None,
        lambda: Custom(
            lambda n, x: n.a(x), a=nn.utils.parametrizations.spectral_norm(nn.Linear(8, 8))
        ),
    ),
    "lazy layer": ("stacked", lambda: Custom(lambda n, x: n.a(x), a=nn.LazyLinear(8))),
    "reassigned buffer": ("stacked", lambda: Custom(reassigned_buffer)),
    "cumulative batch norm": (
        "threaded",
        lambda: Custom(lambda n, x: n.a(x), a=nn.BatchNorm2d(1, momentum=None)),
    ),
    "branch on data": ("threaded", lambda: Custom(lambda n, x: x if x.sum() > 0 else -x)),
    "lstm": (None, lambda: Custom(lambda n, x: n.a(x[:, 0])[0], a=nn.LSTM(8, 8, batch_first=True))),
    "transformer": (
        "plain",
        lambda: Custom(
            lambda n, x: n.a(x[:, 0]), a=nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
        ),
    ),
    "own noise": ("plain", lambda: Custom(lambda n, x: x + torch.randn_like(x))),
    "numpy noise": ("plain", lambda: Custom(lambda n, x: x * np.random.rand())),
}


@pytest.mark.parametrize("name", MODELS)
def test_engines_agree(name, run):
    path, build = MODELS[name]
    options = {"data": clients([20, 9, 33, 14, 17]), "rounds": 2, "batch_size": 8, "workers": 2}
    serial, tuned = (run(**options, model=lambda *_: build(), engine=e) for e in ("serial", "auto"))
    assert_same_weights(tuned, serial, 1e-5)
    assert tuned.test.loss == pytest.approx(serial.test.loss, abs=1e-5)
    assert path in (None, *tuned.summary.plans.values())


@pytest.mark.parametrize("model", ["mlp", "cnn", "simple-cnn"])
def test_engines_agree_on_the_papers_models(model, run):
    options = {"data": clients([70, 64, 40], shape=(1, 16, 16)), "rounds": 1, "batch_size": 64}
    serial, tuned = (run(**options, model=model, engine=e) for e in ("serial", "auto"))
    assert_same_weights(tuned, serial, 1e-5)
    assert "plain" not in tuned.summary.plans.values()


@pytest.mark.parametrize("model", ["mlp", "simple-cnn"])
def test_bf16_stays_near_fp32(model, run):
    full, mixed = (run(model=model, rounds=2, precision=p) for p in ("fp32", "bf16"))
    assert 0 < abs(mixed.test.loss - full.test.loss) < 0.02
    assert set(mixed.summary.plans.values()) <= {"stacked", *full.summary.plans.values()}


def test_a_module_that_the_caller_keeps_is_left_alone(run):
    mine = nets.batch_norm_net((1, 8, 8), 10)
    before = {name: tensor.clone() for name, tensor in mine.state_dict().items()}
    options = {"model": lambda *_: mine, "rounds": 2, "workers": 2}
    assert_same_weights(run(**options), run(**options, engine="serial"), 1e-4)
    torch.testing.assert_close(mine.state_dict(), before, rtol=0, atol=0)
    assert mine.training


def test_init_sets_frozen_and_shared_weights(run, tmp_path):
    source = nets.awkward_net((5,), 2)
    save_model(source, tmp_path / "w.safetensors")
    data = (np.arange(200).reshape(40, 5) % 12, np.arange(40) % 2)
    options = {"data": data, "clients": 2, "model": nets.awkward_net, "rounds": 1, "lr": 1e-12}
    weights = run(**options, init=tmp_path / "w.safetensors").state_dict()
    torch.testing.assert_close(weights, dict(source.state_dict()))
    with pytest.raises(InputError, match="does not fit the model: it lacks fc1.weight"):
        run(init=tmp_path / "w.safetensors")


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (lambda shape, classes: nn.Linear(5, classes), "failed on a.*batch of shape"),
        (lambda *_: nn.Sequential(nn.Flatten(), nn.Linear(64, 3)), "each of the 10 classes"),
        (lambda: None, "called as FUNC"),
        (lambda *_: "net", "Return an nn.Module"),
        (lambda *_: nn.Flatten(), "no trainable"),
        (nn.Linear(1, 1), "not a function"),
        ("simple_cnn", "Did you mean 'simple-cnn'"),
        ("nowhere.py:net", "does not exist"),
        (f"{nets.__file__}:vector", "Did you mean 'vector_net'"),
    ],
)
def test_bad_models_name_the_cause(model, message, run):
    with pytest.raises(InputError, match=message):
        run(model=model)
