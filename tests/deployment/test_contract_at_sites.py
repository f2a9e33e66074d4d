"""Every method across real processes and real TLS does what it does in simulation."""

import json
from contextlib import closing

import pytest
import safetensors.torch
import torch

import unskew
from tests.contract.test_contract import COMPOSED, OPTIONS, quick
from tests.processes import NO_RULES, UNPROTECTED, Network, net
from unskew.api.serve import serve
from unskew.methods.catalogue import METHODS, NET_METHODS, find_method

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("sites")]  # they share three processes
SERVABLE = [name for name, kind in METHODS.items() if kind.at_real_sites()]
FRAMING_BYTES = 5000  # of a request and its answer: names, shapes and counters


@pytest.fixture(scope="module")
def sites(tmp_path_factory):
    with closing(Network(tmp_path_factory.mktemp("sites"), [21, 40, 9], terms=NO_RULES)) as network:
        network.members = [network.join(name, "--stay") for name in network.names]
        yield network


@pytest.fixture(autouse=True)
def _all_there(sites):
    """A coordinator would wait for ever for a site that an earlier test ended."""
    for member in sites.members:
        assert member.process.is_alive(), member.said[-2000:]


def options_for(method):
    lone_rows = find_method(method).fixed.get("batch_size") == 1
    model = net("layer_norm_doubles" if lone_rows else "batch_norm_doubles")
    return (
        OPTIONS
        | {"model": model, "per_round": 2, "epochs": 1, "augment": True}
        | quick(method)
        | UNPROTECTED
    )


def check_agreement(sites, options, run, out):
    simulated = run(data=sites.files, engine="serial", **options)
    served = serve(out=out, quiet=True, **sites.place, **options)
    assert served.status == "finished"
    assert served.cost == simulated.cost
    assert served.summary.schema_cost.bytes_down == simulated.summary.schema_cost.bytes_down
    assert served.test.accuracy == pytest.approx(simulated.test.accuracy)
    assert served.test.balanced_accuracy == pytest.approx(simulated.test.balanced_accuracy)
    for key in ("train_loss", "test_loss"):
        losses = [[line[key] for line in result.metrics] for result in (served, simulated)]
        assert losses[0] == pytest.approx(losses[1])
    record = json.loads((out / "sites.json").read_text())
    for name in sites.names:
        folder = sites.folder / f"{name}-state" / "runs" / record["run"]
        kept = safetensors.torch.load_file(folder / "model.safetensors")
        torch.testing.assert_close(kept, simulated.state_dict(name), rtol=0, atol=1e-9)
    assert not (out / "predictions.safetensors").exists()
    assert not (out / "sites").exists()
    frames = record["frames"]
    framing = frames["up"] - served.cost.bytes_up, frames["down"] - served.cost.bytes_down
    assert min(framing) > 0
    models = 2 if "ifca" in options["method"] else 1  # sent for scoring, which is not counted
    assert sum(framing) < models * FRAMING_BYTES * frames["messages"]


def test_only_pooled_is_left_out():
    assert set(METHODS) - set(SERVABLE) == {"pooled"}


@pytest.mark.parametrize("method", [name for name in SERVABLE if name in NET_METHODS] + COMPOSED)
def test_real_sites_agree_with_simulation(method, sites, run, tmp_path):
    check_agreement(sites, options_for(method), run, tmp_path / "served")


def test_the_encrypted_label_protocol_works_across_processes(sites, run, tmp_path):
    options = options_for("stratify") | {"param": {"masking": "ckks"}, "rounds": 1}
    served = serve(out=tmp_path / "served", quiet=True, **sites.place, **options)
    simulated = run(data=sites.files, **options | {"param": {}})
    torch.testing.assert_close(served.state_dict(), simulated.state_dict(), rtol=0, atol=1e-9)


def test_single_precision_agrees_and_repeats(sites, run, tmp_path):
    options = OPTIONS | {"method": "scaffold", "model": net("batch_norm_net"), "per_round": 2}
    options |= UNPROTECTED
    first, second = (serve(out=tmp_path / n, quiet=True, **sites.place, **options) for n in "12")
    simulated = run(data=sites.files, **options)
    torch.testing.assert_close(first.state_dict(), simulated.state_dict(), rtol=0, atol=1e-5)
    torch.testing.assert_close(first.state_dict(), second.state_dict(), rtol=0, atol=0)


def test_a_model_larger_than_a_frame_arrives_intact(sites, run, tmp_path):
    options = {"method": "scaffold", "model": "mlp", "rounds": 1} | UNPROTECTED
    served = serve(out=tmp_path / "served", quiet=True, **sites.place, **options)
    assert served.cost.bytes_up > 3 * 2**20
    frames = json.loads((served.folder / "sites.json").read_text())["frames"]
    counted = served.cost.bytes_up, served.cost.bytes_down
    assert (frames["up"], frames["down"]) == pytest.approx(counted, rel=0.002)
    simulated = run(data=sites.files, **options)
    torch.testing.assert_close(served.state_dict(), simulated.state_dict(), rtol=0, atol=1e-5)


def test_the_diagnosis_agrees_with_simulation(sites, tmp_path):
    options = {"measures": "pfedgraph,pfedsv", "model": "logreg", "min_cell": 0, "quiet": True}
    served = serve(diagnose=True, out=tmp_path / "served", **sites.place, **options)
    simulated = unskew.diagnose(data=sites.files, out=tmp_path / "simulated", **options)
    assert served.label_skew == simulated.label_skew
    assert served.summary.cost == simulated.summary.cost
    torch.testing.assert_close(served.matrices, simulated.matrices, rtol=0, atol=1e-5)


def test_divergence_names_the_site(sites, tmp_path):
    options = {"method": "fedavg", "model": "mlp-100", "lr": 1000, "epochs": 5} | UNPROTECTED
    served = serve(out=tmp_path / "served", quiet=True, **sites.place, **options)
    assert served.status == "diverged"
    assert served.summary.divergence.site in sites.names
