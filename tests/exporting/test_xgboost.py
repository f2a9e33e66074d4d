"""What is particular to XGBoost's files: sets of categories, SHAP values and single precision."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from pytest import approx

import unskew
from unskew.comparison.chosen_model import load_trained

xgboost = pytest.importorskip("xgboost")
ALL_ROWS = {"label": "y", "outcome": "regression", "clients": 2, "test_fraction": 0}
# Even with l2=0 the leaves are damped a little, so they are the means only to 1e-3.
STUMP = {"method": "boost", "param": {"trees": 1, "depth": 1, "rate": 1, "l2": 0}, **ALL_ROWS}


def booster_of(predictor):
    return xgboost.Booster(model_file=predictor.export(model="xgboost")[0])


def contributions(booster, matrix):
    rows = xgboost.DMatrix(matrix, feature_types=booster.feature_types, enable_categorical=True)
    return booster.predict(rows, pred_contribs=True)


@pytest.mark.parametrize("missing", [0.0, 8.0])
def test_a_split_of_the_missing_from_all_categories_and_its_shap_values(missing, run):
    """With one split, a row's SHAP value is its group's mean less the mean of all rows."""
    rows = pd.DataFrame({"ward": ["east", "west", "west", None] * 30, "y": [4, 4, 4, missing] * 30})
    booster = booster_of(unskew.load(run(data=rows, **STUMP).folder))
    matrix, mean = np.array([[0], [1], [np.nan]]), rows.y.mean()
    assert booster.inplace_predict(matrix) == approx([4, 4, missing], abs=1e-3)
    expected = [[4 - mean, mean], [4 - mean, mean], [missing - mean, mean]]
    assert contributions(booster, matrix) == approx(np.array(expected), abs=1e-3)


def test_trees_that_were_stored_without_covers_say_that_they_have_no_shap_values(run):
    rows = pd.DataFrame({"x": [1.5, 2.5] * 30, "y": [0.0, 3.0] * 30})
    trained = load_trained(run(data=rows, **STUMP).folder, None)
    forest = replace(trained.model, trees=replace(trained.model.trees, cover=None))
    with pytest.warns(UserWarning, match="SHAP values .* are NaN"):
        file, card = unskew.Predictor(replace(trained, model=forest)).export(model="xgboost")
    assert "are NaN" in card.read_text() and "weigh each branch" not in card.read_text()
    found = xgboost.Booster(model_file=file).inplace_predict(np.array([[1.5], [2.5]]))
    assert found == approx([0, 3], abs=1e-3)


def arrivals(span, run):
    """Seconds since 1970, which single precision holds in steps of 128."""
    share = np.random.default_rng(0).random(200)
    rows = pd.DataFrame({"arrival": 1.7e9 + (span * share).round(), "y": 3.0 * (share > 0.5)})
    return unskew.load(run(data=rows, **STUMP).folder)


def test_a_column_that_single_precision_blurs_is_refused(run, tmp_path):
    predictor = arrivals(40_000, run)
    with pytest.raises(unskew.InputError, match="'arrival' move in steps of 128.*--model onnx"):
        predictor.export(tmp_path / "model.json", "xgboost")
    assert not list(tmp_path.glob("model.*")) and predictor.export()[0].exists()


def test_a_label_that_single_precision_blurs_is_refused(run):
    rows = pd.DataFrame({"x": [1.5, 2.5] * 30, "y": [1.7e9, 1.7e9 + 600] * 30})
    with pytest.raises(unskew.InputError, match="too coarse for a label"):
        run(data=rows, **STUMP).export(model="xgboost")


def test_a_column_whose_whole_numbers_merge_is_named(run):
    with pytest.warns(UserWarning, match="'arrival' move in steps of 128"):
        card = arrivals(1e8, run).export(model="xgboost")[1]
    assert "steps of 128" in card.read_text()
