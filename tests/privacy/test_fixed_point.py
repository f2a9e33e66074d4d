"""Replies as words: what survives, what is refused, and that simulated runs keep their weights."""

import math
from fractions import Fraction
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import unskew
from tests import nets
from tests.contract.test_contract import quick
from tests.helpers import all_weights, clients
from unskew.core.errors import Diverged, InputError
from unskew.core.params import Params
from unskew.core.weights import Update, Weights
from unskew.federation.aggregators.fixed_point import FixedPointAggregator
from unskew.federation.aggregators.plain import PlainAggregator
from unskew.methods.catalogue import METHODS, find_method

INITIAL = Weights(
    Params.of({"w": torch.zeros(2)}),
    {"mask": torch.tensor([0, -math.inf, -3e38]), "steps": torch.tensor(0)},
)
AGGREGATOR = FixedPointAggregator(SimpleNamespace(names="abc", initial=INITIAL))
SHARES = {0: 0.5, 1: 0.25, 2: 0.25}
SECURE = {"data": clients([17, 40, 5]), "rounds": 2, "secure_aggregation": True}
SUM_ONLY = [name for name, kind in METHODS.items() if kind.needs_only_sums()]


def combined(replies, shares=None):
    messages = {
        s: AGGREGATOR.encode(r, s, shares[s] if shares else 1) for s, r in enumerate(replies)
    }
    return AGGREGATOR.combine(messages, shares)


def test_small_and_large_values_both_survive():
    mean = combined([torch.tensor([1e-7, 1000, -1000])] * 3, SHARES)
    assert mean.tolist() == pytest.approx([1e-7, 1000, -1000], rel=0, abs=3 * 2**-41)


@given(st.lists(st.floats(-1e40, 1e40), min_size=3, max_size=3))
def test_doubles_add_up_exactly_but_for_one_rounding(values):
    exact = float(sum(map(Fraction, values)))
    number, array = combined([(value, np.array([[value]])) for value in values])
    assert number == array[0, 0] == pytest.approx(exact, rel=2**-52, abs=3 * 2**-97)


@given(st.lists(st.integers(-(2**61), 2**61), min_size=3, max_size=3))
def test_whole_numbers_add_up_exactly(values):
    total = combined([{"array": np.array([v]), "number": v << 90, "none": None} for v in values])
    assert total["array"].dtype == np.int64
    assert (total["array"][0], total["number"]) == (sum(values), sum(values) << 90)


def test_a_mean_of_numbers_and_arrays_is_the_plain_one():
    replies = [(n, np.array([n, 2 * n]), torch.tensor(float(n))) for n in (4, 8, 0)]
    for number, array, tensor in (
        combined(replies, SHARES),
        PlainAggregator().combine(dict(enumerate(replies)), SHARES),
    ):
        assert (number, array.tolist(), tensor) == (4, [4, 8], 4)


def test_constant_buffers_come_back_whole_and_counters_take_the_rounded_mean():
    replies = [
        Update(INITIAL.params + n, INITIAL.buffers | {"steps": torch.tensor(n)}) for n in (1, 2, 7)
    ]
    mean = combined(replies, SHARES)
    assert mean.params.layout is INITIAL.params.layout
    assert mean.params.flat.tolist() == [2.75, 2.75]
    torch.testing.assert_close(mean.buffers, INITIAL.buffers | {"steps": torch.tensor(3)})


@pytest.mark.parametrize(
    "value",
    [
        torch.tensor([0, 2**22 / 3 + 1]),
        torch.tensor([0, math.nan]),
        np.array([-math.inf]),
        np.array([2**62]),
        1e48,
    ],
)
def test_a_value_that_could_wrap_is_divergence_and_is_never_clipped(value):
    with pytest.raises(Diverged) as raised:
        AGGREGATOR.encode(value, 1, 1)
    assert raised.value.site == "b"


def test_text_and_unlike_replies_are_refused():
    with pytest.raises(InputError, match="holds a str"):
        combined(["a patient"] * 3)
    with pytest.raises(InputError, match="differ in their keys"):
        combined([{"x": 1}, {"x": 1}, {"y": 1}])


def test_the_methods_that_need_single_replies_are_found():
    refused = "fedvarp fedamd bvr-lsgd stratify stratify-single pfedjs fedcollab race pfedgraph"
    assert not {*refused.split(), "pfedsv", "ce"} & set(SUM_ONLY)
    assert {"local", "finetune", "scaffold", "fedpage", "minibatch-sgd", "gcfed"} <= set(SUM_ONLY)
    assert find_method("fedprox+finetune").needs_only_sums()
    assert find_method("fedprox+fedvarp").needs_only_sums() is False


def test_a_declaration_is_inherited_until_server_code_changes(run):
    class Tuner:
        def ask(self):
            return 0.5

    class OtherSteps(unskew.FedAvg):
        def direction(self, step):
            return step.gradient() * 2

    class Tuned(unskew.FedAvg):
        def round(self, model, fed):
            update = self.mean_update(model, fed)
            return model + update.with_params(update.params * Tuner().ask())

    class Mixed(OtherSteps, METHODS["fedvarp"]):
        pass

    assert [kind.needs_only_sums() for kind in (OtherSteps, Tuned, Mixed)] == [True, None, False]
    assert run(**SECURE, method=Tuned).status == "finished"


@pytest.mark.parametrize("method", SUM_ONLY)
def test_a_simulation_gives_the_plain_weights(method, run):
    options = SECURE | quick(method)
    options["model"] = nets.batch_norm_doubles if method == "fedbn" else nets.layer_norm_net
    secure, plain = run(**options), run(**options | {"secure_aggregation": False})
    assert secure.status == "finished"
    torch.testing.assert_close(all_weights(secure), all_weights(plain), rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"method": "fedvarp"}, "fedvarp reads single sites' replies"),
        ({"per_round": 2}, "Drop --per-round"),
        ({"data": clients([9, 9])}, "3 or more sites"),
    ],
)
def test_what_masks_cannot_protect_is_refused_before_training(options, reason, run, tmp_path):
    with pytest.raises(InputError, match=reason):
        run(**SECURE | options)
    assert not any(tmp_path.iterdir())


def _each_update(method, model, fed):
    return fed.ask(method.train, fed.sites, model)


def test_an_own_method_gets_it_by_using_mean(run):
    class Halved(unskew.Method):
        def round(self, model, fed):
            assert fed.secure
            return model.with_params(model.params + fed.mean(self.ones, fed.sites, model) / 2)

        @unskew.task
        def ones(self, site, model):
            return model.params.zeros() + 1

    class Curious(unskew.FedAvg):
        def round(self, model, fed):
            return model + _each_update(self, model, fed)[0]

    class Mislabelled(Curious):
        sum_only = True

    class Choosy(unskew.FedAvg):
        def round(self, model, fed):
            return model + fed.mean(self.train, [0, 1], model)

    assert run(**SECURE, method=Halved).cost.bytes_up > 0
    for kind, reason in [
        (Curious, "would leave unmasked"),
        (Mislabelled, "would leave unmasked"),
        (Choosy, "must go to all the sites"),
    ]:
        with pytest.raises(InputError, match=reason):
            run(**SECURE, method=kind)


def test_a_diagnosis_is_refused(tmp_path):
    (tmp_path / "study.toml").write_text('data = "digits"\nsecure_aggregation = true')
    with pytest.raises(InputError, match="A diagnosis compares"):
        unskew.diagnose(tmp_path / "study.toml", out=tmp_path / "out")
