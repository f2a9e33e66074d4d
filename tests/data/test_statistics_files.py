"""Value labels, display formats and encodings in the files of Stata, SPSS and SAS."""

import numpy as np
import pandas as pd
import pyreadstat
import pytest

from tests.data.test_schema import agreed_apart
from tests.tables import features, new_inputs, prepared, read, with_column
from unskew import InputError
from unskew.data.read_options import ReadOptions
from unskew.data.readers.new_labels import read_labelled
from unskew.data.readers.sources import Source, load_dataset
from unskew.data.schema.codebook import Codebook, cell_by_cell
from unskew.data.schema.encode import category_places
from unskew.data.schema.schema import Schema

EVERY_ROW = {"test_fraction": 0}
WRITERS = {"dta": pyreadstat.write_dta, "sav": pyreadstat.write_sav, "xpt": pyreadstat.write_xport}
SEX = {1: "Male", 2: "Female"}


@pytest.fixture
def saved(tmp_path):
    def save(cells, labels=None, name="a.dta", **options):
        if labels:
            options["variable_value_labels"] = {"x": labels}
        WRITERS[name[-3:]](with_column(cells), tmp_path / name, **options)
        return tmp_path / name

    return save


def stored_schema(*contents, **options):
    return Schema.from_json(prepared(*contents, how=EVERY_ROW, **options).inputs())


@pytest.mark.parametrize(
    ("labels", "classes"),
    [
        ({0: "Control", 1: "Case"}, ["Control", "Case"]),
        ({1: "Control", 2: "Case"}, ["Control", "Case"]),
        ({0: "Dead", 1: "Alive"}, ["Dead", "Alive"]),
        ({1: "Yes", 2: "No"}, ["No", "Yes"]),
        ({1: "Case", 2: "Control"}, ["Control", "Case"]),
        ({1: "Low", 2: "Middle", 3: "High"}, ["Low", "Middle", "High"]),
    ],
    ids=str,
)
def test_labelled_classes_keep_the_outcomes_direction(saved, labels, classes):
    files = saved(list(labels), labels), saved(list(labels)[:1], labels, "b.sav")
    data = read(*files, label="x")
    assert data.classes == classes
    assert [classes[y] for y in data.train.y[: len(labels)]] == list(labels.values())
    apart, _ = agreed_apart({path.stem: read(path, label="x") for path in files})
    assert apart[1].classes == classes
    new = read_labelled(with_column(list(labels)), stored_schema(*files, label="x"), {}, None)
    assert new.rows.y.tolist() == data.train.y[:60].tolist()


def test_an_ordered_categorical_keeps_its_order(saved):
    frame = pd.read_stata(saved([0, 1], {0: "Control", 1: "Case"}))
    assert read(frame, label="x").classes == ["Control", "Case"]


def test_codes_with_one_label_stay_apart(saved):
    path = saved([1, 2, 3], {1: "Newport", 2: "newport", 3: "Unknown"})
    assert read(path, site="x").sites == ["Newport (1)", "newport (2)", "Unknown"]
    assert len(set(read(path, group="x").train.group)) == 2


def test_a_scale_with_labelled_ends_is_a_number_in_every_file(saved):
    ends = {0: "None", 6: "Worst", 9: "Unknown"}
    schema = stored_schema(saved([*range(7), 9], ends))
    assert (schema.features[1].kind, round(schema.features[1].mean, 3)) == ("number", 2.887)
    expected = new_inputs(schema, with_column([0, 6, np.nan]), 3)
    assert new_inputs(schema, saved([0, 6, 9], ends, "new.sav"), 3) == expected


def test_labels_are_the_same_where_a_file_has_mostly_unlabelled_values(saved):
    files = saved([1, 2], SEX), saved([1, 7, 8], SEX, "b.sav")
    apart, _ = agreed_apart({path.stem: read(path) for path in files})
    assert features(apart[1])["x"].categories == ("7", "8", "Female", "Male")
    assert apart[1].train.x[0, 1:].tolist() == [0, 0, 0, 1]


@pytest.mark.parametrize("labels", [SEX, {1: "Yes", 2: "No"}], ids=str)
def test_a_file_of_bare_codes_agrees_with_a_labelled_one(saved, labels):
    labelled, bare = saved([1, 2], labels), with_column([1, 2])
    x = prepared(bare, labelled, how=EVERY_ROW).train.x
    assert x[:60].tolist() == x[60:].tolist()
    for options in ({}, {"categorical": ["x"]}):
        for schema in (stored_schema(labelled, **options), stored_schema(bare, **options)):
            first, second = new_inputs(schema, bare, 2)
            assert first != second and new_inputs(schema, labelled, 2) == [first, second]


def test_only_the_labels_that_a_model_names_are_stored(saved):
    path = saved([3, *[1, 2] * 29, 1], SEX | {3: "Dr Rare"})
    assert "Rare" not in str(prepared(path).inputs())
    assert "Female" in str(prepared(path).inputs()["reading"])


def test_an_option_may_name_a_code_or_its_label(saved):
    path = saved([1, 2, 3], SEX | {3: "Other"})
    for options in ({"missing": ["x=3"]}, {"recode": ["x:3=2"]}, {"recode": ["x:other=Female"]}):
        assert stored_schema(path, **options).features[1].categories == ("Female", "Male")
    column = read(path, recode=["x:1=0", "x:2=1", "x:3=2"]).train.x.column("x")
    assert column.numbers[:3].tolist() == [0, 1, 2]


