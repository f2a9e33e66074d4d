"""Trees learn from numbers of any size as scikit-learn's do, which keep double precision."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import HistGradientBoostingRegressor

import unskew
from unskew.data.schema.schema import Schema
from unskew.learners.boost import fit
from unskew.learners.boost.histograms import BoostSite
from unskew.learners.census import SiteRows, find_rarities
from unskew.learners.samples import Sample
from unskew.queries.schema.centres import densest_ranges

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "error::RuntimeWarning")
SIGNAL = np.random.default_rng(0).normal(size=600)
REGRESSION = {"label": "y", "site": "site", "outcome": "regression", "test_fraction": 0}


def led_by(values, *first):
    return np.concatenate([first, values[len(first) :]])


COLUMNS = {
    "heavy tail": led_by(np.exp(2 * SIGNAL), 3e11, 1e12, 2e11, 5e11),
    "negative tail": led_by(SIGNAL, -1e20),
    "tiny": 1e-60 * SIGNAL,
    "many scales": 10 ** (4 * SIGNAL),
    "timestamps": 1.7e12 + 1000 * SIGNAL,
    "timestamps and zeros": led_by(1.7e9 + 300 * SIGNAL, *[0] * 9),
    "codes": led_by(SIGNAL.round(), 1e12, 1e12),
}
TREES = {"method": "boost", "param": {"trees": 4, "depth": 4, "rate": 0.6}}
WAYS = {
    "boost": TREES,
    "masked": TREES | {"secure_aggregation": True},
    "without the rule": TREES | {"min_cell": 0},
    "own trees": {"method": "best", "model": "logreg", "rounds": 1},
}
CASES = [(column, "boost") for column in COLUMNS]
CASES += [(column, way) for column in ("heavy tail", "timestamps and zeros") for way in [*WAYS][1:]]


@pytest.mark.parametrize(("column", "way"), CASES)
def test_no_size_of_a_columns_values_hides_it(column, way, run):
    rows = pd.DataFrame({"x": COLUMNS[column], "y": SIGNAL, "site": np.arange(600) % 3})
    result = run(data=rows, **REGRESSION, **WAYS[way])
    model = unskew.load(result.folder, site="0" if way == "own trees" else None)
    theirs = HistGradientBoostingRegressor(max_iter=4, max_depth=4, learning_rate=0.6)
    errors = [
        (predicted - SIGNAL)[9:].std()
        for predicted in (model.predict(rows), theirs.fit(rows[["x"]], SIGNAL).predict(rows[["x"]]))
    ]
    assert errors[0] < errors[1] + (0.1 if way == "own trees" else 0.02)
    if column in ("heavy tail", "tiny", "timestamps"):
        is_noted = any("far larger than the rest" in note for note in result.summary.notes)
        assert is_noted == (column == "heavy tail")


@pytest.mark.parametrize("huge", [1e7, -1e10])
def test_huge_labels_do_not_hide_the_others(huge, run):
    rows = pd.DataFrame({"x": SIGNAL, "flag": np.arange(600) < 30, "site": np.arange(600) % 3})
    rows["y"] = np.where(rows.flag, huge, SIGNAL)
    param = {"trees": 12, "depth": 3, "rate": 1, "l2": 0}
    result = run(data=rows, method="boost", param=param, secure_aggregation=True, **REGRESSION)
    errors = (unskew.load(result.folder).predict(rows) - rows.y)[30:]
    assert np.square(errors).mean() ** 0.5 < 0.15


def test_one_huge_validation_label_does_not_decide_when_to_stop():
    schema = Schema("arrays", (), (1,), outcome_kind="regression")
    train = Sample(SIGNAL[:, None].astype(np.float32), SIGNAL)
    held = Sample(train.x[:99], led_by(SIGNAL[:99], -1e15 * SIGNAL[0]))
    ask = BoostSite(schema, partial(SiteRows, schema, train, held)).answer
    options = fit.BoostOptions(trees=5, depth=2, patience=1)
    state = fit.start(ask, schema, find_rarities(ask, schema, 0, False, False), options)
    while state.done < 1:
        state = fit.advance(ask, state, options, coarse=False)
    assert state.kept == 5


@pytest.mark.parametrize(("min_cell", "is_told"), [(5, False), (0, True)])
def test_the_densest_range_tells_nothing_of_four_people_with_many_rows(min_cell, is_told):
    people = np.arange(60).repeat(6)
    values = np.where(people < 4, 48213.75 + people, 0)
    assert densest_ranges([values], people).withheld(min_cell).any() == is_told
