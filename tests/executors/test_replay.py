"""Steps that are recorded and replayed in C, against PyTorch running them itself."""

import itertools
from contextlib import suppress
from functools import cache
from unittest import mock

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import unskew
from tests.executors.test_native import pytestmark  # noqa: F401
from tests.helpers import assert_same_weights, clients
from unskew.core.errors import Interrupted
from unskew.engines.local import LocalEngine
from unskew.executors.batched.native import compiler
from unskew.executors.batched.replay import replayer
from unskew.executors.batched.replay.job import ReplayJob

DATA = clients([40, 19, 17])
OPTIONS = {"data": DATA, "model": "mlp-small", "rounds": 2, "batch_size": 16, "lr": 0.05}
OPTIONS |= {"device": "cpu", "epochs": 1, "optimizer": "sgd"}


@pytest.fixture(autouse=True)
def _even_for_tiny_runs(monkeypatch):
    monkeypatch.setattr("unskew.executors.batched.replay.replayer.FEWEST_STEPS", 0)
    monkeypatch.setattr("unskew.executors.batched.native.conv_pool.LEAST_PRODUCTS", 0)


def paths(result):
    plans = result.summary.plans.items()
    return {path for name, path in plans if not name.endswith(("convolutions", "unless replayed"))}


def assert_replayed_rightly(run, tolerance=2e-5, **options):
    replayed, serial = run(**OPTIONS | options), run(**OPTIONS | options, engine="serial")
    assert paths(replayed) == {"replayed"}
    assert_same_weights(replayed, serial, tolerance)
    assert replayed.cost == serial.cost
    assert replayed.metrics[-1]["train_loss"] == pytest.approx(
        serial.metrics[-1]["train_loss"], 1e-4
    )


def chain(*layers):
    return nn.Sequential(*layers, nn.Flatten(), nn.LazyLinear(4))


def dense(*layers):
    return chain(nn.Flatten(), nn.Linear(64, 70), *layers)


class Own(nn.Module):
    def __init__(self):
        super().__init__()
        self.a, self.b = nn.Linear(64, 20), nn.Linear(10, 4, bias=False)
        self.frozen = nn.Linear(20, 20).requires_grad_(False)
        self.scale = nn.Parameter(torch.ones(10))

    def forward(self, x):
        h = self.a(x.view(len(x), -1))
        h = h + self.frozen(h).sigmoid()
        h[:, 3] *= 2
        left, right = h.chunk(2, 1)
        return self.b(F.normalize(left) * self.scale + right.softmax(1) * torch.tensor(0.5))


