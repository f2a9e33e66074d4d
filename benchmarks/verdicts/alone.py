"""Is "alone" as good as what a statistician would fit? Each site's score, on the same test rows.

python benchmarks/verdicts/alone.py DATA OUT [heart|adult|covtype ...]

DATA holds heart-disease/processed.*.data, adult/adult.data and covtype/train.csv.
"""

import sys
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import accuracy_score, roc_auc_score
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.preprocessing import StandardScaler

import unskew
from unskew.options.run import RunConfig
from unskew.runs.inputs import Inputs
from unskew.runs.simulation import split_spec_of
from unskew.runs.split import split_dataset

HOSPITALS = ("cleveland", "hungarian", "switzerland", "va")
FEWEST_ROWS = 50  # adult has two work classes of 7 and 14 people, all of one class


def heart(data, out):
    files = [data / f"heart-disease/processed.{name}.data" for name in HOSPITALS]
    return {"data": files, "label": "14", "label_above": 0, "folds": 5}, "auc"


def adult(data, out):
    frame = pd.read_csv(data / "adult/adult.data", header=None, skipinitialspace=True)
    frame = frame.rename(columns={1: "site", 14: "income"}).replace({"site": {"?": "unknown"}})
    frame.rename(columns="column {}".format).to_csv(out / "adult.csv", index=False)
    return {"data": out / "adult.csv", "label": "column income", "site": "column site"}, "auc"


def covtype(data, out):
    frame = pd.read_csv(data / "covtype/train.csv").drop(columns="Id")
    areas = frame.filter(like="Wilderness")
    frame = frame.drop(columns=areas.columns).assign(area=areas.idxmax(axis=1))
    frame.to_csv(out / "covtype.csv", index=False)
    return {"data": out / "covtype.csv", "label": "Cover_Type", "site": "area"}, "accuracy"


def by_scikit_learn(data, site, metric):
    """Tuned logistic regression and boosting, fitted to the training and the validation rows."""
    (x, y), (more, labels), (x_test, y_test) = (
        (part.x[part.of(site)].numpy(), part.labels[part.of(site)])
        for part in (data.train, data.validation, data.test)
    )
    x, y = np.concatenate([x, more]), np.concatenate([y, labels])
    scaler = StandardScaler().fit(x)
    x, x_test = scaler.transform(x), scaler.transform(x_test)
    grid, folds = {"C": np.logspace(-3, 2, 6)}, KFold(3, shuffle=True, random_state=0)
    scoring = "neg_log_loss" if metric == "auc" else metric
    linear = GridSearchCV(LogisticRegression(max_iter=200), grid, scoring=scoring, cv=folds)
    for model in (linear, HistGradientBoostingClassifier(random_state=0)):
        model.fit(x, y)
        if metric == "auc":
            yield roc_auc_score(y_test, model.predict_proba(x_test)[:, 1])
        else:
            yield accuracy_score(y_test, model.predict(x_test))


def main(data, out, *names):
    warnings.simplefilter("ignore")
    out.mkdir(parents=True, exist_ok=True)
    for name in names or ("heart", "adult", "covtype"):
        options, metric = globals()[name](data, out)
        options |= {"methods": "best", "validation_fraction": 0.2, "eval_every": 0, "workers": 1}
        options |= {} if name == "heart" else {"rounds": 2}  # a search for the net takes minutes
        runs, rows = unskew.compare(**options, out=out / name, quiet=True).runs, []
        for run in runs:
            config = RunConfig.of(run.summary.config)
            split = split_dataset(Inputs(config, {}).dataset, split_spec_of(config))
            for place, site in enumerate(run.sites):
                if site.n_train >= FEWEST_ROWS:
                    rows.append((site.name, site[metric], *by_scikit_learn(split, place, metric)))
        frame = pd.DataFrame(rows, columns=["site", "alone", "logistic", "boosting"])
        table = 100 * frame.groupby("site").mean()
        table["better"] = table[["logistic", "boosting"]].max(axis=1)
        table.loc["mean"] = table.mean()
        print(f"{name}, {metric}\n{table.round(1)}\n", flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), *sys.argv[3:])
