"""How a comparison's processes are spread over GPUs, which are made up."""

from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
import torch

import unskew
from tests.helpers import clients
from unskew.comparison import pool, workers
from unskew.comparison.gpus import gpus_for

SMALL, LARGE, GIB = 10_000, 11_000_000, 2**30


def pretend(monkeypatch, names, current=0):
    memory = SimpleNamespace(total_memory=16 * GIB)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: len(names))
    monkeypatch.setattr(torch.cuda, "current_device", lambda: current)
    monkeypatch.setattr(torch.cuda, "get_device_name", names.__getitem__)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda device: memory)


@pytest.mark.parametrize(
    ("names", "current", "parameters", "data", "most", "expected"),
    [
        ("A", 0, SMALL, GIB, 16, [0, 0, 0]),
        ("A", 0, LARGE, GIB, 16, [0]),
        ("A", 0, SMALL, 3 * GIB, 16, [0]),
        ("AAAA", 0, LARGE, GIB, 16, [0, 1, 2, 3]),
        ("AAAA", 0, SMALL, GIB, 6, [0, 1, 2, 3, 0, 1]),
        ("ABAA", 2, LARGE, GIB, 16, [2, 0, 3]),
    ],
)
def test_runs_spread_over_like_gpus_before_they_share_one(
    names, current, parameters, data, most, expected, monkeypatch
):
    pretend(monkeypatch, names, current)
    assert gpus_for(parameters, data, most) == expected


def test_each_worker_takes_its_gpu(monkeypatch, tmp_path):
    class Executor(ThreadPoolExecutor):
        def submit(self, function, begun, number, config, folder, gpu):
            future = super().submit(lambda: pool._set_up_worker(begun.parent, gpu) and None)
            future.result()  # it takes no run, so this process trains them all
            return future

        def shutdown(self, kill_workers):
            super().shutdown()

    def places_on_cuda(first, runs, sites):
        on_cpu = SimpleNamespace(prepare=lambda _: sites.prepare(first))
        return pool.pool_places(
            first.model_copy(update={"device": "cuda", "workers": 4}), runs, on_cpu
        )

    taken = []
    pretend(monkeypatch, "AAA")
    monkeypatch.setattr(torch.cuda, "set_device", taken.append)
    monkeypatch.setattr(workers, "_executor", Executor)
    monkeypatch.setattr("unskew.comparison.parallel.pool_places", places_on_cuda)
    unskew.compare(
        data=clients([30, 30], shape=(4,)),
        methods=["fedavg", "fedprox"],
        seeds=[0, 1],
        rounds=1,
        lr=0.1,
        device="cpu",
        out=tmp_path / "comparison",
        quiet=True,
    )
    assert taken == [1, 2, 0]