MODELS = {
    "own": Own,
    "smooth": lambda: dense(nn.Tanh(), nn.GELU(), nn.SiLU(), nn.ELU(), nn.Softplus()),
    "dropout": lambda: dense(nn.Dropout(0.3), nn.LeakyReLU(), nn.Dropout(0.1, inplace=True)),
    "norms": lambda: dense(nn.LayerNorm(70), nn.ReLU(inplace=True), nn.BatchNorm1d(70)),
    "pooled": lambda: chain(
        *(nn.Conv2d(1, 4, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Conv2d(4, 5, 3, padding=1), nn.MaxPool2d(2)),
    ),
    "strided": lambda: chain(
        *(nn.Conv2d(1, 3, 2, padding=(2, 1)), nn.Dropout2d(0.2), nn.MaxPool2d(3)),
        nn.Conv2d(3, 2, (2, 3), stride=(1, 2), padding=2, dilation=(2, 1), bias=False),
    ),
}


@pytest.mark.parametrize("name", MODELS)
def test_a_users_module(name, run):
    assert_replayed_rightly(run, model=lambda *_: MODELS[name](), momentum=0.5, lr=0.01)


def test_with_narrower_vectors(run, monkeypatch):
    monkeypatch.setitem(compiler.INSTRUCTIONS, "AVX512", compiler.INSTRUCTIONS["AVX2"])
    monkeypatch.setattr(compiler, "build", cache(compiler.build.__wrapped__))
    assert_replayed_rightly(run, model=lambda *_: MODELS["own"]())
    assert_replayed_rightly(run, model=lambda *_: MODELS["pooled"]())


@pytest.mark.parametrize(
    "method",
    ["fedprox", "scaffold", "feddyn", "fedntd", "fedlc", "feddecorr", "gcfed", "stratify-single"],
)
def test_a_methods_rule(method, run):
    assert_replayed_rightly(run, method=method, batch_size=1 if "single" in method else 16)


@pytest.mark.parametrize(
    "options",
    [
        {"momentum": 0.9, "weight_decay": 0.1, "lr_decay": 0.5},
        {"optimizer": "adam", "lr": 1e-3, "weight_decay": 0.1, "method": "scaffold"},
        {"optimizer": "amsgrad", "lr": 1e-3, "epochs": 3},
        {"augment": True},
    ],
)
def test_the_training_options(options, run):
    assert_replayed_rightly(run, **options)


def test_the_bits_depend_neither_on_the_cores_nor_on_a_stop_within_a_fit(
    run, tmp_path, monkeypatch
):
    options = OPTIONS | {"model": lambda *_: MODELS["norms"](), "momentum": 0.9, "epochs": 2}
    whole = run(**options, workers=2)
    calls, advance = itertools.count(1), ReplayJob.advance

    def stopping(job, runner):
        if job.remaining > 2 and next(calls) == 6:
            raise Interrupted
        advance(job, runner)

    monkeypatch.setattr(ReplayJob, "advance", stopping)
    monkeypatch.setattr("unskew.executors.batched.replay.replayer.MOST_STEPS_AT_ONCE", 3)
    for name in ("INTERVAL_SECONDS", "SLICE_SECONDS", "WORK_PER_SAVING"):
        monkeypatch.setattr(f"unskew.executors.journal.{name}", 0)
    options |= {"out": tmp_path / "stopped", "checkpoint_every": 1}
    with suppress(Interrupted, KeyboardInterrupt):
        run(**options)
    assert list((tmp_path / "stopped").rglob("*.job"))
    assert_same_weights(run(**options), whole)


class ManyLosses(unskew.FedAvg):
    def direction(self, step):
        def loss(out):
            z, y, weights = out.logits, step.y, torch.tensor([1, 2, 0.5, 0])
            return (
                F.cross_entropy(z, y, weights, label_smoothing=0.1)
                + F.cross_entropy(z, y, ignore_index=2, reduction="none").square().mean()
                + F.kl_div(z.log_softmax(1), step.predict(step.start).softmax(1), reduction="sum")
                + (z.max(1).values - z[torch.arange(len(y)), y]).mean()
                + F.smooth_l1_loss(F.pad(z, (1, -1)), F.relu6(z)) * weights[y].mean()
                + z.std(1).max()
            )

        return step.gradient(loss)


def test_a_users_losses(run):
    assert_replayed_rightly(run, method=ManyLosses)


NOW = {}


class Annealed(unskew.FedAvg):
    def round(self, model, fed):
        NOW["scale"] = 1 if fed.round < 2 else 3
        return super().round(model, fed)

    def direction(self, step):
        return step.gradient() * NOW["scale"]


def test_a_global_may_change_between_rounds(run):
    assert_replayed_rightly(run, method=Annealed, rounds=3)


def test_a_users_model_or_loss_may_read_a_global_under_a_built_in_rule(run):
    now = {"scale": 1.0}

    class Scaled(nn.Linear):
        def forward(self, x):
            return super().forward(x.flatten(1)) * now["scale"]

    def anneal(end):
        now["scale"] = 1.0 if end.round == 3 else 0.5**end.round

    def loss(output, y):
        return F.cross_entropy(output, y) * now["scale"]

    assert_replayed_rightly(run, model=lambda *_: Scaled(64, 4), callback=anneal, rounds=3)
    assert_replayed_rightly(run, loss=loss, callback=anneal, rounds=3)


class Plain(nn.Linear):
    def forward(self, x):
        return F.relu(super().forward(x.flatten(1)))


@pytest.mark.parametrize(
    "options",
    [{"method": "fedprox+localgc"}, {"model": lambda *_: Plain(64, 4)}, {"method": ManyLosses}],
)
def test_code_without_state_is_not_recorded_again_in_each_round(options, run, monkeypatch):
    spied = mock.Mock(wraps=replayer.record_step)
    monkeypatch.setattr("unskew.executors.batched.replay.replayer.STEPS_PER_RECORDING", 0)
    monkeypatch.setattr(replayer, "record_step", spied)
    run(**OPTIONS | options | {"rounds": 1})
    in_one_round = spied.call_count
    run(**OPTIONS | options | {"rounds": 4})
    assert spied.call_count == 2 * in_one_round > 0


class PeeksAtShortBatches(unskew.FedAvg):
    def direction(self, step):
        return step.gradient() * (1 if len(step.x) in (8, 16) else 1 + step.y.tolist()[0])


class Sorts(unskew.FedAvg):
    def direction(self, step):
        return step.gradient(lambda out: out.logits.sort(1).values[:, 0].mean())


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"method": PeeksAtShortBatches}, "it reads a tensor's values in Python"),
        ({"method": Sorts}, "it uses sort"),
    ],
)
def test_what_a_recording_would_get_wrong_is_left_to_pytorch(options, reason, run):
    result = run(**OPTIONS | options)
    assert reason in paths(result)
    assert_same_weights(result, run(**OPTIONS | options, engine="serial"), 1e-4)


def test_a_wrong_instruction_is_caught(run, monkeypatch):
    from unskew.executors.batched.replay.primitives import PRIMITIVES

    monkeypatch.setitem(PRIMITIVES, "exp", PRIMITIVES["abs"])
    assert paths(run(**OPTIONS)) == {"stacked", "the faster way gave another result"}


def test_without_a_compiler_the_sites_are_stacked(run, monkeypatch):
    monkeypatch.setenv("UNSKEW_CC", "")
    assert paths(run(**OPTIONS)) == {"stacked", "UNSKEW_CC is empty"}


@pytest.mark.parametrize(
    "options",
    [
        {"momentum": 0.5},
        {"optimizer": "adam", "param": {"optimizer_state": "travelling", "clip": 0.1}},
    ],
)
def test_visits_run_as_one_give_the_bits_and_the_cost_of_an_ask_for_each(options, run, monkeypatch):
    options = OPTIONS | options | {"method": "stratify-single", "batch_size": 1, "lr": 1e-3}
    options |= {"model": lambda *_: MODELS["dropout"]()}
    asks, ask = [], LocalEngine.ask
    monkeypatch.setattr(LocalEngine, "ask", lambda *all_: asks.append(1) or ask(*all_))
    monkeypatch.setattr("unskew.engines.relay.MOST_STEPS", 20)
    relayed = run(**options)
    assert len(asks) == 2  # the census, and the visit on which the rule is checked
    monkeypatch.setattr(LocalEngine, "relay", lambda *_: None)
    asked = run(**options)
    assert_same_weights(relayed, asked)
    assert relayed.cost == asked.cost
    assert relayed.metrics[-1]["train_loss"] == asked.metrics[-1]["train_loss"]


def test_a_replay_leaves_the_processor_counting_the_tiniest_numbers(run):
    assert paths(run(**OPTIONS, workers=1)) == {"replayed"}
    tiny = torch.tensor(1e-37) / 100
    assert (tiny * 100).item() == pytest.approx(1e-37, rel=1e-3, abs=0)
