"""FLamby's Fed-Heart-Disease (Ogier du Terrail et al., NeurIPS 2022), with its columns and split.

python benchmarks/verdicts/flamby.py FOLDER_OF_THE_FOUR_UCI_FILES OUT

The method and its rate are chosen on validation rows, and then trained again on all 486 rows.
"""

import sys
from pathlib import Path

import numpy as np
import pandas
from scipy.stats import binomtest
from sklearn.model_selection import train_test_split

import unskew

HOSPITALS = ("cleveland", "hungarian", "switzerland", "va")
COLUMNS = (
    *("age", "sex", "cp", "trestbps", "chol", "fbs", "restecg"),
    *("thalach", "exang", "oldpeak", "slope", "ca", "thal", "num"),
)
# Those with one model for all, as in FLamby's table.
METHODS = "fedavg,fedprox,scaffold,feddyn,fedntd,fedvarp,fedlc,fedsol,fedacg,gcfed,stratify,fedamd"
PUBLISHED = {"pooled": 0.795, "FedAvg": 0.748, "FedYogi": 0.779}


def flamby_split(folder):
    sites = []
    for name in HOSPITALS:
        rows = pandas.read_csv(folder / f"processed.{name}.data", names=COLUMNS, na_values="?")
        rows = rows.drop(columns=["slope", "ca", "thal"]).dropna()
        ill = rows.num > 0
        train, _ = train_test_split(
            rows.index,
            train_size=0.66,
            test_size=1 - 0.66,
            random_state=43,
            stratify=None if name == "switzerland" else ill,
        )
        sites.append(rows.assign(num=ill, site=name, train=rows.index.isin(train)))
    rows = pandas.get_dummies(pandas.concat(sites), columns=["cp", "restecg"], drop_first=True)
    y, site, train = (rows.pop(column).to_numpy() for column in ("num", "site", "train"))
    x = rows.to_numpy(np.float32)
    x = (x - x[train].mean(0)) / x[train].std(0, ddof=1)
    assert (x.shape, train.sum()) == ((740, 13), 486)
    arrays = {"x": x, "y": y.astype(int), "client": site.astype(str)}
    return {k: v[train] for k, v in arrays.items()} | {
        f"{k}_test": v[~train] for k, v in arrays.items()
    }


def retrained(label, out, **options):
    runs = [unskew.run(**options, seed=seed, out=out / f"{label}-{seed}") for seed in range(5)]
    scores, rows = [run.test.accuracy for run in runs], runs[0].test.rows
    low, high = binomtest(round(np.mean(scores) * rows), rows).proportion_ci(method="wilson")
    print(
        f"{label}: {np.mean(scores):.1%} ± {100 * np.std(scores, ddof=1):.1f} over five seeds; "
        f"95% interval for {rows} rows {low:.1%} to {high:.1%}"
    )


def main(folder, out):
    common = {"data": flamby_split(folder), "model": "logreg", "workers": 1, "eval_every": 0}
    study = unskew.compare(
        **common, methods=METHODS, lr=[0.01, 0.1], seeds=range(3), out=out / "choice"
    )
    print(study, end="\n\n")
    best = study.recommendations[0]
    retrained("pooled", out, **common, method="pooled")
    retrained("fedavg", out, **common, method="fedavg")
    retrained(f"chosen-{best.method}", out, **common, method=best.method, **best.setting)
    print("FLamby:", ", ".join(f"{name} {score:.1%}" for name, score in PUBLISHED.items()))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
