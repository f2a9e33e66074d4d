import numpy as np
import pytest
from scipy import stats

import unskew
from tests.helpers import clients
from unskew import InputError
from unskew.comparison.selection import Selector
from unskew.runs.files.summary import PlannedRun, RunSummary

DATA = clients([40, 40, 40, 40], shape=(6,), test_rows=200)


@pytest.fixture
def sweep(compare):
    return lambda **options: compare(**{"data": DATA, "model": "logreg"} | options)


def test_lists_multiply_and_the_best_on_validation_is_reported_on_test(sweep, tmp_path):
    np.savez(data := tmp_path / "d.npz", **DATA)
    param = {"fedprox.mu": np.array([0.01, 1])}
    result = sweep(data=data, methods="fedavg,fedprox", lr="0.0001,0.1", param=param)
    frame = result.to_frame()
    assert frame.setting.tolist() == [
        "lr=0.0001",
        "lr=0.1",
        *(f"lr={lr}, mu={mu}" for lr in (0.0001, 0.1) for mu in (0.01, 1.0)),
    ]
    assert [run.summary.config["lr"] for run in result.runs] == [1e-4, 0.1, 1e-4, 1e-4, 0.1, 0.1]
    for standing in result.ranking:
        own = frame[frame.method == standing.method]
        chosen = own[own.chosen]
        assert chosen.validation_accuracy.tolist() == [own.validation_accuracy.max()]
        assert standing.accuracy == pytest.approx(chosen.accuracy.item())
    assert result.summary.separate_test
    assert "Own options" not in str(result)
    assert unskew.resume(result.folder, quiet=True).ranking == result.ranking


@pytest.mark.parametrize(("separate_test", "chosen"), [(True, "b0 b1"), (False, "a0 b1")])
def test_without_a_test_set_each_split_chooses_on_its_own_validation_rows(separate_test, chosen):
    scores = {"a0": 0.8, "b0": 0.7, "a1": 0.5, "b1": 0.9}
    about = {"method": "m", "partition": "iid", "config": {}}
    runs = [PlannedRun(**about, folder=f, seed=f[1], setting={"kind": f[0]}) for f in scores]
    about |= {"seed": 0, "classes": [], "sites": [], "fingerprints": {}}
    finished = {f: RunSummary(**about, validation={"accuracy": v}) for f, v in scores.items()}
    Selector(finished, None).mark_chosen(runs, separate_test)
    assert [run.folder for run in runs if run.chosen] == chosen.split()


def test_a_diverged_setting_is_passed_over(sweep):
    result = sweep(methods="fedavg", lr=[1e6, 0.1])
    assert [(t.chosen, t.failed) for t in result.ranking[0].trials] == [(0, 1), (1, 0)]


def test_a_sweep_in_a_file_can_be_overridden_and_extended(sweep, tmp_path):
    (file := tmp_path / "c.toml").write_text('methods = "fedprox"\nlr = [0.1, 0.2]\n')
    first = sweep(config=file, lr=0.1, validation_fraction=0.2).runs
    later = sweep(config=file).runs
    assert (len(first), len(later)) == (1, 2) and later[0].summary == first[0].summary


def test_a_list_that_a_method_takes_whole_is_not_swept(sweep):
    class Layered(unskew.FedAvg):
        widths: tuple[int, ...] = ()

    assert len(sweep(methods=[Layered], param={"widths": [1, 2]}).runs) == 1


def test_an_option_that_a_method_fixes_gives_one_run(sweep):
    class Plain(unskew.FedAvg):
        fixed = {"momentum": 0}

    result = sweep(methods=[Plain, "fedavg"], momentum="0.5,0.9", rounds=1)
    assert result.to_frame().method.tolist() == ["Plain", "fedavg", "fedavg"]


def test_differences_are_paired_by_seed(sweep):
    result = sweep(methods="fedprox,fedavg", param="fedprox.mu=10", seeds="0,1,2")
    scores = result.to_frame().groupby("method").accuracy.apply(list)
    expected = stats.ttest_rel(scores.fedprox, scores.fedavg).confidence_interval()
    gap = next(entry.difference for entry in result.ranking if entry.method == "fedprox")
    assert gap.to == "fedavg" and (gap.low, gap.high) == pytest.approx(tuple(expected))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"lr": "0.1,fast"}, "'lr' cannot be 'fast'"),
        ({"lr": []}, "'lr' has no value"),
        ({"param": "mu=0.1,much"}, "'mu' cannot be 'much'"),
        ({"param": "nu=0.1,1"}, "parameter 'nu'"),
        ({"lr": "0.1,0.2", "validation_fraction": 0}, "chooses on validation rows"),
        ({"epochs": range(1, 200), "rounds": range(1, 200)}, "the limit is 20,000"),
    ],
)
def test_bad_sweeps(options, message, sweep):
    with pytest.raises(InputError, match=message):
        sweep(methods="fedprox", **options)
