"""Every method under every skew. It resumes, and rewrites the guide's tables when it ends."""

import argparse
from collections import defaultdict
from pathlib import Path

import settings
from publishing import publish

import unskew
from unskew.methods.catalogue import METHODS

PARAMS = settings.OWN_OPTIONS | {
    f"{method}.{key}": value
    for method, reduced in settings.REDUCED.items()
    for key, value in reduced.items()
}


def compared(out: Path, methods: list[str], param: dict, **options) -> unskew.Comparison:
    own = {key: value for key, value in (PARAMS | param).items() if key.split(".")[0] in methods}
    return unskew.compare(**settings.SHARED | options, methods=methods, param=own, out=out)


def tuned_rates(out: Path, param: dict, **options) -> dict[str, dict[str, float]]:
    """By partition, each method's rate with the best validation accuracy under the tuning seed."""
    methods = [method for method in METHODS if method not in settings.AT_FEDAVGS_RATE]
    grids = {f"{m}.lr": settings.rates(m, options.get("epochs", 1)) for m in methods}
    sweep = compared(out, methods, param | grids, seeds=[settings.TUNING_SEED], **options)
    rates: dict[str, dict[str, float]] = defaultdict(dict)
    for run in sweep.summary.runs:
        if run.chosen:
            for method in [run.method, *settings.AT_FEDAVGS_RATE * (run.method == "fedavg")]:
                rates[run.partition][f"{method}.lr"] = run.setting["lr"]
    return rates


def measured(out: Path, param: dict, **options) -> list[unskew.Comparison]:
    """For each partition, every method at its own rate."""
    return [
        compared(
            out / partition.partition(":")[0],
            list(METHODS),
            param | rates,
            **options | {"partition": partition, "seeds": settings.SEEDS},
        )
        for partition, rates in tuned_rates(out / "rates", param, **options).items()
    ]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("covtype", type=Path, help="the 15,120 forest rows, as a CSV with a header")
    parser.add_argument("--data-dir", type=Path)
    parser.add_argument("--out", type=Path, default=Path("runs/guide"))
    given = parser.parse_args()
    images, forest = settings.fashion(given.data_dir), settings.forest(given.covtype)
    studies = [
        *measured(
            given.out / "skews", {}, **images, **settings.DEALT, partition=settings.PARTITIONS
        ),
        *measured(given.out / "partial", settings.ALWAYS_EVERY_ROW, **images, **settings.PARTIAL),
        *measured(given.out / "forest", {}, **forest, metric="accuracy"),
    ]
    publish(dict(zip([*settings.PARTITIONS, "partial", "covtype"], studies, strict=True)))
