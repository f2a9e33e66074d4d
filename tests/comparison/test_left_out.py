"""`--leave-site-out`, and the final model of `recommended.toml`."""

import pytest

import unskew
from tests.helpers import REAL_DATA, needed
from tests.tables import patients

SITES = {name: patients(60, seed) for seed, name in enumerate("abc")}
GLM = {"label": "disease", "methods": "glm", "rounds": None, "per_round": None}


def test_the_heart_hospitals_have_the_reference_scores(compare):
    files = sorted(needed(REAL_DATA / "heart-disease").glob("processed.*.data"))
    columns = {
        "label": 14,
        "label_above": 0,
        "categorical": "3",
        "drop": list(map(str, range(4, 14))),
    }
    result = compare(**GLM | columns, data=files, param={"l2": 0}, leave_site_out=True)
    scores = [entry.test for entry in result.leave_site_out]
    found = [(s.auc, s.calibration_intercept, s.calibration_slope) for s in scores]
    expected = [  # from statsmodels
        (0.828, -0.593, 1.072),
        (0.838, -0.561, 0.940),
        (0.751, 2.231, 0.957),
        (0.711, 0.262, 0.586),
    ]
    assert found == [pytest.approx(row, abs=6e-4) for row in expected]
    calls = [(s.true_positives, s.false_positives, s.false_negatives) for s in scores]
    assert list(map(sum, zip(*calls, strict=True))) == [416, 132, 93]
    assert "AUC 71.1% (processed.va) to 83.8% (processed.hungarian)" in str(result)


def test_a_site_has_no_part_in_its_model(compare, run, tmp_path):
    """Its scale and its own category would show in the schema, and so in the scores."""
    odd = SITES["c"].assign(age=SITES["c"].age + 30, city="Lima")
    options = {"label": "disease", "rounds": 2, "validation_fraction": 0.3, "per_round": None}
    options |= {"data": SITES | {"c": odd}, "methods": "fedavg", "folds": 1}
    result = compare(**options, lr=[1e-5, 0.05], leave_site_out=True)
    assert [(entry.site, entry.test.rows) for entry in result.leave_site_out] == [
        (s, 60) for s in "abc"
    ]
    others = {"data": {name: SITES[name] for name in "ab"}, "methods": None, "folds": None}
    runs = {lr: run(**options | others, lr=lr, test_fraction=0) for lr in (1e-5, 0.05)}
    lr = result.leave_site_out[2].setting["lr"]
    merit = result.ranking[0].metric
    assert runs[lr].summary.validation[merit] == max(
        r.summary.validation[merit] for r in runs.values()
    )
    expected = unskew.evaluate(runs[lr].folder, odd, out=tmp_path / "scores").test
    found = result.leave_site_out[2].test
    assert (found.loss, found.threshold) == pytest.approx((expected.loss, expected.threshold))


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"data": {name: SITES[name] for name in "ab"}}, "needs 3 sites"),
        ({"partition": "iid"}, "Drop --partition"),
        ({"methods": "local", "rounds": 1}, "one model for all sites"),
    ],
)
def test_what_cannot_be_left_out_is_refused_before_training(compare, tmp_path, options, words):
    with pytest.raises(unskew.InputError, match=words):
        compare(**GLM | {"data": SITES} | options, leave_site_out=True)
    assert not (tmp_path / "study").exists()


@pytest.mark.parametrize("method", ["fedavg", "glm"])
def test_without_test_rows_none_are_held_out_unasked(run, method):
    options = {"label": "disease", "model": "logreg", "test_fraction": 0, "batch_size": 3}
    result = run(data=SITES["a"], clients=1, partition="iid", method=method, **options)
    assert (result.sites[0].n_train, result.test.accuracy) == (60, None)
    assert "60 rows were trained on" in str(result)


@pytest.mark.parametrize("method", ["fedavg", "glm", "boost"])
def test_the_final_model_has_all_rows_and_what_validation_chose(compare, run, method):
    options = GLM | {"data": SITES, "methods": method, "model": "logreg", "batch_size": 8}
    result = compare(**options, lr=0.3, validation_fraction=0.3)
    final, first = (
        run(config=result.folder / "recommended.toml", data=SITES),
        result.runs[0].summary,
    )
    assert [site.n_train for site in final.sites] == [60] * 3
    assert final.summary.config["rounds"] == first.config["rounds"]
    assert bool(first.chosen_params) == (method != "fedavg")
    assert first.chosen_params.items() <= final.summary.config["param"].items()
