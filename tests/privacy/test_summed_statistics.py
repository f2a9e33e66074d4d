"""The schema, the scores and the verdicts of a masked study, against those of an open one."""

from dataclasses import asdict

import numpy as np
import pandas as pd
import pytest

import unskew
from tests.privacy.in_process import Study
from tests.tables import patients
from unskew.core.errors import InputError
from unskew.data.schema.schema import Schema
from unskew.queries.gains import GAIN

QUICK = {"method": "fedavg", "model": "logreg", "rounds": 1}


def hospitals(folder, change=lambda site, frame: frame):
    files = [folder / f"{name}.csv" for name in "abc"]
    for site, file in enumerate(files):
        change(site, patients(40 + 10 * site, site)).to_csv(file, index=False)
    return Study(folder, None, files=files, require_secure_aggregation=True)


def both(study, **options):
    masked = study.serve(secure_aggregation=True, **options)
    return masked, unskew.run(data=study.files, out=study.folder / "open", quiet=True, **options)


def awkward(site, frame):
    frame["far"], frame["constant"] = 1e9 + frame["chol"], 1e-5
    frame["id"], frame["leak"] = 1000 * site + frame.index, frame["disease"] == "sick"
    frame["sex"] = np.where(frame["smoker"], *[("M", "F"), ("male", "female")][site == 2])
    frame.loc[:1, "city"] = f"rare {site}"
    return frame.drop(columns="balance") if site == 0 else frame


def test_a_table_gets_the_open_schema_warnings_and_clinical_scores(tmp_path):
    study = hospitals(tmp_path, awkward)
    study.demands["min_cell"] = 0  # or the sites would merge their few held-out rows' risks
    masked, plain = both(study, label="disease", min_cell=0, **QUICK)
    features = (Schema.from_json(run.summary.inputs).features for run in (masked, plain))
    for ours, theirs in zip(*features, strict=True):
        scale = {"mean": 0, "deviation": 1}
        assert asdict(ours) | scale == asdict(theirs) | scale
        assert ours.deviation == pytest.approx(theirs.deviation, rel=1e-6)
        assert ours.mean == pytest.approx(theirs.mean, rel=1e-14)
    assert masked.summary.description in plain.summary.description
    assert masked.summary.label_totals == plain.summary.label_totals
    for words in ("'id' looks like an identifier", "'leak' gives the label away", "'sex' has"):
        assert any(words in note for note in masked.summary.notes), words
    for score in ("loss", "brier", "sensitivity", "balanced_accuracy"):
        assert masked.test[score] == pytest.approx(plain.test[score], abs=1e-6)
    assert masked.test.auc == pytest.approx(plain.test.auc, abs=0.01)
    assert not any(b"rare" in entry.raw for entry in study.log)


@pytest.mark.parametrize(
    "options",
    [
        {"method": "glm", "label": "balance", "outcome": "regression", "param": {"l2": 1}},
        {"method": "boost", "label": "disease", "param": {"trees": 2, "depth": 2, "min_leaf": 3}},
    ],
)
def test_learners_from_sums_give_the_open_model(options, tmp_path):
    study = hospitals(tmp_path, lambda site, frame: frame.drop(columns=["city", "seen"]))
    masked, plain = both(study, **options)
    assert masked.test.loss == pytest.approx(plain.test.loss, abs=1e-6)
    notes = {note for note in masked.summary.notes if "few test rows" not in note}
    assert notes <= set(plain.summary.notes)
    predicted = (unskew.load(r.folder).predict(study.files[0]) for r in (masked, plain))
    pd.testing.assert_series_equal(*map(pd.Series, predicted), rtol=1e-6)


def test_glm_refuses_intercepts_whose_sums_would_be_single_sites(run):
    with pytest.raises(InputError, match="from that site alone"):
        run(method="glm", param={"site_intercepts": True}, secure_aggregation=True)


def test_libsvm_files_of_different_widths_are_standardised_as_in_the_open(tmp_path):
    files = [tmp_path / f"{name}.libsvm" for name in "abc"]
    for site, file in enumerate(files):
        file.write_text("".join(f"{n % 2} 1:{n} {2 + site}:{n % 3}\n" for n in range(12)))
    runs = both(Study(tmp_path, None, files=files), normalize=True, **QUICK)
    for key in ("mean", "deviation"):
        assert runs[0].summary.inputs[key] == pytest.approx(runs[1].summary.inputs[key], rel=1e-12)


@pytest.mark.parametrize("factor", [7.5, 1 / 7.5])
def test_a_site_is_told_itself_that_its_unit_seems_to_differ(factor, tmp_path):
    def rescaled(site, frame):
        frame["blood pressure"] *= factor if site == 1 else 1
        return frame

    study = hospitals(tmp_path, rescaled)
    study.serve(secure_aggregation=True, label="disease", **QUICK)
    told = {
        text.split("'")[1]
        for text in study.said
        if "over all sites" in text and "Leaving" not in text
    }
    assert told == {"blood pressure"}


def test_numbers_too_large_to_mask_are_refused_by_name(tmp_path):
    study = hospitals(tmp_path, lambda site, frame: frame.assign(age=frame["age"] * 1e30))
    with pytest.raises(InputError, match=r"too large.*Scale them down"):
        study.serve(secure_aggregation=True, label="disease", **QUICK)


def test_verdicts_stay_at_the_sites_and_everyone_has_a_statement(tmp_path):
    study, options = hospitals(tmp_path), {"model": "logreg", "rounds": 1, "seeds": [0], "folds": 2}
    result = study.serve(
        secure_aggregation=True, label="disease", methods="local,fedavg", **options
    )
    assert [(v.gain, "stays at the site" in v.caveat) for v in result.verdicts] == [
        (None, True)
    ] * 3
    assert not study.sent(GAIN)
    (central, _), (own, _) = (
        [path.read_text() for path in folder.glob("**/fedavg*/privacy.md")]
        for folder in (result.folder, study.state("b"))
    )
    assert "## Each of the sites a, b" in central and "## Site b" in own
    for text in (central, own):
        assert "| For the method: model updates | Masked, in a sum over all sites |" in text
        assert "behind its verdict | Stays at the site |" in text
        assert "no outside review" in text and "simulation" not in text


def test_a_simulations_statement_claims_no_protection(run):
    text = (run(rounds=1).folder / "privacy.md").read_text()
    assert "nothing was masked" in text and "would hold if real sites did the same" in text
    text = (run(rounds=1, secure_aggregation=False).folder / "privacy.md").read_text()
    assert "was a simulation" in text and "There is no secure aggregation" in text
    assert "| For the method: model updates | In the clear |" in text
