"""Who and what is turned away, at our own coordinator and sites on loopback."""

import json

import grpc
import pytest
import torch

from tests.processes import net, until
from unskew.api.train import read_result
from unskew.certificates.authority import Authority
from unskew.certificates.bundle import key_pem, read_key
from unskew.core.errors import InputError, Refusal
from unskew.core.version import VERSION
from unskew.deployment.site_process.policy import Policy
from unskew.deployment.site_process.state_folder import open_state_folder
from unskew.options.sites import JoinOptions
from unskew.transport.grpc import frames
from unskew.transport.grpc.frames import FrameKind, Outbox, frame

pytestmark = pytest.mark.slow

SMALL_RUN = ("--method", "fedavg", "--model", "logreg", "--rounds", 3)


def credentials(network, folder=None):
    authority = (network.certs / "a/authority.pem").read_bytes()
    if folder is None:
        return grpc.ssl_channel_credentials(authority)
    own = key_pem(read_key(folder / "key.pem")), (folder / "cert.pem").read_bytes()
    return grpc.ssl_channel_credentials(authority, *own)


def reception(network, folder=None, sent=(), version=VERSION):
    """What the coordinator says to a client that sends these frames. None if TLS fails."""
    metadata = (("unskew-version", version), ("unskew-identity", "stranger"))
    outbox = Outbox()

    def outgoing():
        yield from sent
        yield from outbox

    with grpc.secure_channel(network.address, credentials(network, folder)) as channel:
        talk = channel.stream_stream(f"/{frames.SERVICE}/{frames.METHOD}")
        try:
            for raw in talk(outgoing(), metadata=metadata, timeout=60):
                kind, call, body = frames.parse(raw)
                if kind is FrameKind.REFUSED:
                    return bytes(body).decode()
                if kind is FrameKind.LAST_CHUNK and call and not sent:
                    outbox.send(call, b"this is no message")
        except grpc.RpcError as error:
            assert error.code() is grpc.StatusCode.UNAVAILABLE
        finally:
            outbox.close()
    return None


def test_strangers_are_refused_and_the_run_goes_on(network, tmp_path):
    Authority(tmp_path / "other").add_sites(["a"])
    Authority(network.certs, days=-0.5).add_sites(["old"])
    authority = Authority(network.certs)
    authority.add_sites(["gone", "uninvited"])
    authority.revoke("gone")
    coordinator = network.serve(*SMALL_RUN, "--sites", "a,b,c,old", "--max-message", "2MB")
    coordinator.wait_for("Listening")
    assert reception(network, network.certs / "old") is None
    coordinator.kill()
    coordinator = network.serve(*SMALL_RUN, "--sites", "a,b,c", "--max-message", "2MB")
    network.join("b")
    coordinator.wait_for("b joined")
    a = network.certs / "a"
    assert reception(network) is None
    assert reception(network, tmp_path / "other/a") is None
    assert reception(network, network.certs / "server") is None
    assert "revoked" in reception(network, network.certs / "gone")
    assert "not among" in reception(network, network.certs / "uninvited")
    assert "joined already" in reception(network, network.certs / "b")
    assert f"0.0.1 and the coordinator {VERSION}" in reception(network, a, version="0.0.1")
    assert "malformed" in reception(network, a, [b"\xff"])
    assert "malformed" in reception(network, a)
    flood = [frame(FrameKind.CHUNK, bytes(frames.CHUNK_BYTES), 1)] * (
        3 * 2**20 // frames.CHUNK_BYTES
    )
    assert "above the limit of 2 MB" in reception(network, a, flood)
    sites = [network.join(name) for name in "ac"]
    assert [command.status() for command in (coordinator, *sites)] == [0, 0, 0]
    assert "Refused a: it sent a malformed message" in coordinator.said


def test_a_site_is_told_why_it_cannot_join(network, tmp_path):
    other = Authority(tmp_path / "other")
    other.add_sites(["a"])
    Authority(network.certs, days=-0.5).add_sites(["old"])
    coordinator = network.serve(*SMALL_RUN, "--sites", "a,b")
    network.join("a")
    coordinator.wait_for("a joined")
    cases = {
        "joined already": network.join("a", state="twin"),
        "Another process": network.join("a"),
        "not from this site's authority": network.join("a", certs=tmp_path / "other/a", state="o"),
        "--renew old": network.join("a", certs=network.certs / "old", state="old"),
        "coordinator's certificate": network.join("a", certs=network.certs / "server", state="s"),
    }
    for reason, site in cases.items():
        assert site.status() == 2
        assert reason in site.said


