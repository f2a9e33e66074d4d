import csv
import importlib
import json
import sys

import pytest

import unskew
from tests.helpers import assert_same_weights
from unskew import InputError
from unskew.runs import run


def rows_of(comparison):
    with (comparison.folder / "results.csv").open() as file:
        return list(csv.DictReader(file))


def test_methods_share_split_start_and_client_sequence(compare, run):
    result = compare(
        methods="fedavg,fedprox", param="fedprox.mu=0", seeds="0,1", partition=["iid", "classes:2"]
    )
    assert [(row["partition"], row["seed"], row["method"]) for row in rows_of(result)] == [
        (partition, seed, method)
        for partition in ("iid", "classes:2")
        for seed in "01"
        for method in ("fedavg", "fedprox")
    ]
    runs = result.runs
    assert_same_weights(runs[6], runs[7])
    assert_same_weights(runs[6], run(rounds=3, per_round=4, partition="classes:2", seed=1))
    assert result.to_frame().accuracy.tolist() == [each.test.accuracy for each in runs]


def test_it_survives_a_diverged_run(compare):
    result = compare(methods=["fedprox", "fedavg"], param="fedprox.lr=1000")
    assert [row["status"] for row in rows_of(result)] == ["diverged", "finished"]
    assert "Left out: fedprox, seed 0, diverged in round 1 at client" in str(result)
    assert [entry.method for entry in result.ranking] == ["fedavg", "fedprox"]
    assert str(result).startswith("Training diverged with fedprox.")


@pytest.mark.report
def test_it_survives_when_every_run_diverges(compare):
    result = compare(methods="local,fedavg", lr=1e4)
    assert result.verdicts == result.recommendations == []
    assert "so there are no verdicts" in result.report.read_text(encoding="utf-8")


def test_ended_runs_are_skipped_and_others_can_be_added(compare, monkeypatch):
    compare(methods="fedavg")
    trained, train = [], run._begin
    monkeypatch.setattr(
        run, "_begin", lambda s, *a: trained.append(s.config.method) or train(s, *a)
    )
    assert len(compare(methods="fedavg,gcfed").runs) == 2
    assert trained == ["gcfed"]
    with pytest.raises(InputError, match="leaves out: fedavg"):
        compare(methods="gcfed")
    with pytest.raises(InputError, match="epochs was 1 and is now 2"):
        compare(methods="fedavg,gcfed", epochs=2)


def test_an_interrupted_comparison_resumes(compare, interrupt_after, tmp_path):
    options = {"methods": "scaffold,fedvarp", "param": "fedvarp.rounds=5", "lr": "0.02"}
    interrupt_after(4)
    with pytest.raises(KeyboardInterrupt):
        compare(**options)
    stopped = json.loads((tmp_path / "study" / "summary.json").read_text())
    assert [each["status"] for each in stopped["runs"]] == ["finished", "interrupted"]
    resumed = unskew.resume(tmp_path / "study", quiet=True)
    assert [each.summary.resumed_from for each in resumed.runs] == [0, 4]
    assert_same_weights(resumed.runs[1], compare(**options, out=tmp_path / "whole").runs[1])


def test_method_objects_bring_their_parameters(compare):
    class Mine(unskew.FedAvg):
        strength: float = 1

    result = compare(methods=[unskew.FedAvg, Mine(strength=3)])
    assert {r.summary.method: r.summary.config["param"] for r in result.runs} == {
        "fedavg": {},
        "Mine": {"strength": 3},
    }


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"methods": "fedavg,gcfed", "param": "gcfed.gc_target_layer=zz"}, "in no trainable"),
        ({"methods": "fedavg", "partition": ["iid", "classes:99"]}, "cannot hold 99"),
        ({"methods": "fedntd,fedacg", "param": "beta=1"}, "fits fedntd, fedacg"),
        ({"methods": "fedavg,gcfed", "param": "fedprox.mu=1"}, "Unknown method in --param"),
        ({"methods": "fedavg,fedavg"}, "twice"),
    ],
)
def test_every_run_is_checked_before_any_trains(options, message, compare, tmp_path):
    with pytest.raises(InputError, match=message):
        compare(**options)
    assert not (tmp_path / "study").exists()


def test_edited_code_is_refused_however_it_was_named_and_comments_are_not(tmp_path, monkeypatch):
    def write(width, remark=""):
        (tmp_path / "edited_parts.py").write_text(
            f"import torch\n{remark}\nWIDTH = {width}\nclass Net(torch.nn.Sequential):\n"
            "    def __init__(self):\n"
            "        super().__init__(torch.nn.Flatten(), torch.nn.Linear(64, WIDTH))\n"
            "        self.append(torch.nn.Linear(WIDTH, 10))\n"
        )
        (tmp_path / "edited.py").write_text(
            f"import edited_parts\n{remark}\ndef build(*_):\n    return edited_parts.Net()\n"
        )
        for name in ("edited_parts", "edited"):
            monkeypatch.delitem(sys.modules, name, raising=False)
        return importlib.import_module("edited").build

    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    options = {"methods": ["fedavg"], "rounds": 1, "out": tmp_path / "out", "quiet": True}
    write(4)
    first = unskew.compare(model=f"{tmp_path / 'edited.py'}:build", **options)
    again = unskew.compare(model=write(4, "# a remark"), **options)
    assert again.runs[0].summary.seconds == first.runs[0].summary.seconds
    for model in (write(5, "# wider"), f"{tmp_path / 'edited.py'}:build"):
        with pytest.raises(unskew.InputError, match="model's code has changed"):
            unskew.compare(model=model, **options)
