"""The real libraries, offline."""

import json
import socket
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


@pytest.fixture
def private_wandb(monkeypatch, tmp_path):
    """No login, and no address but a port on loopback that takes no connection."""
    import wandb

    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        for name in ("WANDB_BASE_URL", "HTTPS_PROXY", "https_proxy"):
            monkeypatch.setenv(name, f"http://127.0.0.1:{closed.getsockname()[1]}")
        for name in ("WANDB_CACHE_DIR", "WANDB_CONFIG_DIR", "WANDB_DATA_DIR", "NETRC"):
            monkeypatch.setenv(name, str(tmp_path / name))
        for name in ("WANDB_API_KEY", "WANDB_MODE"):
            monkeypatch.delenv(name, raising=False)
        monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
        yield
        wandb.teardown()


def test_wandb_without_a_login_is_explained(run, private_wandb, tmp_path):
    with pytest.raises(unskew.InputError, match="wandb login.*WANDB_MODE=offline"):
        run(rounds=1, track="wandb", out=tmp_path / "out")
    assert run(rounds=1, out=tmp_path / "out").status == "finished"


def test_wandb_gets_the_config_and_every_round(run, private_wandb, monkeypatch):
    import wandb

    monkeypatch.setenv("WANDB_MODE", "offline")
    init, started = wandb.init, []
    monkeypatch.setattr(wandb, "init", lambda **given: started.append(given) or init(**given))
    result = run(rounds=3, lr=0.0123, track="wandb:Study")
    wandb.teardown()
    assert started[0]["project"] == "Study"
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
