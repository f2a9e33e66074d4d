"""Runs that blow up, die at their first write, or are resumed from a damaged folder."""

import json
import math
import os

import pytest

from tests.helpers import assert_same_weights, clients
from unskew import InputError
from unskew.core.notes import NoteKind

SMALL = {"data": clients([20, 20]), "model": "mlp-small"}  # a round is a single step
BLOWN_UP = 100 * math.log(4)


@pytest.mark.parametrize("rounds", [1, 3], ids=["in the last round", "found a round later"])
@pytest.mark.parametrize("method", ["fedavg", "scaffold", "local"])
def test_a_blown_up_model_is_neither_finished_nor_kept(run, method, rounds):
    result = run(**SMALL, method=method, lr=1000, rounds=rounds, eval_every=0)
    assert result.status == "diverged"
    assert result.test.loss < BLOWN_UP
    assert any("blown up" in note for note in result.summary.notes)


def test_the_model_before_the_blown_up_one_is_kept(run):
    result = run(**SMALL, lr_decay=1e5, rounds=2)
    assert (result.summary.divergence.round, result.summary.rounds_done) == (2, 1)
    assert_same_weights(result, run(**SMALL, rounds=1))


def test_an_outlier_among_the_test_rows_is_no_divergence(run):
    data = clients([20, 20])
    data["x_test"][:8] *= 1e6
    result = run(**SMALL | {"data": data}, rounds=1)
    assert result.test.loss > BLOWN_UP and result.status == "finished"


def test_a_failed_first_write_leaves_the_folder_free(run, tmp_path, monkeypatch):
    def full(descriptor):
        raise OSError(28, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(InputError, match="Free some space"):
        patch.setattr(os, "fsync", full)
        run(**SMALL, rounds=1, out=tmp_path)
    (tmp_path / "summary.json.partial").write_text("{")  # as a kill leaves it
    (tmp_path / "checkpoint").mkdir()  # as version 0.2 did
    assert run(**SMALL, rounds=1, out=tmp_path).status == "finished"


@pytest.fixture
def stopped(run, interrupt_after, tmp_path):
    """A run's folder after two rounds of four, and a function that goes on with it."""
    interrupt_after(2)
    with pytest.raises(KeyboardInterrupt):
        run(**SMALL, rounds=4, out=tmp_path / "a")
    return tmp_path / "a", lambda: run(**SMALL, rounds=4, out=tmp_path / "a")


def test_a_damaged_checkpoint_is_refused_and_left_as_it_is(stopped):
    folder, go_on = stopped
    file = folder / "checkpoint/state.sqlite"
    whole = file.read_bytes()
    flipped = whole.replace(b'"rounds":2', b'"rounds":3')
    for content in (whole[:-100], whole[: -(2**15)], flipped, b"text" * 1000):
        file.write_bytes(content)
        with pytest.raises(InputError, match="checkpoint in .* is damaged"):
            go_on()
        assert file.read_bytes() == content
    file.write_bytes(whole)
    assert go_on().summary.resumed_from == 2


@pytest.mark.parametrize("lose", [os.unlink, lambda file: os.truncate(file, 0)])
def test_starting_again_for_want_of_a_checkpoint_is_said(stopped, lose):
    folder, go_on = stopped
    lose(folder / "checkpoint/state.sqlite")
    (lost,) = (note for note in go_on().summary.notes if note.kind == NoteKind.LOST_WORK)
    assert "had reached round 2" in lost


def test_damaged_metrics_and_snapshots_cost_no_training(stopped, run):
    folder, go_on = stopped
    metrics = folder / "metrics.jsonl"
    os.truncate(metrics, metrics.stat().st_size - 20)
    (folder / "checkpoint/2_0_1.job").write_bytes(b"half")
    result = go_on()
    assert [json.loads(line)["round"] for line in metrics.read_text().splitlines()] == [1, 3, 4]
    notes = " ".join(result.summary.notes)
    assert "lost 1 of its first 2 rounds" in notes and "fits were damaged" in notes
    assert_same_weights(result, run(**SMALL, rounds=4))


@pytest.mark.parametrize("more", [{"lr": [0.01, 0.1]}, {"param": {"fedprox.mu": [0.01, 1]}}])
def test_a_sweep_grows_from_one_value(compare, tmp_path, more):
    options = SMALL | {"methods": "fedavg,fedprox", "seeds": [0], "per_round": 2, "rounds": 1}
    options |= {"lr": 0.01, "param": {"fedprox.mu": 0.01}}
    first = compare(**options)
    grown, fresh = compare(**options | more), compare(**options | more, out=tmp_path / "fresh")
    assert len(grown.runs) > len(first.runs)
    for ours, theirs in zip(grown.runs, fresh.runs, strict=True):
        assert_same_weights(ours, theirs)
    assert len(list(grown.folder.glob("without-validation/*/model.safetensors"))) == 2
