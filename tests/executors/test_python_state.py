"""Whatever a step reads from Python, the default engine trains as the serial one does."""

import argparse
import itertools
import random
import time
from collections import namedtuple
from dataclasses import dataclass
from functools import partial
from types import ModuleType, SimpleNamespace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import unskew
from tests.helpers import assert_same_weights, clients
from unskew.core.python_state import PythonState
from unskew.models.python_ties import python_state
from unskew.models.zoo.dense import mlp_small

OPTIONS = {"data": clients([16, 16, 24], shape=(6,)), "rounds": 3, "batch_size": 8, "lr": 0.1}
LEVEL = 1.0
SETTINGS = ModuleType("settings")


@pytest.fixture(autouse=True)
def _replay_even_for_tiny_runs(monkeypatch):
    monkeypatch.setattr("unskew.executors.batched.replay.replayer.FEWEST_STEPS", 0)
    monkeypatch.setitem(globals(), "LEVEL", 1.0)


class Scaled(nn.Linear):
    def __init__(self, scale):
        super().__init__(6, 4)
        self.scale, self.calls = scale, 0

    def forward(self, x):
        return super().forward(x) * self.scale(self, x)


@dataclass
class Schedule:
    value: float = 1.0

    @property
    def now(self):
        return self.value


class Slotted:
    __slots__ = ("value",)


def of_a_global():
    return lambda: LEVEL, lambda value: globals().update(LEVEL=value)


def of_a_closure():
    level = 1.0

    def write(value):
        nonlocal level
        level = value

    return lambda: level, write


def of_a_class():
    class Base:
        value = 1.0

    class Child(Base):
        pass

    held = Child()
    return lambda: held.value, partial(setattr, Child, "value")


def of_attribute(held, name="value"):
    held.value = 1.0
    return lambda: getattr(held, name), partial(setattr, held, "value")


def of_a_module():
    SETTINGS.value = 1.0
    return lambda: SETTINGS.value, partial(setattr, SETTINGS, "value")


def of_item(held, key=0):
    return lambda held=held: held[key], partial(held.__setitem__, key)


def of_data():
    held = torch.ones(())
    return partial(torch.clone, held), lambda value: held.data.fill_(value)


PLACES = {
    "global": of_a_global,
    "closure": of_a_closure,
    "class": of_a_class,
    "property": lambda: of_attribute(Schedule(), "now"),
    "slot": lambda: of_attribute(Slotted()),
    "namespace": lambda: of_attribute(SimpleNamespace()),
    "arguments": lambda: of_attribute(argparse.Namespace()),
    "function": lambda: of_attribute(lambda: None),
    "layer": lambda: of_attribute(nn.Identity()),
    "module": of_a_module,
    "list": lambda: of_item([1.0]),
    "dict": lambda: of_item({"a": 1.0}, "a"),
    "array": lambda: of_item(np.ones(2)),
    "tensor": of_data,
}


@pytest.mark.parametrize("place", PLACES)
def test_a_change_is_seen_and_undone_wherever_the_value_lies(place):
    read, write = PLACES[place]()
    state = python_state(nn.Sequential(Scaled(lambda *_: read())))
    assert not (state.hidden or state.has_changed())
    write(0.5)
    assert state.has_changed() and read() == 0.5
    assert state.restore() and read() == 1
    assert not state.has_changed()


COUNT, RNG = itertools.count(), np.random.default_rng(0)


@pytest.mark.parametrize(
    "read",
    [
        lambda: next(COUNT),
        lambda: RNG.random(),
        lambda: np.random.rand(),
        lambda: random.random(),
        lambda: time.time(),
        lambda: open("level").read(),  # noqa: PTH123, SIM115
        RNG.random,
    ],
)
def test_state_that_cannot_be_watched_is_told(read):
    assert PythonState([read]).hidden


Pair = namedtuple("Pair", "a b")


class Ordinary(nn.Module):
    """What it does outside a pass is no part of a step."""

    def __init__(self):
        super().__init__()
        self.rng, self.sizes, self.activation = np.random.default_rng(0), Pair(6, 4), F.gelu
        self.layer0 = nn.Linear(6, 4)

    def describe(self):
        print(time.time())

    def forward(self, x):
        parts = []
        parts.append(self.activation(self.layer0(x)) / np.sqrt(self.sizes.a))
        return sum(parts)


def test_an_ordinary_module_keeps_its_fast_path(run):
    result = run(**OPTIONS, model=lambda *_: Ordinary(), loss=nn.CrossEntropyLoss(), workers=2)
    assert set(result.summary.plans.values()) - {"UNSKEW_CC is empty"} <= {"replayed", "stacked"}
    assert not [note for note in result.summary.notes if note.kind == "slow_path"]


def assert_as_serial(run, options, is_plain, **common):
    """`options` makes them anew for each run."""
    serial = run(**OPTIONS | common | options(), engine="serial")
    default = run(**OPTIONS | common | options(), workers=2)
    assert_same_weights(default, serial, 1e-5)
    assert default.test.loss == pytest.approx(serial.test.loss, abs=1e-5)
    assert ("plain" in default.summary.plans.values()) == is_plain


