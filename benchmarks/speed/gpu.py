"""unskew, pfl-research and a plain loop on one GPU, in fp32 without TF32. Run nothing beside it."""

import argparse
import tempfile
from pathlib import Path

import torch
from timing import measure, saved_arrays
from workloads import WORKLOADS

CONTENDERS = {
    "plain loop": (["plain"], None),
    "pfl-research": (["pfl"], "pfl"),
    "unskew, no graphs": (["unskew", "replay=false"], None),
    "unskew": (["unskew"], None),
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=list(WORKLOADS))
    parser.add_argument("--device", default="cuda", choices=["cuda", "mps", "cpu"])
    parser.add_argument("--rounds", type=int, default=10)
    parser.add_argument("--data-dir", type=Path)
    parser.add_argument("--cifar10", type=Path, help="a copy of CIFAR-10 as image folders")
    options = parser.parse_args()
    card = torch.cuda.get_device_name() if options.device == "cuda" else options.device
    print(f"{card}, PyTorch {torch.__version__}, {options.rounds} rounds\n")
    print("| Workload | Contender | A round | Times the faster peer | Start-up | Accuracy |")
    print("|---|---|--:|--:|--:|--:|")
    for workload in options.workloads:
        with tempfile.TemporaryDirectory() as folder:
            file = saved_arrays(workload, Path(folder), options.data_dir, options.cifar10)
            rounds, device = f"rounds={options.rounds}", options.device
            timings = {
                name: measure(file, *words, rounds, peer=peer, BENCHMARK_DEVICE=device)
                for name, (words, peer) in CONTENDERS.items()
            }
        fastest = min(timing.round for name, timing in timings.items() if "unskew" not in name)
        for name, timing in timings.items():
            print(
                f"| {workload} | {name} | {timing.round:.4f} s | {fastest / timing.round:.2f} "
                f"| {timing.start_up:.1f} s | {timing.accuracy:.1%} |",
                flush=True,
            )
