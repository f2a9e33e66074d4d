"""Each habit of real models, held to plain PyTorch."""

import shutil
from dataclasses import dataclass
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from safetensors.torch import load_file
from torch import nn
from torch.utils.checkpoint import checkpoint

import unskew
from tests.helpers import assert_same_weights, cpu_plans
from tests.models.plain import (
    FULL_BATCHES,
    LABELS,
    NUMBERS,
    TOKENS,
    WIDTH,
    WORDS,
    Net,
    arrays,
    assert_same_state,
    seeded,
    trained,
)
from unskew import InputError
from unskew.core.fingerprint import rule_digest, settings_digest

pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit")


def direct(net, x):
    return net.head(x)


def through(net, x):
    return net.head(net.a(x).tanh())


def bag(net, x):
    return net.head(net.a(x).mean(1))


def square():
    return nn.Linear(WIDTH, WIDTH)


def renormed(net, x):
    net.head.weight.data = net.head.weight.data.renorm(2, 0, 0.3)
    return net.head(x)


def clamped_later(net, x):
    """The limit does not bind at the starting weights."""
    net.head.weight.data.clamp_(-0.41, 0.41)
    return net.head(3 * x)


def clamped_without_gradient(net, x):
    with torch.no_grad():
        net.head.weight.clamp_(min=0)
    return net.head(x)


def checkpointed(net, x):
    return net.head(checkpoint(lambda x: net.a(net.b(x).tanh()), x, use_reentrant=False))


def packed(net, x):
    lengths = (x != 0).sum(1).cpu()
    words = nn.utils.rnn.pack_padded_sequence(net.a(x), lengths, True, enforce_sorted=False)
    return net.head(net.b(words)[1][0])


def only_varied_rows(net, x):
    assert x.std(0).all()
    return net.head(x)


def normed():
    return nn.Sequential(square(), nn.BatchNorm1d(WIDTH))


EDITS = "changes its own weights"
# The inputs, the model, and why it takes the plain path.
MODELS = {
    "expanded buffer": (
        NUMBERS,
        lambda: Net(lambda n, x: n.head(x @ n.b), b=torch.randn(WIDTH).expand(WIDTH, WIDTH) / 3),
        None,
    ),
    "sliced buffer": (
        NUMBERS,
        lambda: Net(lambda n, x: n.head(x @ n.b), b=torch.randn(WIDTH, 2 * WIDTH)[:, ::2].t()),
        None,
    ),
    "sparse buffer": (
        NUMBERS,
        lambda: Net(lambda n, x: n.head((n.b @ x.T).T), b=torch.randn(WIDTH, WIDTH).to_sparse()),
        None,
    ),
    "sparse embedding": (WORDS, lambda: Net(bag, a=nn.Embedding(TOKENS, WIDTH, sparse=True)), None),
    "sparse lookup": (
        WORDS,
        lambda: Net(
            lambda n, x: n.head(F.embedding(x, n.a.weight, sparse=True).mean(1)),
            a=nn.Embedding(TOKENS, WIDTH),
        ),
        "sparse gradients",
    ),
    "max_norm": (WORDS, lambda: Net(bag, a=nn.Embedding(TOKENS, WIDTH, max_norm=0.5)), EDITS),
    "renormed": (NUMBERS, lambda: Net(renormed), EDITS),
    "clamped later": (NUMBERS, lambda: Net(clamped_later), EDITS),
    "clamped without gradient": (NUMBERS, lambda: Net(clamped_without_gradient), EDITS),
    "checkpointed": (NUMBERS, lambda: Net(checkpointed, a=square(), b=square()), "backward pass"),
    "scripted": (NUMBERS, lambda: torch.jit.script(normed().append(nn.Linear(WIDTH, 3))), None),
    "traced part": (NUMBERS, lambda: Net(through, a=torch.jit.trace(square(), NUMBERS)), None),
    "one-hot": (
        WORDS,
        lambda: Net(lambda n, x: n.head(F.one_hot(x - 1, WIDTH).mean(1, dtype=torch.float32))),
        None,
    ),
    "counts": (
        WORDS,
        lambda: Net(lambda n, x: n.head(x / 7 + n.a.weight[0]), a=nn.Embedding(1, WIDTH)),
        None,
    ),
    "packed": (WORDS, lambda: Net(packed, a=nn.Embedding(TOKENS, 4), b=nn.GRU(4, WIDTH)), None),
    "no constant rows": (NUMBERS, lambda: Net(only_varied_rows), None),
    "frozen in eval": (
        NUMBERS,
        lambda: Net(through, a=normed().append(nn.Dropout()).requires_grad_(False).eval()),
        None,
    ),
    "one layer in eval": (NUMBERS, lambda: Net(through, a=nn.BatchNorm1d(WIDTH).eval()), None),
}


