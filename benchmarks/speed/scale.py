"""Time and memory as the population, the sites' state and the number of rounds grow."""

import argparse
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

import unskew
from unskew.executors.allocator import resident_bytes
from unskew.runs.files.metrics import MetricsLog


def train(clients: int, rows: int, shape: tuple[int, ...], **options) -> list[dict]:
    """On random rows, since only their number matters here."""
    rng = np.random.default_rng(0)
    x = rng.random((clients * rows + 1000, *shape), np.float32)
    y = rng.integers(10, size=len(x))
    data = {"x": x[1000:], "y": y[1000:], "x_test": x[:1000], "y_test": y[:1000]}
    data["client"] = np.arange(clients * rows) // rows
    with tempfile.TemporaryDirectory() as out:
        result = unskew.run(data=data, per_round=100, out=out, quiet=True, **options)
        assert result.status == "finished"
        return result.metrics


def population(clients: str) -> str:
    metrics = train(int(clients), 16, (123,), model="mlp-small", epochs=2, batch_size=8, rounds=60)
    return f"{np.median(np.diff([line['seconds'] for line in metrics])) * 1000:.1f} ms a round"


def state(method: str) -> str:
    """Every one of 1,000 clients takes part, so all of the state comes to exist."""
    with tempfile.TemporaryDirectory() as folder:
        schedule = Path(folder, "schedule.json")
        schedule.write_text(str([[(100 * r + c) % 1000 for c in range(100)] for r in range(11)]))
        options = {"model": "cnn", "method": method, "lr": 1e-4, "eval_every": 0}
        train(1000, 4, (1, 28, 28), schedule=schedule, **options)
    return f"peak {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9:.2f} GB"


def rounds(method: str) -> str:
    resident, add = {}, MetricsLog.add

    def note(log, line):
        add(log, line)
        resident[line["round"]] = resident_bytes() / 1e6

    MetricsLog.add = note
    train(1000, 16, (123,), model="mlp-small", method=method, rounds=1000)
    return ", ".join(f"{resident[n]:.0f} MB at round {n}" for n in (100, 500, 1000))


CASES = {"population": ("1000", "100000"), "state": ("scaffold", "fedvarp"), "rounds": ("fedavg",)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES))
    parser.add_argument("--only", help="one variant, in this process")
    arguments = parser.parse_args()
    for case in arguments.cases:
        if arguments.only:
            print(f"{case}, {arguments.only}: {globals()[case](arguments.only)}", flush=True)
        for variant in () if arguments.only else CASES[case]:
            subprocess.run([sys.executable, __file__, case, "--only", variant], check=True)
