"""Each method's round as a multiple of FedAvg's, with the same options. Run nothing beside it."""

import argparse
import tempfile
from pathlib import Path
from statistics import median

from measuring import measure, saved_arrays
from workloads import WORKLOADS

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=list(WORKLOADS))
    parser.add_argument("--methods", default="gcfed,fedprox,scaffold")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--data-dir", type=Path)
    arguments = parser.parse_args()
    methods = arguments.methods.split(",")
    for workload in arguments.workloads:
        with tempfile.TemporaryDirectory() as folder:
            file = saved_arrays(workload, Path(folder), arguments.data_dir)
            turns = [
                {
                    name: measure(file, "unskew", f"method={name}").round
                    for name in ["fedavg", *methods]
                }
                for _ in range(arguments.repeats)
            ]
        for name in methods:
            ratio = median(turn[name] / turn["fedavg"] for turn in turns)
            print(f"{workload} {name}: {ratio:.2f}", flush=True)
