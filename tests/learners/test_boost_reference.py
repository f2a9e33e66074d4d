"""`boost` against scikit-learn 1.9's HistGradientBoosting, with 100 trees of depth 6."""

import pandas as pd
from pytest import approx

from tests.helpers import REAL_DATA, needed

TREES = {"method": "boost", "param": {"trees": 100}, "partition": "dirichlet:0.5", "clients": 2}


def test_adult(run):
    folder = needed(REAL_DATA / "adult")
    test = run(data=folder / "adult.data", test=folder / "adult.test", label="15", **TREES).test
    assert (test.accuracy, test.auc, test.loss) == approx((0.8720, 0.9274, 0.2768), abs=0.005)


def test_covtype(run):
    rows = pd.read_csv(needed(REAL_DATA / "covtype/train.csv"))
    tested, rows = rows.Id % 5 == 0, rows.filter(regex="^(?!Id|Wilderness)")
    test = run(data=rows[~tested], test=rows[tested], label="Cover_Type", **TREES).test
    assert (test.accuracy, test.loss) == approx((0.8360, 0.4292), abs=0.01)
