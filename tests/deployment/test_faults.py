"""Sites and coordinators that die, stall or come back."""

import json
import os
import random
import signal
import time

import pytest
import safetensors.torch
import torch
from filelock import FileLock

from tests.processes import net, until
from unskew.api.serve import serve
from unskew.api.train import read_result

pytestmark = pytest.mark.slow
KILLS = int(os.environ.get("UNSKEW_TEST_KILLS", 4))


def flags(options):
    return [
        word for key, value in options.items() for word in (f"--{key.replace('_', '-')}", value)
    ]


def assert_as_unbroken(network, options):
    """The broken run is in `out`. Its sites are still there for another."""
    options = options | {"min_cell": 0}
    unbroken = serve(out=network.folder / "unbroken", quiet=True, **network.place, **options)
    broken = read_result(network.folder / "out")
    torch.testing.assert_close(broken.state_dict(), unbroken.state_dict(), rtol=0, atol=0)
    assert broken.cost == unbroken.cost
    assert [line["train_loss"] for line in broken.metrics] == [
        line["train_loss"] for line in unbroken.metrics
    ]


def kill_at_random(network, victims, kills, stride):
    rng = random.Random(0)
    for _ in range(kills):
        seen = network.rounds()
        until(lambda seen=seen: network.rounds() >= seen + stride)
        time.sleep(rng.uniform(0, 0.02))
        victim = rng.choice(victims)
        victim.kill()
        assert json.loads((network.folder / "out/summary.json").read_text())["status"] != "finished"
        victim.start()


@pytest.mark.parametrize(("method", "kills"), [("scaffold", KILLS), ("stratify", 3)])
def test_killed_sites_rejoin_and_no_step_is_applied_twice(method, kills, network):
    options = {"method": method, "model": net("batch_norm_net"), "rounds": 5 * kills}
    options |= {"batch_size": 24, "lr": 0.003}
    sites = [network.join(name, "--stay") for name in network.names]
    coordinator = network.serve(*flags(options))
    kill_at_random(network, sites, kills, 2)
    assert coordinator.status() == 0
    assert coordinator.said.count("Lost the connection") >= kills
    assert_as_unbroken(network, options)


def test_a_killed_coordinator_resumes(network):
    options = {"method": "scaffold", "model": net("batch_norm_net"), "rounds": 6 * KILLS}
    options |= {"checkpoint_every": 3, "lr": 0.003}
    for name in network.names:
        network.join(name, "--stay")
    coordinator = network.serve(*flags(options))
    coordinator.words = ["resume", str(network.folder / "out")]
    kill_at_random(network, [coordinator], KILLS, 2)
    assert coordinator.status() == 0
    assert "resuming after round" in coordinator.said
    assert_as_unbroken(network, options)


def test_a_silent_site_is_named_and_left_out_until_it_is_back(network):
    sites = {name: network.join(name) for name in network.names}
    options = {"method": "scaffold", "model": "logreg", "min_sites": 2, "timeout": 3}
    coordinator = network.serve(*flags(options), "--rounds", 10**6)
    until(network.rounds)
    os.kill(sites["b"].process.pid, signal.SIGSTOP)
    coordinator.wait_for("b has been silent for 3 s. Going on without it")
    seen = network.rounds()
    until(lambda: network.rounds() > seen + 2)
    audit = network.folder / "b-state/audit.jsonl"
    before = audit.read_text().count("Scaffold.train")
    os.kill(sites["b"].process.pid, signal.SIGCONT)
    until(lambda: audit.read_text().count("Scaffold.train") > before + 3)
    coordinator.process.terminate()
    assert coordinator.status() == 130
    assert all(site.process.is_alive() for site in sites.values())  # they wait for the resumed run


def test_a_run_that_ends_without_a_site_says_so(network):
    sites = {name: network.join(name) for name in network.names}
    coordinator = network.serve(
        *flags({"method": "fedavg", "model": "logreg", "min_sites": 2, "timeout": 3, "rounds": 99}),
    )
    until(network.rounds)
    sites["c"].kill()
    assert coordinator.status() == 0
    summary = json.loads((network.folder / "out/summary.json").read_text())
    assert [site["accuracy"] is None for site in summary["sites"]] == [False, False, True]
    assert any(note.startswith("Training went on without") for note in summary["notes"])
    assert sites["a"].status() == 0


def test_without_min_sites_the_run_waits(network):
    sites = {name: network.join(name) for name in network.names}
    coordinator = network.serve(*flags({"method": "scaffold", "timeout": 2, "rounds": 60}))
    until(lambda: network.rounds() > 1)
    sites["a"].kill()
    coordinator.wait_for("a has been silent for 2 s. Waiting for it")
    forgetful = network.join("a", state="new-state")
    assert coordinator.status() == 2
    assert "Restore the file, its options and its --state" in coordinator.said
    forgetful.kill()
    sites["a"].start()
    assert network.start("resume", network.folder / "out").status() == 0
    assert network.rounds() == 60


def test_a_step_that_outlasts_the_timeout_keeps_its_line(network):
    slow = network.folder / "slow.py"
    slow.write_text(
        "import time, unskew\n"
        "class Slow(unskew.FedAvg):\n"
        "    @unskew.task\n"
        "    def train(self, site, model):\n"
        "        time.sleep(9)\n"
        "        return (yield from super().train(site, model))\n"
    )
    site = network.join("a", "--method", f"{slow}:Slow")
    site.wait_for("Waiting for the coordinator")
    options = {"method": f"{slow}:Slow", "sites": "a", "timeout": 6, "rounds": 1}
    coordinator = network.serve(*flags(options))
    assert coordinator.status() == 0
    assert "silent" not in coordinator.said
    assert "Lost" not in coordinator.said + site.said
    (kept,) = (network.folder / "a-state/runs").glob("*/model.safetensors")
    served = safetensors.torch.load_file(network.folder / "out/model.safetensors")
    torch.testing.assert_close(safetensors.torch.load_file(kept), served)


def test_a_restarted_coordinator_goes_on_without_a_dead_site(network):
    sites = {name: network.join(name) for name in network.names}
    options = {"method": "scaffold", "model": "logreg", "min_sites": 2, "timeout": 3, "rounds": 40}
    coordinator = network.serve(*flags(options | {"checkpoint_every": 1}))
    until(lambda: network.rounds() > 2)
    coordinator.kill()
    sites["a"].kill()  # the one that seals the sites' secret
    resumed = network.start("resume", network.folder / "out")
    assert resumed.status() == 0, resumed.said
    summary = read_result(network.folder / "out").summary
    assert summary.resumed_from >= 2 and summary.rounds_done == 40
    assert [site.accuracy is None for site in summary.sites] == [True, False, False]


def test_a_rehearsals_site_exits_when_the_rehearsal_ends(network):
    with FileLock(network.folder / "lock") as lock:
        site = network.join("a", "--while-locked", lock.lock_file)
        site.wait_for("Waiting for the coordinator")
    assert site.status() == 0
