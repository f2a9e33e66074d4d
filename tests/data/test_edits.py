"""Sites that name and code things differently give the rows of sites that agree."""

import re
import shlex

import numpy as np
import pandas as pd
import pytest

import unskew
from tests.tables import assert_same_rows, features, patients, prepared
from unskew import InputError
from unskew.data.read_options import ReadOptions
from unskew.data.splits.holdout import Holdout
from unskew.deployment.site_process.site_data import OwnData
from unskew.options.data import DataOptions, FileOptions
from unskew.queries.base import DataSpec
from unskew.queries.schema.agree import agree_on_schema
from unskew.queries.setup import Sizes
from unskew.transport.local import LocalSites

A, B = (patients(60, seed).assign(sex=[0, 1] * 30, stage=[0, 1, 2] * 20) for seed in (0, 1))
GERMAN = B.assign(sex=B.sex + 1, disease=B.disease.map({"sick": "krank", "healthy": "<=fit"}))
GERMAN = GERMAN.rename(columns={"age": "Alter j/a", "disease": "Befund"})
EDITS = {
    "rename": ["b/Alter j/a=age", "befund=disease"],
    "recode": ["b/sex:1=0", "B/sex:2.0=1", "disease:Krank=sick", "disease:<=fit=healthy"],
}


def advice(text):
    """The options that a message prints."""
    options = {}
    for flag, word in re.findall(r"--(rename|recode) ('[^']*')", text):
        options.setdefault(flag, []).extend(shlex.split(word))
    return options


def test_edited_sites_are_like_sites_that_agree(tmp_path):
    GERMAN.to_csv(tmp_path / "b.csv", index=False)
    for german in (GERMAN, tmp_path / "b.csv"):
        found = prepared(A, german, **EDITS)
        assert_same_rows(found, prepared(A, B))
        assert found.notes == []


def test_a_site_in_a_column_is_recoded_alone():
    joined = pd.concat([A.assign(ward="a"), B.assign(ward="b", sex=B.sex + 1)])
    assert_same_rows(prepared(joined, site="ward", recode=EDITS["recode"][:2]), prepared(A, B))


def test_blanks_can_be_filled_and_made():
    found = prepared(A, recode=["chol:=0", "city:Zürich="])
    city = A.city.where(A.city != "Zürich")
    assert_same_rows(found, prepared(A.assign(chol=A.chol.fillna(0), city=city)))


def test_mappings_are_edits_too():
    options = FileOptions.of({"rename": {"b/x": "y"}, "recode": {"sex": {1: 0, 9: None}}})
    assert (options.rename, options.recode) == (["b/x=y"], ["sex:1=0", "sex:9="])
    with pytest.raises(InputError, match="COL:OLD=NEW"):
        FileOptions.of({"recode": "sex=1"})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"rename": ["agee=x"]}, "--rename names 'agee'"),
        ({"recode": ["c/sex:1=0"]}, "--recode names 'c/sex'"),
        ({"recode": ["b/sexe:1=0"]}, "b has no column 'sexe'.*--recode"),
        ({"rename": ["age=sex"]}, "two columns called 'sex'"),
    ],
)
def test_an_edit_that_cannot_apply_is_refused(options, message):
    with pytest.raises(InputError, match=message):
        prepared(A, B, **options)


def test_a_recode_that_finds_no_row_is_named():
    (note,) = prepared(A, B, recode=["sex:7=1"]).notes
    assert "No row has '7' in 'sex'" in note


@pytest.mark.parametrize(
    "other",
    [
        B.assign(sex=B.sex + 1),
        B.assign(stage=B.stage + 1),
        B.assign(city=B.city.str[0]),
        B.assign(smoker=B.smoker + 1),
        B.assign(disease=B.disease.str[0]),
        B.rename(columns={"age": "Alter"}),
        B.rename(columns={"chol": "cholesterol"}).iloc[:, ::-1],
        B.rename(columns={"disease": "diseased"}),
    ],
    ids=range(8),
)
def test_the_option_that_a_message_prints_mends_the_mismatch(other):
    try:
        (said,) = prepared(A, other).notes
    except InputError as error:
        said = str(error)
    mended = prepared(A, other, **advice(said))
    assert_same_rows(mended, prepared(A, B))
    assert mended.notes == []


