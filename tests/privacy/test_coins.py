"""The hold-out of a private study: adding a unit moves no other."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import scipy.sparse

from tests.tables import read
from unskew.data.readers.arrays import from_arrays
from unskew.data.splits.holdout import split_site
from unskew.data.splits.holdout_options import Holdout

HOW = Holdout(0.2, 0.25, by_coins=True)


def patients(rows=2000):
    rng = np.random.default_rng(0)
    columns = {"age": rng.integers(20, 90, rows), "ward": rng.choice(["b", "c", None], rows)}
    return pd.DataFrame(columns | {"disease": rng.choice(["no", "yes"], rows)})


def parts(dataset, how=HOW, secret=b"key"):
    split = split_site(dataset, "a", how, secret=secret)
    return split.train, split.validation, split.test


def contents(frame, dataset):
    """Each row with its part, as a multiset, since equal rows cannot be told apart."""
    rows = list(map(str, frame.to_numpy().tolist()))
    return Counter((part, rows[row]) for part, own in enumerate(parts(dataset)) for row in own)


def as_arrays(frame, convert=np.asarray):
    arrays = {"x": convert(frame[["age"]].to_numpy(float)), "y": frame.disease}
    return from_arrays(arrays | ({"group": frame.patient} if "patient" in frame else {}), "arrays")


@pytest.mark.parametrize("added", [(55, "a", "maybe"), (30, "b", "no")], ids=["new", "duplicate"])
@pytest.mark.parametrize("form", ["table", "arrays", "sparse"])
def test_a_row_added_in_front_moves_no_other(form, added):
    before = patients()
    after = pd.concat([pd.DataFrame([added], columns=before.columns), before[::-1]])
    if form != "table":
        before, after = (frame.drop(columns="ward") for frame in (before, after))
    convert = scipy.sparse.csr_matrix if form == "sparse" else np.asarray
    old, new = (
        contents(frame, read(frame) if form == "table" else as_arrays(frame, convert))
        for frame in (before, after)
    )
    assert (old - new).total() == 0 and (new - old).total() == 1


def test_equal_rows_draw_their_own_coins_and_the_secret_decides():
    dataset = read(patients().assign(age=1, ward="b"))
    assert [len(part) / 2000 for part in parts(dataset)] == pytest.approx([0.6, 0.2, 0.2], abs=0.03)
    for other in (parts(dataset, secret=b"other"), parts(dataset, replace(HOW, seed=1))):
        assert np.isin(other[2], parts(dataset)[2]).mean() == pytest.approx(0.2, abs=0.07)


@pytest.mark.parametrize("form", ["table", "arrays"])
def test_groups_stay_whole_and_a_new_one_moves_no_other(form):
    before = patients(600).assign(patient=[f"p{row % 100}" for row in range(600)])
    after = pd.concat([before[:1].assign(patient="a new one"), before[::-1]])
    if form == "table":  # which knows a group by its id, so that a visit can be added too
        after = pd.concat([before[:50].assign(age=1), after])

    def places(frame, how):
        dataset = read(frame, group="patient") if form == "table" else as_arrays(frame)
        return [set(frame.patient.iloc[rows]) - {"a new one"} for rows in parts(dataset, how)]

    assert places(before, HOW) == places(after, HOW)
    folds = [places(before, Holdout(folds=3, fold=fold, by_coins=True))[2] for fold in range(3)]
    assert sum(map(len, folds)) == len(set().union(*folds)) == 100
