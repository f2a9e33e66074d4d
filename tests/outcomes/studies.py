"""Three sites' rows, with a number and a time to an event that both follow from `dose`."""

import numpy as np
import pandas as pd

REGRESSION = {"label": "cost", "outcome": "regression", "drop": "days,died"}
SURVIVAL = {"time": "days", "event": "died", "drop": "cost"}
STUDIES = {"regression": REGRESSION, "survival": SURVIVAL}


def patients(sizes=(70, 50, 30), seed=0):
    rng, site = np.random.default_rng(seed), np.repeat(np.arange(len(sizes)), sizes)
    dose, age = rng.normal(size=(2, len(site)))
    days = rng.exponential(100 * np.exp(-2 * dose) * 3.0**site).round()
    columns = {
        "site": np.array(list("abcdef"))[site],
        "dose": dose.round(3),
        "age": (60 + 10 * age).round(),
        "cost": (5000 + 300 * dose + 50 * rng.normal(size=len(site))).round(2),
        "days": days,
        "died": (rng.random(len(site)) < 0.75).astype(int),
    }
    return pd.DataFrame(columns)
