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
import platformdirs
import torch
from rows import arrays_of
from torch.utils.flop_counter import FlopCounterMode
from workloads import WORKLOADS, Workload

import unskew

HERE = Path(__file__).parent
CORES = torch.get_num_threads()
PEER_PACKAGES = {
    "pfl": ("pfl==0.6.*", f"torch=={torch.__version__.partition('+')[0]}", "pydantic", "optree"),
    "fedjax": ("fedjax==0.0.17", "jax==0.10.*"),
    "jax": ("jax==0.10.*",),
}


@dataclass(frozen=True)
class Timing:
    round: float  # the mean after the first
    start_up: float  # from the process's start to the end of round 1, less one round
    peak: int  # summed over its processes
    accuracy: float


def peer_python(peer: str) -> Path:
    """Its environment is made on first use, in the user's cache folder."""
    folder = platformdirs.user_cache_path("unskew-benchmark") / peer
    python = folder / "bin" / "python"
    if not (folder / "ready").exists():
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        subprocess.run([python, "-m", "pip", "install", "-q", *PEER_PACKAGES[peer]], check=True)
        (folder / "ready").touch()
    return python


def saved_arrays(
    workload: str, folder: Path, data_dir: Path | None, cifar10: Path | None = None, every: int = 1
) -> Path:
    """The rows, or one in `every`. Beside them go the layers, for contenders without PyTorch."""
    work = WORKLOADS[workload]
    arrays = {name: array[::every] for name, array in arrays_of(work, data_dir, cifar10).items()}
    np.savez(file := folder / f"{workload}.npz", **arrays)
    if not work.is_chain:
        return file
    layers = [
        {"kind": type(layer).__name__, "padding": getattr(layer, "padding", 0)}
        | {name: value.tolist() for name, value in layer.named_parameters(recurse=False)}
        for layer in work.module(arrays).children()
    ]
    file.with_suffix(".json").write_text(json.dumps(layers))
    return file


def measure(
    file: Path, *contender: str, peer: str | None = None, processes: int = 1, **env: str
) -> Timing:
    """`peer` names the environment of a contender that has its own."""
    script = "jax_contenders.py" if "jax" in contender[0] else "contenders.py"
    python = peer_python(peer) if peer else sys.executable
    words = [python, HERE / script, file.stem, file, *contender]
    shared = os.environ | env | {"PYTHONPATH": str(Path(unskew.__file__).parents[1])}
    began = time.time()
    started = [
        subprocess.Popen(words, stdout=subprocess.PIPE, env=shared | own)
        for own in _ranks(processes)
    ]
    printed = [process.communicate()[0] for process in started]
    if any(process.returncode for process in started):
        raise SystemExit(f"{contender[0]} failed on {file.stem}")
    results = [json.loads(text.splitlines()[-1]) for text in printed]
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
    module, row = work.module(arrays).eval(), torch.from_numpy(arrays["x"][:1])
    with FlopCounterMode(display=False) as counter:
        logits = module(row)
        forward = counter.get_total_flops()
        logits.sum().backward()
    sizes = np.bincount(arrays["client"])
    trained = work.epochs * np.mean([sizes[cohort].sum() for cohort in work.schedule()[1:]])
    return trained * counter.get_total_flops() + len(arrays["y_test"]) * forward
