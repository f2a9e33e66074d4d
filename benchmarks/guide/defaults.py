"""The defaults on digits: ten sites of 30 rows, then each method under dirichlet:0.5. It resumes."""

import argparse
from collections import Counter
from pathlib import Path

import numpy as np
from sklearn.datasets import load_digits

import unskew
from unskew.methods.catalogue import METHODS
from unskew.runs.files.summary import setting_text

SMALL_SITES = "small-sites"
QUIET = {"workers": 1, "quiet": True}


def small_sites(out: Path) -> str:
    x, y = load_digits(return_X_y=True)
    order = np.random.default_rng(0).permutation(len(y))
    x, y = x[order].astype(np.float32) / 16, y[order]
    data = {"x": x[:300], "y": y[:300], "x_test": x[300:], "y_test": y[300:]}
    data["client"] = np.arange(300) // 30
    study = unskew.compare(data=data, methods="local,fedavg", out=out, **QUIET)
    return f"{Counter(verdict.verdict for verdict in study.summary.verdicts)}\n{study}"


def one_method(method: str, out: Path) -> str:
    options = {"data": "digits", "partition": "dirichlet:0.5", "method": method}
    options |= {"model": "simple-cnn", "norm": "batch"} if method == "fedbn" else {}
    summary = unskew.run(**options, out=out, **QUIET).summary
    parameters = setting_text(summary.search.param) if summary.search else ""
    return (
        f"{method:16} {summary.test.accuracy:6.1%}  {summary.rounds_done:3} rounds at rate "
        f"{summary.config['lr']:g} {parameters}{', still improving' * summary.still_improving}"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=[SMALL_SITES, *METHODS])
    parser.add_argument("--out", type=Path, default=Path("runs/defaults"))
    given = parser.parse_args()
    for name in given.names:
        out = given.out / name
        print(small_sites(out) if name == SMALL_SITES else one_method(name, out), flush=True)