def scheduled(use):
    """The level holds still for a round, so that nothing at the start gives the schedule away."""
    read, write = of_attribute(Schedule(), "now")
    return use(read) | {"callback": lambda end: write(1 / end.round)}


def hooked(read):
    def build(*_):
        model = mlp_small((6,), 4)
        model.fc1.register_forward_hook(lambda layer, x, out: out * read())
        return model

    return {"model": build}


def in_a_layer_of_pytorch():
    loss = nn.CrossEntropyLoss()
    return {"loss": loss, "callback": lambda end: setattr(loss, "label_smoothing", end.round / 4)}


@pytest.mark.parametrize(
    "options",
    [
        partial(scheduled, lambda read: {"model": lambda *_: Scaled(lambda *_: read())}),
        partial(scheduled, lambda read: {"loss": lambda z, y: F.cross_entropy(z, y) * read()}),
        partial(scheduled, hooked),
        in_a_layer_of_pytorch,
    ],
    ids=["model", "loss", "forward hook", "library's loss"],
)
def test_a_schedule_by_round_stays_on_a_fast_path(options, run):
    assert_as_serial(run, options, False, model="logreg")


def counting(net, x):
    net.calls += net.training
    return 1 if net.calls < 9 else 0.2


def alternating(net, x):
    net.calls = 1 - net.calls
    return 1 + net.calls


def on_rare_rows(net, x):
    """Neither the first rows nor any trial's set it off."""
    if net.training and len(x) == 8 and x[-1, 0].item() == OPTIONS["data"]["x"][-1, 0]:
        net.calls += 1
    return 1 + net.calls


def from_round_two(late):
    def options():
        read, write = of_a_closure()
        scale = lambda net, x: late(net, x) if read() > 1 else 1  # noqa: E731
        return {"model": lambda *_: Scaled(scale), "callback": lambda end: write(2)}

    return options


def counting_loss():
    calls = []

    def loss(output, y):
        calls.append(1)
        return F.cross_entropy(output, y) / len(calls)

    return {"loss": loss, "model": "logreg"}


def counting_rule():
    class Counted(unskew.FedAvg):
        def direction(self, step, calls=[]):  # noqa: B006
            calls.append(1)
            return step.gradient() * (1 / len(calls))

    return {"method": Counted, "model": "logreg"}


def kept_by_the_factory():
    built = {}

    def build(*_):
        built["latest"] = Scaled(lambda net, x: 1 + net.calls)
        return built["latest"]

    return {"model": build, "callback": lambda end: setattr(built["latest"], "calls", end.round)}


def held_by_the_callers_module():
    torch.manual_seed(0)
    schedule = Schedule()
    mine = Scaled(lambda net, x: net.schedule.now)
    mine.schedule = schedule
    return {"model": lambda *_: mine, "callback": lambda end: setattr(schedule, "value", 0.5)}


def set_by_each_task():
    now = {}

    class BySite(unskew.FedAvg):
        @unskew.task
        def train(self, site, model):
            now["site"] = site.index
            return (yield unskew.Fit(model)).weights - model

    def loss(output, y):
        return F.cross_entropy(output, y) * now["site"]

    return {"method": BySite, "loss": loss, "model": "logreg"}


def of_model(scale, **more):
    return lambda: {"model": lambda *_: Scaled(scale), **more}


PLAIN = {
    "counter": of_model(counting),
    "counter, two fits a task": of_model(counting, method="ditto"),
    "counter, joint batches": of_model(counting, method="stratify", rounds=1),
    "switch": of_model(alternating),
    "counter on a branch": of_model(on_rare_rows, batch_size=8, epochs=3),
    "late counter": from_round_two(counting),
    "late noise": from_round_two(lambda net, x: 1 + torch.rand(())),
    "late NumPy": from_round_two(lambda net, x: 1 + np.random.rand()),
    "loss": counting_loss,
    "rule": counting_rule,
    "attribute": kept_by_the_factory,
    "schedule in the caller's module": held_by_the_callers_module,
    "set by each task": set_by_each_task,
}


@pytest.mark.parametrize("name", PLAIN)
def test_state_that_changes_within_a_round_takes_the_plain_loop(name, run):
    assert_as_serial(run, PLAIN[name], True)


def test_a_method_of_a_comparison_does_not_inherit_anothers_counter(compare, run):
    options = {"data": OPTIONS["data"], "rounds": 1, "lr": 0.1, "batch_size": 8, "per_round": 3}
    options |= of_model(counting)() | {"param": {"fedprox.mu": 0}}
    study = compare(**options, methods=["fedavg", "fedprox"], seeds=[0])
    first, second = (
        unskew.load(next(study.folder.glob(f"{name}*")), model=options["model"]).module.weight
        for name in ("fedavg", "fedprox")
    )
    torch.testing.assert_close(first, second)


def test_what_a_method_does_with_its_results_does_not_slow_its_steps(run):
    class Reports(unskew.FedAvg):
        def tables(self, state):
            print("finished at", time.time())
            return {}

    result = run(data=clients([20, 20]), model="logreg", method=Reports, rounds=1)
    assert "every step" not in result.summary.plans


def test_numpys_masked_constant_can_be_watched():
    """It is an array, but one that refuses to give its bytes."""
    state = PythonState([np.ma.masked])
    assert not state.has_changed() and not state.hidden