def test_a_host_name_that_the_certificate_lacks_is_explained(network):
    Authority(network.certs).add_server(["coordinator.example"])
    network.serve(*SMALL_RUN)
    site = network.join("a")
    assert site.status() == 2
    assert "does not name 127.0.0.1" in site.said


def test_revoking_ends_a_live_connection(network):
    sites = {name: network.join(name) for name in network.names}
    coordinator = network.serve(*SMALL_RUN[:4], "--rounds", 10**6, "--min-sites", 2)
    until(network.rounds)
    Authority(network.certs).revoke("b")
    assert sites["b"].status() == 2
    assert "revoked" in sites["b"].said
    seen = network.rounds()
    until(lambda: network.rounds() > seen + 2)
    assert "Refused b" in coordinator.said


FAULTY = """
import os, torch, unskew
class Faulty(unskew.FedAvg):
    @unskew.task
    def train(self, site, model) -> unskew.federation.site.Work[unskew.Update]:
        update = yield from super().train(site, model)
        return {fault} if site.name == "b" else update
"""


@pytest.mark.parametrize(
    ("fault", "complaint"),
    [
        ("update.with_params(update.params * torch.nan)", "values that are not finite"),
        (
            "update.with_params(unskew.Params.of({'w': torch.ones(3)}))",
            "weights of the wrong shape",
        ),
        ("'text'", "a reply of the wrong form"),
    ],
)
def test_a_bad_reply_names_its_site_and_is_left_out(fault, complaint, network, run):
    code = network.folder / "faulty.py"
    code.write_text(FAULTY.format(fault=fault))
    sites = [network.join(name, "--method", f"{code}:Faulty") for name in network.names]
    coordinator = network.serve("--method", f"{code}:Faulty", "--rounds", 2, "--min-sites", 2)
    assert [command.status() for command in (coordinator, *sites)] == [0, 0, 2, 0]
    assert f"Refused b: it sent {complaint}" in coordinator.said
    (schedule := network.folder / "schedule.json").write_text("[[0, 2], [0, 2]]")
    expected = run(data=network.files, schedule=schedule, min_cell=0).state_dict()
    served = read_result(network.folder / "out").state_dict()
    torch.testing.assert_close(served, expected, rtol=0, atol=1e-6)


def test_a_site_runs_no_code_that_its_operator_did_not_name(network):
    site = network.join("a", models=[])
    coordinator = network.serve("--sites", "a", *SMALL_RUN[:2], "--model", net("batch_norm_net"))
    assert coordinator.status() == 2
    site.wait_for("Waiting for the coordinator to start")
    assert "Join with --model FILE.py:batch_norm_net" in coordinator.said
    assert "nets.py" not in (network.folder / "a-state/audit.jsonl").read_text() + site.said


def test_a_site_can_limit_the_methods(network):
    site = network.join("a", "--accept", "local,fedprox")
    coordinator = network.serve("--sites", "a", *SMALL_RUN)
    assert coordinator.status() == 2
    site.wait_for("Waiting for the coordinator to start")
    assert "The site a stopped. It does not accept fedavg" in coordinator.said
    assert "fedprox: model updates" in site.said
    log = (network.folder / "a-state/audit.jsonl").read_text().splitlines()
    assert json.loads(log[0])["request"] == "Terms"


def test_an_error_that_may_quote_a_sites_data_stays_at_the_site(network):
    (table := network.folder / "a.csv").write_text("age,secret_name\n1,x\n2,y\n3,x\n")
    site = network.join("a", data=table)
    coordinator = network.serve("--sites", "a", *SMALL_RUN, "--label", "secret")
    assert coordinator.status() == 2
    site.wait_for("Waiting for the coordinator to start")
    assert "secret_name" in site.said
    assert "secret_name" not in coordinator.said


@pytest.mark.parametrize("name", ["own:X", "os:system", "../x.py:f", "pooled", "fedavg.py"])
def test_names_from_the_coordinator_are_only_looked_up(name):
    policy = Policy(JoinOptions.of({}))
    for find in (policy.method, policy.model):
        with pytest.raises(Refusal):
            find(name)


def test_a_state_folder_is_one_sites_and_run_names_stay_inside_it(tmp_path):
    with open_state_folder(tmp_path / "state", "a") as home:
        for name in ("..", "../x", "/x", "a/b", ""):
            with pytest.raises(Refusal):
                home.run(name)
    with pytest.raises(InputError, match="state of a"), open_state_folder(tmp_path / "state", "b"):
        pass
    with pytest.raises(InputError, match="other files"), open_state_folder(tmp_path, "a"):
        pass