def test_labels_in_two_languages_are_not_paired_by_guess():
    (note,) = prepared(A, B.replace({"sick": "krank", "healthy": "gesund"})).notes
    assert advice(note) == {"recode": ["b/disease:gesund=NEW", "b/disease:krank=NEW"]}
    (note,) = prepared(
        A.assign(disease=A.smoker ^ A.sex), B.assign(disease=(B.age > 50) + 1)
    ).notes[-1:]
    assert "write them alike" in note


@pytest.mark.parametrize("lacks", [0, 1])
def test_a_column_that_one_site_lacks_is_missing_there(lacks):
    sites, blank = [A, B], [A, B]
    sites[lacks], blank[lacks] = sites[lacks].drop(columns="stage"), sites[lacks].assign(stage=None)
    found = prepared(*sites)
    assert_same_rows(found, prepared(*blank))
    assert features(found)["stage"].marks_missing
    assert [note[:24] for note in found.notes] == [f"{'ab'[lacks]} has no column 'stage',"]


def agreed(tmp_path, frames, asked, **own):
    """Real sites, whose files are not named after them. `own` are the options of site b."""
    spec, sites = DataSpec(ReadOptions.of({"label": "disease", **asked}), Holdout()), {}
    for name, frame in zip("ab", frames, strict=True):
        frame.to_csv(path := tmp_path / f"export-{len(sites)}.csv", index=False)
        options = DataOptions.of({"data": str(path), **(own if name == "b" else {})})
        sites[name] = OwnData(name, options, classes=(), min_cell=5, secret=b"")
    splits = LocalSites({name: site.split(spec) for name, site in sites.items()})
    return sites["b"].prepared(Sizes(spec, agree_on_schema(splits, spec.reading)))[0]


def test_real_sites_take_edits_from_the_coordinator_and_their_operator(tmp_path):
    expected = agreed(tmp_path, (A, B), {})
    assert_same_rows(agreed(tmp_path, (A, GERMAN), EDITS), expected)
    own = agreed(tmp_path, (A, GERMAN), {"rename": EDITS["rename"]}, recode=EDITS["recode"])
    assert_same_rows(own, expected)
    assert "b/disease:Krank=sick" in own.agreement.schema.reading.recode
    with pytest.raises(InputError, match="--recode names 'c/sex'"):
        agreed(tmp_path, (A, B), {"recode": ["c/sex:1=0"]})
    with pytest.raises(InputError, match="no column 'sexe'"):
        agreed(tmp_path, (A, B), {}, recode=["sexe:1=0"])
    lacking = agreed(tmp_path, (A, B.drop(columns="stage")), {})
    assert_same_rows(lacking, agreed(tmp_path, (A, B.assign(stage=None)), {}))
    assert "Site b has no column 'stage'" in lacking.notes[0]


def test_predictions_take_the_edits_of_training_or_new_ones(run):
    sites = {"a": A.drop(columns="stage"), "b": GERMAN}
    folder = run(data=sites, label="disease", rounds=1, **EDITS).folder
    expected = unskew.load(folder).predict_proba(B)
    with pytest.warns(UserWarning, match="Recoded as in training: b/sex:1=0"):
        np.testing.assert_array_equal(unskew.load(folder, site="b").predict_proba(GERMAN), expected)
    other = B.assign(sex=B.sex.map({0: "f", 1: "m"})).rename(columns={"age": "years"})
    edits = {"rename": "years=age", "recode": {"sex": {"f": 0, "m": 1}}}
    np.testing.assert_array_equal(
        unskew.load(folder, site="b").predict_proba(other, **edits), expected
    )
    with pytest.raises(InputError, match="--rename 'years=age'"):
        unskew.load(folder).predict(other)
    with pytest.raises(InputError, match="no column 'yeers'.*--rename"):
        unskew.load(folder).predict(B, rename="yeers=age")
    with pytest.warns(UserWarning, match="no column 'stage', which counts as missing"):
        assert len(unskew.load(folder).predict(sites["a"])) == 60
