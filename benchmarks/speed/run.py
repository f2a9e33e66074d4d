"""unskew, pfl-research and a plain PyTorch loop, in turn on the same work. Run nothing beside it."""

import argparse
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path
from statistics import median

import torch
from measuring import CORES, HERE, Timing, best_rate, measure, operations, saved_arrays
from workloads import WORKLOADS

from unskew.engines.hardware import cpu_has_bf16

PEER_PACKAGES = ("pfl==0.6.*", f"torch=={torch.__version__.partition('+')[0]}", "pydantic")


def peer_python(folder: Path) -> Path:
    """pfl-research gets an environment of its own, with the same PyTorch."""
    python = folder / "bin" / "python"
    if not (folder / "ready").exists():
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        subprocess.run([python, "-m", "pip", "install", "-q", *PEER_PACKAGES], check=True)
        (folder / "ready").touch()
    return python


def contenders(workload: str, file: Path, python: Path) -> tuple[dict, dict]:
    run = partial(measure, file)
    peers = {
        "plain loop": partial(run, "plain"),
        "pfl, one process": partial(run, "pfl", python=python),
        "pfl, a process a core": partial(run, "pfl", python=python, processes=CORES),
    }
    ours = {"unskew": partial(run, "unskew")}
    if workload != "crowd":
        ours["unskew, no compiler"] = partial(run, "unskew", UNSKEW_CC="")
    if workload == "device" and cpu_has_bf16():
        ours["unskew, bf16"] = partial(run, "unskew", "precision=bf16")
    return peers, ours


def row(name: str, timings: list[Timing], fastest_peer: list[float], floor: float) -> str:
    seconds = median(timing.round for timing in timings)
    ratio = median(peer / own.round for peer, own in zip(fastest_peer, timings, strict=True))
    start_up, peak = median(t.start_up for t in timings), max(t.peak for t in timings)
    return (
        f"| {name} | {seconds:.3g} s | {ratio:.2f} | {floor / seconds:.0%} | {start_up:.1f} s "
        f"| {peak / 1e9:.2f} GB | {timings[0].accuracy:.1%} |"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=list(WORKLOADS))
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--data-dir", type=Path)
    parser.add_argument("--peer-env", type=Path, default=HERE.parents[1] / ".venv-pfl")
    parser.add_argument("--skip", action="append", default=[], help="a contender to leave out")
    arguments = parser.parse_args()
    python, rate = peer_python(arguments.peer_env), best_rate()
    print(f"{CORES} cores of {rate / 1e9:.0f} GFLOP/s each.\n")
    print("| Workload | Contender | A round | Times the faster peer | Of the floor | Start-up "
          "| Peak memory | Accuracy |\n" + "|---" * 8 + "|")  # fmt: skip
    for workload in arguments.workloads:
        with tempfile.TemporaryDirectory() as folder:
            file = saved_arrays(workload, Path(folder), arguments.data_dir)
            floor = operations(WORKLOADS[workload], file) / rate / CORES
            peers, ours = contenders(workload, file, python)
            runs = {name: run for name, run in (peers | ours).items() if name not in arguments.skip}
            turns = [{name: run() for name, run in runs.items()} for _ in range(arguments.repeats)]
        fastest = [min(turn[name].round for name in peers if name in turn) for turn in turns]
        for name in runs:
            print(f"| {workload}", row(name, [t[name] for t in turns], fastest, floor), flush=True)
