"""A made-up trial at three hospitals, with one patient whom many conditions could single out."""

import json

import numpy as np
import pandas as pd

from tests.privacy.in_process import Study

CODEBOOK = """
[columns]
age = {low = 18, high = 100}
sex = {categories = ["M", "F"]}
stage = {categories = ["early", "late"]}
treated = {low = 0, high = 1}
"""


def trial(rows=300, seed=0):
    """Its first patient is the only one aged 97. Five others are older still."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(
        {
            "site": np.resize(list("abc"), rows),
            "age": rng.integers(30, 90, rows),
            "sex": rng.choice(["F", "M"], rows),
            "stage": rng.choice(["early", "late"], rows).astype(object),
            "treated": rng.integers(0, 2, rows),
            "pressure": rng.normal(135, 18, rows).round(1),
            "days": rng.exponential(100, rows).round() + 1,
        }
    )
    table.loc[:5, "age"] = 97, 98, 98, 99, 99, 99
    risk = 0.03 * (table.age - 60) - 0.5 * table.treated + 0.4 * (table.site == "a")
    return table.assign(died=(rng.logistic(size=rows) < risk).astype(int))


def at_real_sites(folder, table, **joining):
    """Give each hospital its own file, without the column that names it."""
    names = sorted(set(table.site))
    for name in names:
        table[table.site == name].drop(columns="site").to_csv(folder / f"{name}.csv", index=False)
    return Study(folder, None, names, [folder / f"{name}.csv" for name in names], **joining)


def summary_of(result):
    return json.loads((result.folder / "summary.json").read_text())
