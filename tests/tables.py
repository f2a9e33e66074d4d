"""Small tables, and the inputs that unskew makes of them."""

import numpy as np
import pandas as pd

from unskew.data.read_options import ReadOptions
from unskew.data.readers.new_rows import read_new_rows
from unskew.data.readers.sources import Source, load_dataset
from unskew.data.splits.holdout import Holdout
from unskew.data.splits.partitions.spec import parse
from unskew.runs.split import SplitSpec, split_dataset


def patients(rows=40, seed=0):
    rng = np.random.default_rng(seed)
    age, smoker = rng.integers(30, 80, rows), rng.random(rows) < 0.4
    risk = (age - 55) / 10 + smoker + rng.normal(size=rows)
    return pd.DataFrame(
        {
            "age": age,
            "blood pressure": np.round(rng.normal(120, 15, rows), 1),
            "balance": np.round(rng.normal(0, 3000, rows), 2),
            "chol": np.where(rng.random(rows) < 0.3, np.nan, np.round(rng.random(rows), 2)),
            "seen": pd.Timestamp("2023-01-01") + pd.to_timedelta(rng.integers(0, 700, rows), "D"),
            "city": rng.choice(["Zürich", "São Paulo", "Oslo, Norway"], rows),
            "smoker": smoker,
            "disease": np.where(risk > 0.4, "sick", "healthy"),
        }
    )


def source(content, name="frame"):
    return (
        Source(name, content) if isinstance(content, pd.DataFrame) else Source(*[str(content)] * 2)
    )


def read(*contents, test=None, **options):
    """Paths or frames. Frames are the sites a, b and so on."""
    sources = [source(content, name) for content, name in zip(contents, "abcdef", strict=False)]
    reading = ReadOptions.of({"label": "disease", **options})
    return load_dataset(sources, None if test is None else source(test, "test"), reading, None)


def prepared(*contents, how=None, **options):
    dataset = read(*contents, **options)
    spec = parse("natural" if dataset.sites else "iid")
    holdout = {key: value for key, value in (how or {}).items() if key != "normalize"}
    normalize = bool(how and how.get("normalize"))
    return split_dataset(
        dataset, SplitSpec(spec, len(dataset.sites) or 1, 1, normalize, Holdout(**holdout))
    )


def features(data):
    return {feature.name: feature for feature in data.agreement.schema.features}


def assert_same_rows(found, expected):
    """The same inputs and labels in each part of each site."""
    for part in ("train", "validation", "test"):
        one, other = found.part(part), expected.part(part)
        assert one.starts.tolist() == other.starts.tolist()
        assert one.labels[one.rows].tolist() == other.labels[other.rows].tolist()
        np.testing.assert_allclose(one.x[one.rows], other.x[other.rows], atol=1e-6)


def with_column(cells):
    """Sixty patients, with the column x in which `cells` repeat."""
    return patients(60)[["age", "disease"]].assign(x=(list(cells) * 60)[:60])


def new_inputs(schema, content, rows=1):
    """The first rows' inputs from the column x, as a trained model would get them."""
    return read_new_rows(content, schema, {}, None).x[:rows, schema.columns.index("x") :].tolist()
