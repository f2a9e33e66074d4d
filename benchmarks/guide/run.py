"""Every method under every condition. It resumes, and rewrites the guide's tables when it ends."""

import argparse
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import settings
from publish import publish
from results import Result
from trials import Trials
from tuning import tuned

LEADERS = 3  # of each kind, for the convolutional condition


def measured(condition: str, names: list[str], given: argparse.Namespace) -> dict[str, Result]:
    options = settings.options(condition, given.covtype, given.data_dir)
    trials = Trials(options, given.out / f"{condition.partition(':')[0]}.jsonl")
    results = {}
    for name in names:
        choice = tuned(name, trials)
        runs = [trials(choice.method, choice.param, seed) for seed in settings.SEEDS]
        results[name] = Result(name, choice, runs)
        print(condition, name, choice.param, flush=True)
    return results


def leading(results: dict[str, Result]) -> list[str]:
    """The references, and the methods that did best on validation rows."""
    sound = [result for result in results.values() if not result.diverged]
    ranked = sorted(sound, key=lambda result: -result.mean("validation"))
    names = {*settings.REFERENCES, "local", "pooled", "auto"}
    for kind in ("shared", "personal"):
        names.update([r.name for r in ranked if r.model == kind and r.name not in names][:LEADERS])
    return [name for name in results if name in names]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("covtype", type=Path, help="the 15,120 forest rows, as a CSV with a header")
    parser.add_argument("--data-dir", type=Path)
    parser.add_argument("--out", type=Path, default=Path("runs/guide"))
    parser.add_argument("--workers", type=int, default=2, help="conditions at once")
    given = parser.parse_args()
    given.out.mkdir(parents=True, exist_ok=True)
    full = [name for name in settings.CONDITIONS if name != settings.CONVOLUTIONAL]
    with ProcessPoolExecutor(given.workers, get_context("spawn")) as pool:
        ends = pool.map(partial(measured, given=given), full, map(settings.methods, full))
        study = dict(zip(full, ends, strict=True))
    leaders = leading(study[settings.LEADERS_FROM])
    study[settings.CONVOLUTIONAL] = measured(settings.CONVOLUTIONAL, leaders, given)
    publish(study)
