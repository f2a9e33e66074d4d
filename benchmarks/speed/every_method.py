"""Every method's round as a multiple of FedAvg's, on a tenth of silo's rows. Run nothing beside it."""

import argparse
from dataclasses import replace
from pathlib import Path
from statistics import median

import numpy as np
from contenders import run_unskew
from rows import arrays_of
from workloads import WORKLOADS

from unskew.methods.catalogue import NET_METHODS

# Only rounds are timed, so the set-ups are cut short.
OPTIONS = {
    "fedcollab": {"param": {"disc_rounds": 1}},
    "ce": {"param": {"front_steps": 1, "search_steps": 1, "width": 1}},
    "stratify-single": {"rounds": 2},
    "ifca": {"model": "simple-cnn"},  # the same layers, with new weights for each cluster
}
# FedBN needs another model, whose rounds would not compare.
TIMED = [name for name in NET_METHODS if name not in ("fedavg", "fedbn")]

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("methods", nargs="*", default=TIMED)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--data-dir", type=Path)
    arguments = parser.parse_args()
    work = replace(WORKLOADS["silo"], rounds=7)
    arrays = {name: array[::10] for name, array in arrays_of(work, arguments.data_dir).items()}

    def seconds(method: str) -> float:
        ends, _ = run_unskew(work, arrays, method=method, **OPTIONS.get(method, {}))
        return float(np.diff(ends).mean())

    for method in arguments.methods:
        ratios = [seconds(method) / seconds("fedavg") for _ in range(arguments.repeats)]
        print(f"{method}: {median(ratios):.2f}", flush=True)
