import json
import os
import signal
import sys
import tomllib

import numpy as np
import pytest
import torch

import unskew
from tests import nets
from tests.helpers import assert_same_weights, clients, command
from unskew import InputError
from unskew.core import stop
from unskew.runs.files import checkpoints, folders


def test_the_folder_has_what_scripts_rely_on(run):
    result = run(rounds=5, eval_every=2, partition="classes:1")
    names = {path.name for path in result.folder.iterdir()} - {".lock"}
    assert names == {
        "config.toml",
        "metrics.jsonl",
        "summary.json",
        "model.safetensors",
        "predictions.safetensors",
        "privacy.md",
        "report.html",
    }
    assert [line["round"] for line in result.metrics] == [1, 2, 3, 4, 5]
    assert [line["round"] for line in result.metrics if "test_accuracy" in line] == [2, 4, 5]
    assert all(np.diff([line["seconds"] for line in result.metrics]) > 0)
    summary = json.loads((result.folder / "summary.json").read_text())
    assert (summary["format"], summary["status"], summary["resumed_from"]) == (2, "finished", 0)
    assert summary["test"]["accuracy"] == result.metrics[-1]["test_accuracy"]
    assert summary["sites"][0]["auc"] is None
    assert "AUC is undefined" in summary["notes"][0]


def test_the_saved_model_gives_the_reported_score(run):
    data = clients([40, 40])
    result = run(data=data, model=nets.batch_norm_net, rounds=5, lr=0.1)
    net = nets.batch_norm_net((1, 8, 8), 4).eval()
    net.load_state_dict(result.state_dict())
    right = net(torch.tensor(data["x_test"])).argmax(1).numpy() == data["y_test"]
    assert result.test.accuracy == right.mean() > 0.5


def test_the_config_repeats_the_run_from_anywhere(run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.savez("d.npz", **clients([20, 30, 25]))
    first = run(data="d.npz", method="fedprox", param="mu=0.3", per_round=2, rounds=3, seed=4)
    monkeypatch.chdir(first.folder)
    config = tomllib.loads((first.folder / "config.toml").read_text())
    assert (config["partition"], config["clients"], config["param"]) == ("natural", 3, {"mu": 0.3})
    assert_same_weights(run(config="config.toml"), first)
    assert run(config="config.toml", method="fedavg", rounds=1).summary.rounds_done == 1


def test_all_sites_are_scored_at_ten_percent_participation(run):
    result = run(clients=50, per_round=5, partition="iid", rounds=2)
    assert len(result.sites) == 50 and all(site.accuracy is not None for site in result.sites)
    right = sum(site.accuracy * site.n_test for site in result.sites)
    assert right / result.test.rows == pytest.approx(result.test.accuracy)
    assert "global model on 350 test rows (rows held out at each site)" in str(result)


@pytest.mark.parametrize("engine", ["serial", "auto"])
@pytest.mark.parametrize("model", ["logreg", "mlp", "simple-cnn"])
def test_divergence_names_round_and_client(model, engine, run):
    result = run(model=model, lr=1000, engine=engine)
    divergence = result.summary.divergence
    assert (result.status, divergence.round) == ("diverged", len(result.metrics) + 1)
    assert divergence.site in [site.name for site in result.sites]
    assert all(tensor.isfinite().all() for tensor in result.state_dict().values())


def test_divergence_keeps_the_last_good_model(run):
    result = run(lr_decay=10, rounds=50)
    assert result.summary.divergence.round > 2
    assert_same_weights(result, run(lr_decay=10, rounds=result.summary.rounds_done))


def test_ctrl_c_leaves_a_resumable_folder(run, interrupt_after, tmp_path):
    interrupt_after(3)
    options = {"method": "scaffold", "rounds": 6, "per_round": 4}
    with pytest.raises(KeyboardInterrupt, match="unskew resume"):
        run(**options, out=tmp_path / "a")
    resumed = unskew.resume(tmp_path / "a", quiet=True)
    assert resumed.summary.resumed_from == 3
    assert_same_weights(resumed, run(**options))


def test_ctrl_c_abandons_a_long_round(run, tmp_path, monkeypatch):
    monkeypatch.setattr(stop, "GRACE_SECONDS", 0)
    pending = [True]

    class Interrupting(unskew.FedAvg):
        def round(self, model, fed):
            if fed.round == 2 and pending and pending.pop():
                signal.raise_signal(signal.SIGINT)
            return super().round(model, fed)

    options = {"method": Interrupting, "rounds": 4, "checkpoint_every": 1}
    with pytest.raises(KeyboardInterrupt):
        run(**options, out=tmp_path / "a")
    with pytest.raises(InputError, match="passed from Python.*Repeat that call"):
        unskew.resume(tmp_path / "a")
    resumed = run(**options, out=tmp_path / "a")
    assert resumed.summary.resumed_from == 2
    assert_same_weights(resumed, run(rounds=4))


def test_ctrl_c_after_the_last_round_keeps_the_run_and_stops_the_caller(run, tmp_path):
    class Interrupting(unskew.FedAvg):
        def chosen(self, state, names):
            if not pressed:
                pressed.append(signal.raise_signal(signal.SIGINT))

    pressed = []
    with pytest.raises(KeyboardInterrupt):
        run(method=Interrupting, rounds=2, out=tmp_path / "a")
    assert pressed and unskew.read(tmp_path / "a").status == "finished"


def test_changed_data_code_or_config_is_refused_by_name(run, interrupt_after, tmp_path):
    data, model, out = tmp_path / "d.npz", tmp_path / "m.py", tmp_path / "a"
    np.savez(data, **clients([20, 30]))
    model.write_text("from tests.nets import vector_net\n")
    interrupt_after(1)
    with pytest.raises(KeyboardInterrupt):
        run(data=data, model=f"{model}:vector_net", rounds=3, out=out)
    np.savez(tmp_path / "other.npz", **clients([20, 30], seed=1))
    config = out / "config.toml"
    for file, content, message in (
        (data, (tmp_path / "other.npz").read_bytes(), "the data has changed"),
        (model, b"from tests.nets import batch_norm_net as vector_net", "model's code has changed"),
        (
            config,
            config.read_bytes().replace(b"lr = 0.01", b"lr = 0.5"),
            "lr was 0.01 and is now 0.5",
        ),
    ):
        original = file.read_bytes()
        file.write_bytes(content)
        with pytest.raises(InputError, match=message):
            unskew.resume(out)
        file.write_bytes(original)
    assert unskew.resume(out, quiet=True).status == "finished"


@pytest.mark.skipif(sys.platform != "linux", reason="limits the size of files")
def test_a_full_disk_loses_nothing(run, tmp_path):
    options = {
        "method": "scaffold",
        "per_round": 2,
        "rounds": 12,
        "checkpoint_every": 1,
        "workers": 1,
    }
    flags = [f"--{key.replace('_', '-')}={value}" for key, value in options.items()]
    limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (350_000, 350_000))"
    (tmp_path / "sitecustomize.py").write_text(limit)
    search_path = os.pathsep.join([str(tmp_path), os.environ.get("PYTHONPATH", "")])
    environment = os.environ | {"PYTHONPATH": search_path, "PYTHONDONTWRITEBYTECODE": "1"}
    failed = command("run", *flags, "--out", tmp_path / "a", env=environment)
    assert failed.returncode == 2
    assert "Free some space" in failed.stderr and "Traceback" not in failed.stderr
    resumed = unskew.resume(tmp_path / "a", quiet=True)
    assert resumed.summary.resumed_from > 0
    assert_same_weights(resumed, run(**options))


