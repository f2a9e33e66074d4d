"""Is training alone a strong baseline? Mean test accuracy by the size of the site.

python benchmarks/verdicts/alone.py OUT [DATA_DIR]
"""

import sys
from pathlib import Path

import numpy as np
from sklearn.linear_model import LogisticRegression

import unskew
from unskew.study.inputs import Inputs
from unskew.study.options.run import RunConfig

SIZES = (40, 150, 600)
SITES = np.repeat(SIZES, 5)
TEST_ROWS = 650


def sites_of(name, data_dir):
    dataset = Inputs(RunConfig.of({"data": name, "data_dir": data_dir}), {}).dataset
    data = {}
    for suffix, rows, sizes in (("", dataset.train, SITES), ("_test", dataset.test, TEST_ROWS)):
        site = np.repeat(range(len(SITES)), sizes)
        drawn = np.random.default_rng(0).choice(len(rows), len(site), replace=False)
        x = rows.x[drawn].reshape(len(drawn), -1).astype(np.float32)
        data |= {f"x{suffix}": x / x.max(), f"y{suffix}": rows.y[drawn], f"client{suffix}": site}
    return data


def by_scikit_learn(data, site):
    train, test = data["client"] == site, data["client_test"] == site
    model = LogisticRegression(max_iter=1000).fit(data["x"][train], data["y"][train])
    return model.score(data["x_test"][test], data["y_test"][test])


def main(out, data_dir=None):
    for name in ("a9a", "fashion-mnist"):
        data = sites_of(name, data_dir)
        options = {"data": data, "eval_every": 0, "workers": 1, "quiet": True}
        plain = unskew.run(**options, method="local", out=Path(out, f"{name}-plain"))
        strong = unskew.compare(**options, methods="local", out=Path(out, name)).runs[0]
        validated = unskew.compare(
            **options, methods="local", validation_fraction=0.2, out=Path(out, f"{name}-validated")
        ).runs[0]
        runs = {"run": plain, "compare": strong, "compare, a fifth for validation": validated}
        scores = {label: [site.accuracy for site in run.sites] for label, run in runs.items()}
        scores["scikit-learn"] = [by_scikit_learn(data, site) for site in range(len(SITES))]
        for label, accuracies in scores.items():
            means = np.reshape(accuracies, (len(SIZES), -1)).mean(1)
            print(
                name,
                label,
                *(f"{n}: {m:.1%}" for n, m in zip(SIZES, means, strict=True)),
                sep=" | ",
            )


if __name__ == "__main__":
    main(*sys.argv[1:])
