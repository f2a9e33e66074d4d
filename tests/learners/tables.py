"""A small table with every kind of column, and a label for each outcome."""

import numpy as np
import pandas as pd

OUTCOMES = {
    "two": {"label": "ill"},
    "three": {"label": "grade"},
    "regression": {"label": "stay", "outcome": "regression"},
    "survival": {"time": "days", "event": "died"},
}
LABELS = {"ill", "grade", "stay", "days", "died"}
TREES = {"method": "boost", "param": {"trees": 4, "min_leaf": 5, "depth": 4, "rate": 0.5}}


def patients(rows=400, seed=0):
    """The risk rises with age, in two wards, and where cholesterol was not measured."""
    rng = np.random.default_rng(seed)
    wards = rng.choice(["Heart", "Lung", "Bone", "Eye", "Skin", None], rows)
    wards[:6] = [f"rare {number}" for number in range(6)]
    frame = pd.DataFrame(
        {
            "site": rng.choice(list("abc"), rows, p=[0.5, 0.35, 0.15]),
            "age": rng.integers(10, 45, rows) * 2,
            "chol": np.where(rng.random(rows) < 0.2, np.nan, rng.normal(5, 1, rows).round(1)),
            "seen": pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(0, 90, rows), "D"),
            "ward": wards,
            "code": rng.choice([1, 2, 7], rows),
        }
    )
    risk = (frame.age - 50) / 20 + 2 * frame.ward.isin(["Heart", "Skin"]) + 2 * frame.chol.isna()
    noisy = risk + rng.logistic(size=rows) / 2
    return frame.assign(
        ill=np.where(noisy > 1.3, "sick", "well"),
        grade=np.digitize(noisy, [0.5, 2]),
        stay=(100 + 3 * noisy).round(2),
        days=(300 * rng.exponential(np.exp(-risk))).round(),
        died=(rng.random(rows) < 0.7).astype(int),
    )


def study(outcome, frame=None):
    """The options of a run on `frame`, without the other outcomes' labels."""
    frame, own = patients() if frame is None else frame, OUTCOMES[outcome]
    data = frame.drop(columns=list(LABELS - set(own.values())))
    return {"data": data, "site": "site", "categorical": "code", **own}
