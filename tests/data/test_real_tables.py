"""Publishers' own files, untouched. The counts are those in their documentation."""

import numpy as np
import pandas as pd
import pytest

import unskew
from tests.helpers import REAL_DATA, needed
from tests.tables import features, prepared, read


def test_the_four_heart_disease_files():
    files = sorted(needed(REAL_DATA / "heart-disease").glob("processed.*.data"))
    data = prepared(*files, label="14", label_above=0, categorical=["3"])
    assert (data.train.sizes + data.test.sizes).tolist() == [303, 294, 123, 200]
    tested = np.bincount(data.test.owner, data.test.labels)
    assert (data.label_counts()[:, 1] + tested).tolist() == [139, 106, 115, 149]
    assert features(data)["column 3"].categories == ("1", "2", "3", "4")


def test_adult_with_its_own_test_file():
    folder = needed(REAL_DATA / "adult")
    data = prepared(folder / "adult.data", test=folder / "adult.test", label="15")
    assert data.classes == ["<=50K", ">50K"]
    assert data.label_counts().tolist() == [[24_720, 7_841]]
    assert np.bincount(data.test.labels).tolist() == [12_435, 3_846]
    assert sum(feature.kind == "category" for feature in features(data).values()) == 8
    assert "Holand-Netherlands" not in features(data)["column 14"].categories
    assert len(data.notes) == 1 and "row 1 of" in data.notes[0]


def test_a9a_reaches_the_score_of_logistic_regression(run):
    folder = needed(REAL_DATA / "a9a")
    files = {"data": folder / "a9a", "test": folder / "a9a.t"}
    result = run(**files, partition="iid", model="logreg", rounds=5, batch_size=128, lr=0.05)
    assert result.summary.inputs["shape"] == [123]
    assert result.test.rows == 16_281 and result.test.accuracy >= 0.845
    truth = [int(line.split()[0]) for line in files["test"].read_text().splitlines()]
    predicted = unskew.load(result.folder).predict(files["test"])
    assert np.mean(predicted == truth) == pytest.approx(result.test.accuracy, abs=1e-4)


def test_covtype_by_wilderness_area():
    path = needed(REAL_DATA / "covtype" / "train.csv")
    data = prepared(path, label="Cover_Type", site="Wilderness_Area*")
    assert (data.train.sizes + data.test.sizes).tolist() == [3_597, 499, 6_349, 4_675]
    assert (data.label_counts()[1] > 0).tolist() == [1, 1, 0, 0, 0, 0, 1]
    assert data.input_shape == (51,)
    assert [note[:36] for note in data.notes] == ["Column 'Id' looks like an identifier"]


def test_patients_with_no_reacting_pupil_are_not_missing():
    path = needed(REAL_DATA / "multisite" / "impact-tbi.csv")
    counts = read(path, label="died_6m", site="site").train.x.column("pupil").text_counts()
    assert counts == pd.read_csv(path, keep_default_na=False).pupil.value_counts().to_dict()
    assert counts["None"] == 2_296
