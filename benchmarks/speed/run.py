"""unskew and its peers, in turn on the same work. Run nothing beside it."""

import argparse
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median

from publish import Row, page_text, publish
from timing import CORES, Timing, best_rate, measure, operations, saved_arrays
from workloads import WORKLOADS

from unskew.executors.hardware import cpu_has_bf16

RELAY = "stratify-single"
Contenders = dict[str, Callable[[], Timing]]


def contenders(workload: str, file: Path, quick: bool) -> tuple[Contenders, Contenders]:
    """The peers, and the others. JAX by hand is no library, so it is no peer."""
    work = WORKLOADS[workload]
    is_wide = work.model not in ("mlp-small", "simple-cnn")
    fewer = [f"rounds={work.rounds - 1}"] if quick and workload != "crowd" else []

    def run(*words: str, **options: object) -> Callable[[], Timing]:
        return partial(measure, file, *words, *fewer, **options)

    peers = {
        "plain loop": run("plain"),
        "pfl-research, one process": run("pfl", peer="pfl"),
        "pfl-research, a process a core": run("pfl", peer="pfl", processes=CORES),
    }
    others = {"unskew": run("unskew"), "unskew, no C compiler": run("unskew", UNSKEW_CC="")}
    if work.is_chain:
        peers["FedJAX"] = run("fedjax", peer="fedjax")
        others["unskew, own module and rule"] = run("own")
    if is_wide and cpu_has_bf16():
        others["unskew, bf16"] = run("unskew", "precision=bf16")
    if workload == "crowd" or (work.is_chain and not quick):  # stacked convolutions take minutes
        others["JAX by hand"] = run("jax", peer="jax")
    return peers, others


def rows_of(workload: str, file: Path, rate: float, options: argparse.Namespace) -> list[Row]:
    """After the first turn only the fastest peer runs again, with unskew or with all the others."""
    peers, others = contenders(workload, file, options.quick)
    runs = {name: run for name, run in (peers | others).items() if name not in options.skip}
    timings = {name: [run()] for name, run in runs.items()}
    fastest = min((name for name in peers if name in runs), key=lambda n: timings[n][0].round)
    for _ in range(options.repeats - 1):
        for name in (fastest, "unskew") if options.quick else (fastest, *others):
            if name in runs:
                timings[name].append(runs[name]())
    floor = operations(WORKLOADS[workload], file) / rate / CORES
    return [
        Row(workload, name, turns, fastest, timings[fastest], floor)
        for name, turns in timings.items()
    ]


def relay_cost(file: Path, repeats: int) -> tuple[float, float]:
    """The seconds of an epoch of stratify-single, and of a round of FedAvg."""
    ways = (f"method={RELAY}", "rounds=3"), ("rounds=12",)
    turns = [[measure(file, "unskew", *way).round for way in ways] for _ in range(repeats)]
    relay, fedavg = map(median, zip(*turns, strict=True))
    return relay, fedavg


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "workloads",
        nargs="*",
        default=[*WORKLOADS, RELAY],
        help=f"of {', '.join([*WORKLOADS, RELAY])}",
    )
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--quick", action="store_true", help="fewer rounds, turns and contenders")
    parser.add_argument("--write", action="store_true", help="put the results in the manual")
    parser.add_argument("--data-dir", type=Path)
    parser.add_argument("--cifar10", type=Path, help="a copy of CIFAR-10 as image folders")
    parser.add_argument("--skip", action="append", default=[], help="a contender to leave out")
    options = parser.parse_args()
    rate, rows, relay = best_rate(), [], None
    for workload in options.workloads:
        with tempfile.TemporaryDirectory() as folder:
            if workload == RELAY:
                file = saved_arrays("silo", Path(folder), options.data_dir, every=10)
                relay = relay_cost(file, 1 if options.quick else options.repeats)
            else:
                file = saved_arrays(workload, Path(folder), options.data_dir, options.cifar10)
                rows += (new := rows_of(workload, file, rate, options))
                print(*(row.text() for row in new), sep="\n", flush=True)
        if options.write:  # after each, so that a run which is cut short keeps what it has
            publish(page_text(rows, relay, rate, options.quick), rows)
    print("\n" + page_text(rows, relay, rate, options.quick))
