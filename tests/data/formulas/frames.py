"""A small table of patients, both as pandas holds it and as a frame."""

import numpy as np
import pandas as pd

from unskew.data.variables import Frame, Variable


def patients(rows: int = 200) -> pd.DataFrame:
    random = np.random.default_rng(0)

    def category(*levels: str) -> pd.Categorical:
        return pd.Categorical(random.choice(levels, rows), levels)

    return pd.DataFrame(
        {
            "y": random.normal(50, 5, rows),
            "age": random.integers(18, 95, rows).astype(float),
            "crp": random.lognormal(1, 1, rows),
            "weight (kg)": random.normal(75, 9, rows),
            "stage": random.integers(1, 5, rows),
            "pupil": category("Both", "None", "One"),
            "sex": category("F", "M"),
            "died": category("yes", "no"),
            "grade": category("1", "2", "10"),
            "admitted": pd.Timestamp("2019-12-01") + pd.to_timedelta(np.arange(rows), "D"),
        }
    )


def frame_of(table: pd.DataFrame) -> Frame:
    variables, columns = {}, {}
    for name in map(str, table):
        values = table[name]
        if isinstance(values.dtype, pd.CategoricalDtype):
            variables[name] = Variable(name, "category", tuple(values.cat.categories))
            columns[name] = np.where(values.isna(), np.nan, values.cat.codes)
        elif values.dtype.kind == "M":
            variables[name] = Variable(name, "date")
            columns[name] = ((values - pd.Timestamp(0)) / pd.Timedelta(days=1)).to_numpy()
        else:
            levels = tuple(map(str, sorted(set(values)))) if values.dtype.kind == "i" else ()
            variables[name] = Variable(name, "number", levels)
            columns[name] = values.to_numpy(np.float64)
    return Frame(variables, columns, len(table))


def without_rows(frame: Frame) -> Frame:
    return Frame.empty(list(frame.variables.values()))