def test_other_work_is_never_overwritten(run, tmp_path):
    first = run(rounds=1)
    before = {path: path.read_bytes() for path in first.folder.iterdir()}
    assert run(rounds=1, out=first.folder).test == first.test
    with pytest.raises(InputError, match="seed was 0 and is now 1"):
        run(rounds=1, seed=1, out=first.folder)
    with pytest.raises(InputError, match="already holds a run"):
        unskew.compare(out=first.folder)
    assert {path: path.read_bytes() for path in first.folder.iterdir()} == before
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine" / "summary.json").write_text("{}")
    with pytest.raises(InputError, match="other files"):
        run(out=tmp_path / "mine")
    assert len(list((tmp_path / "mine").iterdir())) == 1


def test_a_folder_in_use_is_refused(run, tmp_path):
    with folders.claimed(tmp_path / "a"), pytest.raises(InputError, match="Another process"):
        run(out=tmp_path / "a")


def test_a_newer_format_asks_for_an_upgrade(run):
    path = run(rounds=1).folder / "summary.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format": 99}))
    with pytest.raises(InputError, match="format 99.*Upgrade"):
        unskew.resume(path.parent)


@pytest.mark.parametrize("cost", [0.001, 0.05, 0.5, 2])
def test_checkpoints_cost_under_five_percent_and_come_within_a_minute(cost):
    assert 20 * cost < checkpoints.wait_after(cost) < 60


def test_site_names_cannot_leave_the_folder(run):
    data = clients([10, 10, 10]) | {"client": np.repeat(["../up", "A/b", "a:B"], 10)}
    result = run(data=data, method="local", rounds=1)
    assert len(list((result.folder / "sites").iterdir())) == 3
    assert (
        len({result.state_dict(site.name)["fc1.bias"].sum().item() for site in result.sites}) == 3
    )
