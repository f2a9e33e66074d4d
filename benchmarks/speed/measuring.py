"""Starting contenders, and the least time that their arithmetic could take."""

import json
import os
import socket
import subprocess
import sys
import time
import timeit
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from rows import arrays_of
from torch.utils.flop_counter import FlopCounterMode
from workloads import WORKLOADS, Workload

import unskew

HERE = Path(__file__).parent
CORES = torch.get_num_threads()


@dataclass(frozen=True)
class Timing:
    round: float  # the mean after the first
    start_up: float  # from the process's start to the end of round 1, less one round
    peak: int  # summed over its processes
    accuracy: float


def saved_arrays(workload: str, folder: Path, data_dir: Path | None) -> Path:
    np.savez(file := folder / f"{workload}.npz", **arrays_of(WORKLOADS[workload], data_dir))
    return file


def measure(
    file: Path, *contender: str, python: Path | str = sys.executable, processes: int = 1, **env: str
) -> Timing:
    words = [python, HERE / "contenders.py", file.stem, file, *contender]
    shared = os.environ | env | {"PYTHONPATH": str(Path(unskew.__file__).parents[1])}
    began = time.time()
    started = [
        subprocess.Popen(words, stdout=subprocess.PIPE, env=shared | own)
        for own in _ranks(processes)
    ]
    results = [json.loads(process.communicate()[0].splitlines()[-1]) for process in started]
    ends = results[0]["ends"]
    seconds, peak = float(np.diff(ends).mean()), sum(result["peak"] for result in results)
    return Timing(seconds, ends[0] - began - seconds, peak, results[0]["accuracy"])


def _ranks(processes: int) -> list[dict[str, str]]:
    """What torchrun would set, on loopback."""
    if processes == 1:
        return [{}]
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    shared = {"TORCHELASTIC_RUN_ID": "speed", "GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": 1}
    shared |= {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port, "WORLD_SIZE": processes}
    return [{k: str(v) for k, v in (shared | {"RANK": n}).items()} for n in range(processes)]


def best_rate() -> float:
    """Operations a second of one core's large fp32 matrix products, by the faster library."""
    torch.set_num_threads(1)
    a = torch.randn(1024, 1024)
    ways = [lambda: a @ a]
    if torch.backends.mkldnn.is_available():
        ways.append(lambda: torch.ops.mkldnn._linear_pointwise(a, a, None, "none", [], ""))
    return 2 * len(a) ** 3 / min(min(timeit.repeat(way, number=1, repeat=10)) for way in ways)


def operations(work: Workload, file: Path) -> float:
    """Of the products and convolutions in a timed round."""
    arrays = dict(np.load(file))
    module, row = work.module(arrays), torch.from_numpy(arrays["x"][:1])
    with FlopCounterMode(display=False) as counter:
        logits = module(row)
        forward = counter.get_total_flops()
        logits.sum().backward()
    sizes = np.bincount(arrays["client"])
    trained = work.epochs * np.mean([sizes[cohort].sum() for cohort in work.schedule()[1:]])
    return trained * counter.get_total_flops() + len(arrays["y_test"]) * forward
