"""Seconds per round, after the first, for unskew and a plain PyTorch loop in turn."""

import argparse
import json
import subprocess
import sys
from pathlib import Path
from statistics import median


def measure(workload: str, *contender: str) -> dict:
    words = [sys.executable, Path(__file__).with_name("contenders.py"), workload, *contender]
    return json.loads(subprocess.run(words, check=True, stdout=subprocess.PIPE).stdout)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=["device", "silo", "crowd"])
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    print("| Workload | Plain loop | unskew | Times faster |\n|---|---|---|---|")
    for workload in arguments.workloads:
        pairs = [
            [measure(workload, name)["round"] for name in ("plain", "unskew")]
            for _ in range(arguments.repeats)
        ]
        plain, ours = map(median, zip(*pairs, strict=True))
        ratio = median(slow / fast for slow, fast in pairs)
        print(f"| {workload} | {plain:.3g} s | {ours:.3g} s | {ratio:.1f} |", flush=True)
