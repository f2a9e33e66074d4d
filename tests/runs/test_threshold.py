"""A run with two classes: its threshold, its clinical scores, and training on all the rows."""

import json

import numpy as np
import pytest
from scipy.special import expit
from sklearn import metrics

import unskew
from tests.tables import patients
from unskew.runs.files.predictions import read_predictions

SITES = {"data": [patients(150, seed) for seed in range(3)], "label": "disease", "rounds": 2}


def risks(result, part):
    rows = read_predictions(result.folder, part)
    return rows.site, rows.label, expit(np.diff(rows.logits.astype(float)).ravel())


@pytest.mark.parametrize("method", ["fedavg", "local"])
def test_the_threshold_comes_from_validation_rows_and_scores_every_site(run, method):
    result = run(**SITES, method=method, threshold="sensitivity:0.9")
    threshold, (_, y, p) = result.test.threshold, risks(result, "validation")
    assert (p[y == 1] >= threshold).mean() >= 0.9 > (p[y == 1] >= threshold + 0.003).mean()
    site, y, p = risks(result, "test")
    saved = json.loads((result.folder / "summary.json").read_text())
    entries = [(saved["test"], site >= 0), *((s, site == i) for i, s in enumerate(saved["sites"]))]
    for entry, own in entries:
        assert entry["threshold"] == threshold
        assert entry["ppv"] == pytest.approx(metrics.precision_score(y[own], p[own] >= threshold))
        assert entry["brier"] == pytest.approx(metrics.brier_score_loss(y[own], p[own]))
        assert entry["intervals"]["ppv"][0] < entry["ppv"] <= entry["intervals"]["ppv"][1]
    assert unskew.load(result.folder, site=result.sites[0].name).threshold == threshold


def test_predict_uses_the_saved_threshold_and_training_does_not(run):
    plain, low = run(**SITES), run(**SITES, threshold=0.3)
    assert (plain.test.threshold, plain.summary.validation) == (0.5, None)
    assert (plain.test.loss, plain.test.accuracy) == (low.test.loss, low.test.accuracy)
    model, new = unskew.load(low.folder / "model.safetensors"), patients(200, 9)
    frame = model.predict_frame(new)
    assert frame.probability_sick.between(0.3, 0.5).any()
    assert ((frame.prediction == "sick") == (frame.probability_sick >= 0.3)).all()
    assert (model.predict(new) == frame.prediction).all()


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"threshold": 20}, "from 0 to 1"),
        ({"threshold": "nan"}, "from 0 to 1"),
        ({"threshold": "recall:0.9"}, "sensitivity:0.9"),
        ({"threshold": "sensitivity:0.9", "validation_fraction": 0}, "Raise --validation-fraction"),
        ({"threshold": 0.2, "label": "city"}, "two classes"),
    ],
)
def test_a_threshold_that_cannot_be_used_is_refused(run, options, words):
    with pytest.raises(unskew.InputError, match=words):
        run(**SITES | options)


def test_the_recommended_config_trains_on_all_rows_and_keeps_a_threshold(run, tmp_path):
    files = [tmp_path / f"{name}.csv" for name in "abc"]
    for frame, file in zip(SITES["data"], files, strict=True):
        frame.to_csv(file, index=False)
    options = SITES | {"data": files, "folds": 3, "validation_fraction": 0.2, "workers": 1}
    both = unskew.compare(**options, methods="fedavg", out=tmp_path / "both", quiet=True)
    final = run(config=both.folder / "recommended.toml")
    assert [(site.n_train, site.n_test) for site in final.sites] == [(150, 0)] * 3
    assert (final.test.accuracy, final.test.sensitivity, final.sites[0].auc) == (None,) * 3
    middle = sorted(result.test.threshold for result in both.runs)[1]
    assert unskew.load(final.folder).threshold == middle != 0.5