@pytest.mark.parametrize("name", MODELS)
def test_it_trains_and_predicts_as_in_plain_pytorch(name, run):
    x, make, reason = MODELS[name]
    build = seeded(make)
    expected = trained(build(), lambda model: model(x))
    result = run(data=arrays(x), model=build, **FULL_BATCHES)
    assert_same_state(result.state_dict(), expected)
    assert reason is None or any(reason in note for note in result.summary.notes)
    found = unskew.load(result.folder, model=build).predict_proba(x.numpy())
    np.testing.assert_allclose(found, expected.eval()(x).softmax(1).detach(), atol=1e-4)


def test_a_model_that_a_loader_left_in_eval_trains_in_training_mode(run):
    build = seeded(lambda: Net(through, a=normed()).eval())
    expected = trained(build().train(), lambda model: model(NUMBERS))
    assert_same_state(run(data=arrays(NUMBERS), model=build, **FULL_BATCHES).state_dict(), expected)


@dataclass
class Scores:
    hidden: torch.Tensor
    scores: torch.Tensor


# Each must train as `direct` does, also where the last batch has one row.
ALIKE = {
    "tuple": lambda n, x: (n.head(x), n.head(x).flip(1)),
    "features first": lambda n, x: (x.sum(), x, n.head(x)),
    "dict": lambda n, x: {"other": n.head(x).flip(1), "logits": n.head(x)},
    "attribute": lambda n, x: SimpleNamespace(loss=None, logits=n.head(x)),
    "only field that fits": lambda n, x: Scores(x, n.head(x)),
    "squeezed": lambda n, x: n.head(x).squeeze(),
    "unflattened": lambda n, x: n.head(x)[..., None, None],
    "input changed in place": lambda n, x: n.head(x.mul_(2) / 2),
}


def test_habits_that_change_nothing(run):
    options = {"data": arrays(NUMBERS, sites=2), "method": "fedntd", "rounds": 1, "batch_size": 5}
    expected = run(**options, model=seeded(partial(Net, direct)))
    for forward in ALIKE.values():
        result = run(**options, model=seeded(partial(Net, forward)))
        assert_same_weights(result, expected, 1e-6)
        assert cpu_plans(result) == {"stacked"}


def test_one_logit_is_binary_cross_entropy(run):
    build, y = seeded(lambda: Net(lambda n, x: n.head(x)[:, 0], 1)), LABELS % 2
    expected = trained(build(), lambda m: m(NUMBERS), y.float(), F.binary_cross_entropy_with_logits)
    result = run(data=arrays(NUMBERS, y), model=build, **FULL_BATCHES)
    assert_same_state(result.state_dict(), expected)
    assert not any("sigmoid" in note for note in result.summary.notes)
    found = unskew.load(result.folder, model=build).predict_proba(NUMBERS.numpy())
    np.testing.assert_allclose(found[:, 1], expected(NUMBERS).sigmoid().detach(), atol=1e-5)
    squashed = seeded(lambda: Net(lambda n, x: n.head(x).sigmoid().squeeze(), 1))
    result = run(data=arrays(NUMBERS, y), model=squashed, rounds=1)
    assert any("sigmoid" in note for note in result.summary.notes)


def test_weight_decay_skips_only_what_has_no_gradient(run):
    """The gradient of `a` is zero, and that of `spare` is None."""
    build = seeded(lambda: Net(lambda n, x: n.head(x + 0 * n.a(x)), a=square(), spare=square()))
    expected = trained(build(), lambda model: model(NUMBERS), weight_decay=0.1)
    twice = arrays(NUMBERS.repeat(2, 1), LABELS.repeat(2), sites=2)
    result = run(data=twice, model=build, weight_decay=0.1, **FULL_BATCHES)
    assert_same_state(result.state_dict(), expected)
    assert cpu_plans(result) == {"stacked"}


