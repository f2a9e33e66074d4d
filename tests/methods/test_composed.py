import shutil
from pathlib import Path

import numpy as np
import pytest

import unskew
from tests import nets
from tests.helpers import assert_same_weights, clients
from unskew.methods.catalogue import find_method
from unskew.methods.fedprox import FedProx
from unskew.methods.gcfed import GlobalGC, LocalGC

SIZES = [20, 12, 31]
OPTIONS = {"data": clients(SIZES), "model": "mlp-small", "rounds": 2, "batch_size": 8}


def test_a_client_and_a_server_part_equal_the_method_written_by_hand(run):
    class Both(GlobalGC):
        mu: float = 0.5
        direction = FedProx.direction

    composed = run(**OPTIONS, method="fedprox+globalgc", param={"fedprox.mu": 0.5})
    assert composed.summary.plans["FedProx.direction"] == "stacked"
    assert_same_weights(composed, run(**OPTIONS, method=Both))


def test_a_part_that_does_nothing_changes_nothing(run):
    composed = run(**OPTIONS, method="fedprox+finetune", param={"fedprox.mu": 0})
    assert_same_weights(composed, run(**OPTIONS, method="finetune"))


def test_two_parts_for_one_slot_are_refused(run):
    with pytest.raises(unskew.InputError, match="fedprox and scaffold both define the correction"):
        run(**OPTIONS, method="fedprox+scaffold")


def test_a_mixin_that_would_drop_a_parent_is_refused():
    with pytest.raises(unskew.InputError, match="ignore that of"):

        class Mixed(FedProx, LocalGC):
            pass


def test_a_sum_adds_arrays_and_numbers(run):
    totals = []

    class Counting(unskew.Method):
        def round(self, model, fed):
            totals.append(fed.sum(self.count, fed.sites))
            return model

        @unskew.task
        def count(self, site):
            return {"rows": site.size, "labels": site.label_counts()}

    run(**OPTIONS, method=Counting)
    assert totals[0]["rows"] == sum(SIZES)
    assert totals[0]["labels"].tolist() == np.bincount(OPTIONS["data"]["y"]).tolist()


@pytest.mark.parametrize(
    ("base", "part", "param"),
    [
        ("fedlc+fedadam", "fedprox", {"fedprox.mu": 0}),
        ("scaffold+fedexp", "fedsam", {"rho": 0}),
        ("scaffold+fedvarp", "fedavgm", {"server_momentum": 0}),
        ("feddyn+fedper", "moon", {"mu": 0}),
        ("fedacg", "fedntd", {"fedntd.beta": 0}),
        ("fedsol", "feddecorr", {"coef": 0}),
    ],
)
def test_a_neutral_part_changes_nothing(base, part, param, run):
    options = OPTIONS | {"model": nets.batch_norm_doubles, "per_round": 2}
    joined = run(**options, method=f"{part}+{base}", param=param)
    assert_same_weights(joined, run(**options, method=base), 1e-10)


@pytest.mark.parametrize(
    ("method", "reason"),
    [
        ("fedacg+fedadam", "both define the server's step"),
        ("feddyn+median", "both define how the updates are combined"),
        ("fedlc+fedrod", "both define the loss"),
        ("pfedme+moon", "both define a term"),
        ("fedbabu+finetune", "both define what follows"),
        ("stratify+fedprox", "stratify has a round of its own"),
        ("auto+fedprox", "auto has a round of its own"),
        ("fedproto+finetune", "no global net"),
        ("glm+finetune", "no global net"),
        ("fedexp+gcfed", "plain mean"),
        ("scaffold+trimmed-mean", "control variate"),
        ("fednova+fedacg", "local work"),
        ("fedala+feddyn", "blend"),
        ("cfl+fedvarp", "one model"),
        ("moon+lg-fedavg", "private"),
        ("fedprox+fedadma", "fedadam"),
        ("fedprox+", "method"),
    ],
)
def test_what_does_not_compose_is_refused(method, reason):
    with pytest.raises(unskew.InputError, match=reason):
        find_method(method)


def test_own_parts_compose_and_may_share_a_built_in_name(run, tmp_path):
    folder = shutil.copytree(Path(__file__).parents[2] / "examples", tmp_path / "c++")
    options = OPTIONS | {"model": nets.batch_norm_doubles}
    method = f"fedprox+{folder}/moon.py:Moon+fedavg+{folder}/fedadam.py:FedAdam"
    # The example's v starts at tau², which so small a tau hides.
    param = {"Moon.mu": 2, "FedAdam.tau": 1e-12}
    own = run(**options, method=method, param=param)
    built_in = run(**options, method="moon+fedprox+fedadam", param={"moon.mu": 2, "tau": 1e-12})
    assert own.summary.method == "FedAdam+Moon+fedprox"
    assert_same_weights(own, built_in, 1e-6)
    (folder / "moon.py").write_text(
        (folder / "moon.py").read_text().replace("+ self.mu", "- self.mu")
    )
    with pytest.raises(unskew.InputError, match="code"):
        run(**options, method=method, param=param, out=own.folder)


def test_a_part_that_changes_its_update_is_heard(run):
    class Halved(unskew.FedAvg):
        @unskew.task
        def train(self, site, model):
            update = yield from super().train(site, model)
            return update.with_params(update.params / 2)

    param = {"server_momentum": 0, "server_lr": 2}
    composed = run(**OPTIONS, method=(Halved, "fedprox", "fedavgm"), param=param)
    assert_same_weights(composed, run(**OPTIONS, method="fedprox"), 1e-6)


def test_parameters_reach_their_parts(tmp_path):
    example = Path(__file__).parents[2] / "examples/moon.py"
    methods = ["fedprox", "fedadam+fedprox", "fedprox+moon", "moon", f"{example}:Moon"]
    param = {
        "fedprox.mu": 0.2,
        "beta1": 0.5,
        "fedprox+moon.moon.mu": 3,
        "Moon.mu": 4,
        "moon.temperature": 2,
    }
    options = OPTIONS | {"methods": methods, "rounds": 1, "seeds": 0, "quiet": True, "workers": 1}
    runs = unskew.compare(**options, param=param, out=tmp_path / "a").runs
    given = {run.summary.method: run.summary.config["param"] for run in runs}
    assert given["fedprox"]["mu"] == given["fedprox+fedadam"]["fedprox.mu"] == 0.2
    assert given["fedprox+fedadam"]["fedadam.beta1"] == 0.5
    assert (given["moon+fedprox"]["moon.mu"], given["moon"]["mu"], given["Moon"]["mu"]) == (3, 1, 4)
    assert (given["moon"]["temperature"], given["Moon"]["temperature"]) == (2, 0.5)
    with pytest.raises(unskew.InputError, match=r"fits moon\.mu.* fedprox\.mu"):
        unskew.run(**OPTIONS, method="moon+fedprox", param={"mu": 1}, out=tmp_path / "b")