@pytest.mark.parametrize("listed", [["Male", "Female"], ["1", "2"]])
def test_a_private_study_finds_a_label_or_its_code_whatever_the_other_cells_hold(saved, listed):
    codebook = Codebook(classes=("healthy", "sick"), columns={"x": {"categories": listed}})
    schema, path = codebook.as_schema(), saved([1, 2, 7, 8, 9], SEX)
    reading = cell_by_cell(ReadOptions(label="disease"), schema)
    column = load_dataset([Source("a", str(path))], None, reading, None).train.x.column("x")
    assert category_places(schema.features[0], column)[:3].tolist() == [0, 1, 2]


def test_labels_say_which_code_is_the_event(saved):
    survival = {"label": None, "time": "age", "event": "x"}
    with pytest.raises(InputError, match="has the label 'Censored' for 1"):
        read(saved([0, 1], {0: "Died", 1: "Censored"}), **survival)
    assert read(saved([1, 2], {1: "Yes", 2: "No"}), **survival).train.y[:2, 1].tolist() == [1, 0]


def test_a_model_of_an_earlier_release_keeps_its_merged_labels(saved):
    path = saved([1, 2, 3], {1: "Newport", 2: "Newport", 3: "Ashby"})
    stored = prepared(path, legacy_values=True).inputs()
    del stored["reading"]["legacy_values"]
    assert new_inputs(Schema.from_json(stored), path, 3) == [[0, 1], [0, 1], [1, 0]]


SPSS_2020 = 13_797_216_000  # seconds from 14 October 1582 to 1 January 2020


@pytest.mark.parametrize(
    ("suffix", "display", "number", "expected"),
    [
        ("dta", "%tdDD/NN/CCYY", 21_915, "2020-01-01"),
        ("dta", "%-td", -1, "1959-12-31"),
        ("dta", "%dD_m_Y", 21_915, "2020-01-01"),
        ("dta", "%tcDDmonCCYY_HH:MM", 1_893_499_200_000, "2020-01-01T12:00"),
        ("dta", "%tC", 1_893_499_227_000, "2020-01-01T12:00"),
        ("dta", "%tw", 3121, "2020-01-08"),
        ("dta", "%tmCCYY-NN", 722, "2020-03-01"),
        ("dta", "%tq", 241, "2020-04-01"),
        ("dta", "%th", 121, "2020-07-01"),
        ("dta", "%ty", 2020, 2020),
        ("dta", "%tcHH:MM", 21_600_000, 0.25),
        ("sav", "MOYR8", SPSS_2020, "2020-01-01"),
        ("sav", "QYR8", SPSS_2020, "2020-01-01"),
        ("sav", "DATETIME20", SPSS_2020 + 3600, "2020-01-01T01:00"),
        ("sav", "TIME8", 129_600, 1.5),
        ("sav", "DTIME11", 129_600, 1.5),
        ("xpt", "MONYY7.", 21_915, "2020-01-01"),
        ("xpt", "E8601DT19.", 1_893_499_200, "2020-01-01T12:00"),
        ("xpt", "HHMM5.", 129_600, 1.5),
        ("xpt", "BEST12.", 21_915, 21_915),
    ],
)
def test_a_display_format_says_that_a_number_is_a_date_or_a_time(
    saved, suffix, display, number, expected
):
    path = saved([number, np.nan], name=f"a.{suffix}", variable_format={"x": display})
    column = read(path).train.x.column("x")
    assert column.dated == isinstance(expected, str)
    if column.dated:
        expected = (np.datetime64(expected) - np.datetime64("1970")) / np.timedelta64(1, "D")
    assert column.numbers[:2] == pytest.approx([expected, np.nan], abs=1e-7, nan_ok=True)


@pytest.mark.parametrize("name", ["a.sav", "a.dta", "a.xpt"])
def test_an_encoding_leaves_a_unicode_file_alone(saved, name):
    assert read(saved(["Köln"], name=name), encoding="cp1252").train.x.column("x").texts == ["Köln"]


def test_an_encoding_applies_to_a_file_that_declares_none(saved):
    path = saved(["abcd"], version=13)
    path.write_bytes(path.read_bytes().replace(b"abcd", "Łódź".encode("cp1250")))
    assert read(path, encoding="cp1250").train.x.column("x").texts == ["Łódź"]


def test_labels_of_missing_codes_leave_yes_and_no_alone(saved):
    labels = {1: "Yes", 2: "No", 9: "Refused"}
    path = saved([1, 2, 9], labels, "a.sav", missing_ranges={"x": [9]})
    data = prepared(path, how=EVERY_ROW)
    assert data.train.x[:3, 1].tolist() == [1, -1, 0]
    assert new_inputs(Schema.from_json(data.inputs()), path, 2) == [[1, 0], [-1, 0]]


def test_a_label_for_statas_own_missing_value_leaves_a_scale_a_number(saved):
    schema = stored_schema(with_column([1, 4, 7]))
    labels = {1: "Poor", 7: "Good", "a": "Refused"}
    path = saved([1, 7, "a"], labels, missing_user_values={"x": ["a"]})
    assert new_inputs(schema, path, 3) == new_inputs(schema, with_column([1, 7, np.nan]), 3)