@pytest.mark.parametrize(
    ("make", "method", "message"),
    [
        (
            lambda: Net(lambda n, x: {"a": n.head(x), "b": n.head(x)}),
            "fedavg",
            "could be its logits",
        ),
        (lambda: Net(lambda n, x: n.head(x).detach()), "fedavg", "backward pass failed"),
        (MODELS["scripted"][1], "stratify", "cannot do inside TorchScript"),
        (MODELS["scripted"][1], "feddecorr", "TorchScript hides"),
    ],
)
def test_what_cannot_work_is_refused(make, method, message, run):
    with pytest.raises(InputError, match=message):
        run(data=arrays(NUMBERS, sites=2), model=seeded(make), method=method, rounds=1)


def adapted(input_shape, num_classes):
    base = nn.Sequential(nn.Linear(WIDTH, 2000), nn.BatchNorm1d(2000), nn.Linear(2000, WIDTH))
    return Net(through, a=base.requires_grad_(False).eval())


def test_frozen_weights_are_stored_once_and_never_sent(run, tmp_path):
    options = {"data": arrays(NUMBERS, sites=2), "model": adapted, "rounds": 1, "seed": 3}
    result, other = run(**options, method="finetune"), run(**options)
    head = 4 * (WIDTH + 1) * 3
    assert other.cost.bytes_up == other.cost.bytes_down == 2 * head
    for file in (result.folder / "model.safetensors", result.folder / "sites/1.safetensors"):
        assert load_file(file).keys() == {"head.weight", "head.bias"}
    assert (result.folder / "frozen.safetensors").samefile(other.folder / "frozen.safetensors")

    whole = adapted(None, None)
    whole.load_state_dict(result.state_dict("1"))
    expected = whole(NUMBERS).softmax(1).detach()
    lone = shutil.copy(result.folder / "sites/1.safetensors", tmp_path)
    for place in ({"folder": result.folder, "site": 1}, {"folder": lone}):
        found = unskew.load(**place, model=adapted).predict_proba(NUMBERS.numpy())
        np.testing.assert_allclose(found, expected, atol=1e-6)
    with pytest.raises(InputError, match="frozen.safetensors is missing"):
        unskew.load(lone, model=seeded(partial(adapted, None, None)))
    again = run(**options | {"seed": 4, "lr": 1e-12}, init=other.folder / "model.safetensors")
    torch.testing.assert_close(again.state_dict(), other.state_dict())


def test_a_rerun_with_other_layers_or_arguments_is_refused(run, tmp_path):
    widths = [4]

    def build(input_shape, num_classes, rates):
        return nn.Sequential(nn.Linear(WIDTH, *widths), nn.Dropout(*rates), nn.Linear(*widths, 3))

    again = partial(run, data=arrays(NUMBERS), rounds=1, out=tmp_path / "same")
    assert_same_weights(*(again(model=partial(build, rates=[0.1])) for _ in range(2)))
    with pytest.raises(InputError, match="model's set of arguments has changed"):
        again(model=partial(build, rates=[0.2]))
    widths[0] = 5
    with pytest.raises(InputError, match="model's list of layers has changed"):
        again(model=partial(build, rates=[0.1]))


@pytest.mark.parametrize(
    "value",
    [
        np.float32,
        lambda n: np.array([n]),
        lambda n: torch.tensor([n]),
        lambda n: {"rates": [n]},
        lambda n: SimpleNamespace(rate=n),
        lambda n: (nn.ReLU, nn.GELU)[n],
        lambda n: (torch.relu, torch.tanh)[n],
        lambda n: (nn.ReLU(), nn.GELU())[n],
        lambda n: nn.Dropout(n),
    ],
)
def test_arguments_count_by_their_content(value):
    first, same, other = (settings_digest(partial(direct, x=value(n))) for n in (0, 0, 1))
    assert first == same != other


def test_rules_that_differ_in_a_list_are_checked_apart():
    assert rule_digest(partial(direct, x=[0])) != rule_digest(partial(direct, x=[1]))


def test_seeds_as_one_number_get_a_note(tmp_path):
    options = {"data": arrays(NUMBERS), "methods": "fedavg", "rounds": 1, "workers": 1}
    notes = unskew.compare(**options, seeds=3, out=tmp_path, quiet=True).summary.notes
    assert any("one run, with seed 3" in note for note in notes)
