"""The real libraries, offline."""

import json
import subprocess
import sys

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import unskew


def test_tensorboard_gets_every_round(run):
    result = run(rounds=3, track="tensorboard")
    events = EventAccumulator(str(result.folder / "tensorboard")).Reload().Scalars("test_accuracy")
    assert [event.step for event in events] == [1, 2, 3]
    assert [e.value for e in events] == pytest.approx([m["test_accuracy"] for m in result.metrics])


def test_wandb_gets_the_config_and_every_round(run, monkeypatch, tmp_path):
    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    for folder in ("CACHE", "CONFIG", "DATA"):
        monkeypatch.setenv(f"WANDB_{folder}_DIR", str(tmp_path / folder))
    import wandb

    try:
        result = run(rounds=3, lr=0.0123, track="wandb")
    finally:
        wandb.teardown()
    (log,) = result.folder.glob("wandb/offline-run-*/*.wandb")
    for value in (0.0123, *(line["train_loss"] for line in result.metrics)):
        assert json.dumps(value).encode() in log.read_bytes()


def test_no_tracker_is_even_imported_by_default(tmp_path):
    script = (
        "import sys, unskew; unskew.run(rounds=1); print({'wandb', 'tensorboard'} & {*sys.modules})"
    )
    assert subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path) == b"set()\n"


def test_an_unknown_tracker_is_refused_before_training(run, tmp_path):
    with pytest.raises(unskew.InputError, match="Did you mean 'wandb'"):
        run(track="wanb", out=tmp_path / "out")
    assert not (tmp_path / "out").exists()
