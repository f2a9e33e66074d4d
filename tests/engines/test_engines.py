import gc

import numpy as np
import pytest
import torch

import unskew
from tests import nets
from tests.helpers import ENGINES, assert_same_weights, clients
from unskew.core import store
from unskew.engines.replies import Replies
from unskew.executors import serial
from unskew.executors.batched import executor, stack_plan
from unskew.executors.batched.threads import WorkerThreads
from unskew.runs.files.metrics import MetricsLog

SIZES = [30, 12, 21, 9, 16, 40, 8]
SMALL = {"data": clients(SIZES), "model": nets.vector_net, "rounds": 2, "batch_size": 8}
MODEL_BYTES = 4 * (40 + 780 + 52)


@pytest.mark.parametrize(
    ("method", "models_each_way", "passes"),
    [("fedavg", 1, 1), ("scaffold", 2, 1), ("fedvarp", 1, 1), ("fedntd", 1, 1), ("fedsol", 1, 2)],
)
def test_costs(method, models_each_way, passes, run):
    cost = run(**SMALL, method=method, epochs=3).cost
    assert cost.bytes_up == cost.bytes_down == 2 * len(SIZES) * models_each_way * MODEL_BYTES
    assert (cost.round_trips, cost.gradient_samples) == (2, 2 * 3 * sum(SIZES) * passes)


def test_counted_bytes_are_those_encoded_less_framing(run, monkeypatch):
    blobs, encode = [], serial.encode
    monkeypatch.setattr(serial, "encode", lambda tree: blobs.append(encode(tree)) or blobs[-1])
    cost = run(**SMALL, method="scaffold", engine="serial").cost
    assert 0 < sum(map(len, blobs)) - cost.bytes_up - cost.bytes_down < 800 * len(blobs)


def test_work_ending_in_reverse_gives_the_same_bits(run, monkeypatch):
    options = SMALL | {"model": "cnn", "workers": 2, "method": "scaffold"}
    forward = run(**options)

    def backwards(self, items, left, advance, split_operations):
        for item in reversed(items):
            while left(item):
                advance(item, self.runner())

    monkeypatch.setattr(WorkerThreads, "run", backwards)
    assert_same_weights(run(**options), forward)


@pytest.mark.parametrize("optimizer", ["sgd", "adam"])
@pytest.mark.parametrize("model", [nets.vector_net, "mlp-small"])
def test_freed_lanes_are_refilled_without_changing_anything(model, optimizer, run, monkeypatch):
    monkeypatch.setattr(stack_plan, "PACKED_CLIENTS", 3)
    monkeypatch.setattr(stack_plan, "MOST_LANES", 3)
    options = SMALL | {"model": model, "optimizer": optimizer, "method": "scaffold", "epochs": 2}
    assert_same_weights(run(**options), run(**options, engine="serial"), 2e-5)


@pytest.mark.parametrize("method", ["scaffold", "fedvarp", "local"])
def test_spilling_state_and_replies_changes_no_bit(method, run, monkeypatch):
    in_memory = run(**SMALL, method=method)
    monkeypatch.setattr(store, "MEMORY_BUDGET", MODEL_BYTES)
    assert_same_weights(run(**SMALL, method=method), in_memory)


def live_tensor_bytes():
    gc.collect()
    storages = (
        o.untyped_storage()
        for o in gc.get_objects()
        if type(o) is torch.Tensor and not torch._C._functorch.is_batchedtensor(o)
    )
    return sum({storage.data_ptr(): storage.nbytes() for storage in storages}.values())


@pytest.mark.parametrize(
    ("method", "allowance"), [("fedavg", 0), ("scaffold", 100), ("fedvarp", 100)]
)
def test_memory_is_flat_over_a_thousand_clients(method, allowance, run, monkeypatch):
    monkeypatch.setattr(store, "MEMORY_BUDGET", 100 * MODEL_BYTES)
    seen, add = {}, MetricsLog.add

    def measure(log, line):
        if line["round"] in (5, 200):
            seen[line["round"]] = live_tensor_bytes()
        add(log, line)

    monkeypatch.setattr(MetricsLog, "add", measure)
    options = {"data": clients([2] * 1000), "per_round": 10, "rounds": 200, "eval_every": 0}
    assert run(**SMALL | options, method=method).status == "finished"
    assert seen[200] - seen[5] <= (allowance + 5) * MODEL_BYTES


def test_a_large_cohort_runs_in_waves(run, monkeypatch):
    whole = run(**SMALL)
    monkeypatch.setattr(executor, "MOST_SITES_AT_ONCE", 3)
    assert_same_weights(run(**SMALL), whole, 1e-6)


@pytest.mark.parametrize("name", ENGINES)
def test_small_clients_with_batch_norm(name, run):
    options = {"data": clients([1, 5, 33]), "model": nets.batch_norm_net, "batch_size": 32}
    result = run(**options, method="local", rounds=1, **ENGINES[name])
    untrained = run(**options, method="local", rounds=1, lr=1e-12)
    for site, batches in enumerate([0, 1, 1]):
        weights = result.state_dict(str(site))
        assert weights["6.num_batches_tracked"] == batches
        assert not torch.allclose(weights["0.weight"], untrained.state_dict(str(site))["0.weight"])
    assert result.cost.gradient_samples == 39
    assert any(
        "one training row" in note and note.endswith(": 0.") for note in result.summary.notes
    )


def test_the_host_program_keeps_its_threads_and_generators(tmp_path):
    def state():
        return (
            torch.get_num_threads(),
            torch.get_rng_state().tolist(),
            np.random.get_state()[1].tolist(),
        )

    before = state()
    unskew.run(**SMALL, workers=3, out=tmp_path, quiet=True)
    assert state() == before


@pytest.mark.parametrize("method", ["fedavg", "scaffold", "gcfed", "fedlc", "local"])
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
def test_cuda_agrees_with_the_cpu(method, run):
    options = SMALL | {"method": method, "augment": True}
    assert_same_weights(run(**options, device="cuda"), run(**options, device="cpu"), 1e-4)


def test_the_zero_parts_of_a_joint_gradient_are_not_spilled(monkeypatch):
    monkeypatch.setattr(store, "MEMORY_BUDGET", 2**20)
    replies, zeros = Replies(torch.device("cpu")), torch.zeros(()).expand(2**17)
    parts = [torch.ones(2**17), *[zeros] * 9, torch.ones(2**18)]
    for site, part in enumerate(parts):
        replies.add(site, part)
    assert [replies[site] is part for site, part in enumerate(parts)] == [True] * 10 + [False]
    assert replies.bytes == 12 * 2**19
