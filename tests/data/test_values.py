"""Words for "missing", codes with zeros, and times: each cell is read as what it stands for."""

import datetime as dt
from dataclasses import replace

import numpy as np
import openpyxl
import pandas as pd
import pytest

from tests.data.test_schema import agreed_apart
from tests.tables import features, new_inputs, prepared, read, with_column
from unskew import InputError
from unskew.core.moments import ColumnStats
from unskew.data.read_options import ReadOptions
from unskew.data.readers.new_rows import read_new_rows
from unskew.data.readers.sources import Source, load_dataset
from unskew.data.schema.codebook import Codebook, cell_by_cell
from unskew.data.schema.encode import encode_inputs
from unskew.data.schema.scales import odd_scale
from unskew.data.schema.schema import Schema
from unskew.data.spellings import name_places, number_spellings

EVERY_ROW = {"test_fraction": 0}


@pytest.fixture
def saved(tmp_path):
    def save(cells, name="a", **columns):
        with_column(cells).assign(**columns).to_csv(tmp_path / f"{name}.csv", index=False)
        return tmp_path / f"{name}.csv"

    return save


def categories(*contents, **options):
    return features(prepared(*contents, how=EVERY_ROW, **options))["x"].categories


def numbers(content, **options):
    return read(content, **options).train.x.column("x").numbers


@pytest.mark.parametrize("word", ["None", "-", "nil", "Unknown"])
def test_a_word_for_nothing_is_a_level_among_words_and_missing_among_numbers(saved, word):
    for content in (saved([word, "Light", "", "NA"]), with_column([word, "Light", None, None])):
        data = prepared(content, how=EVERY_ROW)
        assert set(features(data)["x"].categories) == {word, "Light"}
        assert data.train.x[:, -1].tolist() == [0, 0, 1, 1] * 15
    for cells, mean in ((["2", "4", word], 3), (["True", "False", word], 0.5)):
        feature = features(prepared(saved(cells), how=EVERY_ROW))["x"]
        assert (feature.kind, feature.mean, feature.marks_missing) == ("number", mean, True)


def test_a_third_answer_beside_yes_and_no_and_a_class_beside_numbers(saved):
    assert categories(saved(["Yes", "None"])) == ("None", "Yes")
    assert categories(saved(["Yes", "No", "-", ""])) == ("-", "No", "Yes")
    assert features(prepared(saved(["Yes", "No", "-"])))["x"].kind == "number"
    assert read(saved(["None", "1"]), label="x", categorical=["x"]).classes == ["1", "None"]


def test_a_site_that_has_only_none_has_that_level(saved):
    files = saved(["One", "Both"]), saved(["None"], "b"), saved(["None", "1"], "c")
    apart, _ = agreed_apart({path.stem: read(path) for path in files})
    assert features(apart[1])["x"].categories == ("1", "Both", "None", "One")
    assert apart[1].train.x[0, 1:].tolist() == [0, 0, 1, 0, 0]
    assert not features(prepared(*files))["x"].marks_missing


def test_a_site_that_never_measured_a_number_leaves_it_a_number(saved):
    feature = features(prepared(saved(["1", "2"]), saved(["-"], "b")))["x"]
    assert (feature.kind, feature.marks_missing) == ("number", True)


def test_options_name_none_and_blanks_apart(saved):
    path = saved(["None", "Light", ""])
    assert categories(path, missing=["x=None"]) == ("Light",)
    assert categories(path, recode=["x:=Unasked"]) == ("Light", "None", "Unasked")
    assert categories(path, recode=["x:None="]) == ("Light",)


def test_na_is_a_place_in_a_file_that_leaves_missing_values_empty(saved):
    assert categories(saved(["EU", "NA", ""])) == ("EU", "NA")
    assert categories(saved(["AG", "NA", "GG"])) == ("AG", "GG")


@pytest.mark.parametrize("word", ["None", "NA", "null", "?", "missing"])
def test_a_level_that_a_codebook_lists_is_never_missing(saved, word):
    column = {"categories": [word, "b"], "blanks": True}
    codebook = Codebook(classes=(word, "b"), columns={"x": column}).as_schema()
    schema = replace(codebook, shape=(3,), headers=("x",))
    path = saved([word, "", "N/A"], disease=[word, "b"] * 30)
    plain = ReadOptions(label="disease", listed_classes=codebook.classes)
    for reading in (plain, cell_by_cell(plain, codebook)):
        data = load_dataset([Source("a", str(path))], None, reading, None)
        assert (len(data.train), set(data.classes)) == (60, {word, "b"})
        assert encode_inputs(schema, data.train.x)[:3].tolist() == [[1, 0, 0], [0, 0, 1], [0, 0, 1]]
    assert new_inputs(schema, saved([word])) == [[1, 0, 0]]


def test_a_short_new_file_is_read_as_the_training_file_was(saved):
    schema = prepared(saved(["None", "Light", ""]), how=EVERY_ROW).agreement.schema
    assert new_inputs(schema, saved(["None"], "new")) == [[0, 1, 0]]
    new = read_new_rows(saved(["-"], "new"), schema, {}, None)
    assert new.x[0, 1:].tolist() == [0, 0, 1]
    assert "no category for -, which counts as missing" in "".join(new.notes)


def test_none_that_pandas_blanked_is_named(saved):
    path = saved(["None", "Light"])
    notes = read_new_rows(pd.read_csv(path), prepared(path).agreement.schema, {}, None).notes
    assert "keep_default_na=False" in "".join(notes)


TWINS = [
    ("0389", "389"),
    ("250.0", "250.00"),
    ("81.5", "81.50"),
    ("100000", "1E5"),
    ("12345678901234567890", "12345678901234567891"),
]


@pytest.mark.parametrize("codes", TWINS, ids=str)
def test_codes_that_are_one_number_stay_two(saved, codes):
    cells = list(codes) * 30
    for content in (saved(cells), with_column(cells)):
        data = prepared(content, categorical=["x"], how=EVERY_ROW)
        assert features(data)["x"].categories == codes
        assert data.train.x[:2, 1:].tolist() == [[1, 0], [0, 1]]
        assert new_inputs(data.agreement.schema, saved(codes[1:], "new")) == [[0, 1]]
        assert read(content, site="x").sites == list(codes)
        assert read(content, label="x", categorical=["x"]).classes == list(codes)
        grouped = read(content, group="x").train
        assert (len(set(grouped.group)), len(set(grouped.group_id))) == (2, 2)
    assert categories(saved([*codes, "V58"])) == (*codes, "V58")


def test_long_ids_in_a_frame_stay_apart():
    assert len(set(read(with_column([2**60, 2**60 + 1]), group="x").train.group)) == 2


def test_a_site_without_a_word_among_its_codes_keeps_their_zeros(saved):
    files = saved(["250.0", "250.00", "V58"]), saved(["250.00", "250.0"], "b")
    apart, _ = agreed_apart({path.stem: read(path) for path in files})
    assert features(apart[1])["x"].categories == ("250.0", "250.00", "V58")
    assert apart[1].train.x[:2, 1:].tolist() == [[0, 1, 0], [1, 0, 0]]


@pytest.mark.parametrize("cells", [["1.0", "2.0"], ["01", "02"], ["1.00", "2.00"]], ids=str)
def test_sites_that_only_format_their_codes_differently_agree(saved, cells):
    files = saved(cells, disease=cells * 30), saved(["1", "2"], "b", disease=[1, 2] * 30)
    apart, _ = agreed_apart({path.stem: read(path, categorical=["x"]) for path in files})
    for data in (*apart, prepared(*files, categorical=["x"])):
        assert (features(data)["x"].categories, data.classes) == (("1", "2"), ["1", "2"])
        assert data.train.x[:2, 1:].tolist() == [[1, 0], [0, 1]]


def test_padded_codes_are_kept_as_written_and_found_without_their_zeros(saved):
    schema = prepared(saved(["01", "12"]), categorical=["x"]).agreement.schema
    assert schema.features[1].categories == ("01", "12")
    assert new_inputs(schema, with_column([1])) == [[1, 0]]
    assert {"1", "01", "1.0", "1.00"} < set(number_spellings("01"))
    assert name_places(["0389", "420"], ["389", "0420", "420.0"]) == [-1, -1, 1]


def test_a_site_whose_spreadsheet_removed_zeros_that_matter(saved):
    files = saved(["0389", "389", "V58"]), saved(["389", "V58"], "b")
    with pytest.raises(InputError, match="none at site b.*--recode 'b/x:389=0389'"):
        read(*files)
    data = prepared(*files, recode=["b/x:389=0389"], how=EVERY_ROW)
    assert data.train.x[:, 1:].sum(0).tolist() == [50, 20, 50]
    apart, _ = agreed_apart({path.stem: read(path) for path in files})
    assert "--recode 'b/x:389=0389'" in "".join(apart[0].agreement.warnings)


def test_digits_alone_are_amounts_unless_two_would_merge(saved):
    assert numbers(saved(["08", "12"]))[:2].tolist() == [8, 12]
    with pytest.raises(InputError, match="both 0389 and 389.*--categorical 'x'"):
        read(saved(["0389", "389", "4019"]))


def test_an_option_names_one_of_two_codes_and_any_spelling_of_an_amount(saved):
    path = saved(["0389", "389", "V58"])
    assert categories(path, missing=["x=389"]) == ("0389", "V58")
    assert categories(path, recode=["x:0389=sepsis"]) == ("389", "sepsis", "V58")
    for options in ({"missing": ["x=389"]}, {"recode": ["x:389=deaf"]}):
        schema = prepared(path, **options).agreement.schema
        assert new_inputs(schema, saved(["0389"], "new")) == [[1, 0, 0]]
    assert np.isnan(numbers(saved(["999.00", "999", "1.5"]), missing=["999"])).sum() == 40


def test_a_kept_column_comes_back_as_written(saved):
    ids = ["007", "1E5", "250.00"]
    schema = prepared(saved(["1", "2"])).agreement.schema
    assert read_new_rows(saved(["1"], id=ids * 20), schema, {}, "id").keys["id"][:3] == ids


def test_a_model_of_an_earlier_release_reads_values_as_it_did(saved):
    path = saved(["0389", "389", "V58", "None", "250.00"])
    data = prepared(path, legacy_values=True, how=EVERY_ROW)
    stored = data.inputs()
    del stored["reading"]["legacy_values"]
    assert stored["features"][1]["categories"] == ["250", "389", "V58"]
    expected = [[0, 1, 0, 0], [0, 1, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1], [1, 0, 0, 0]]
    assert data.train.x[:5, 1:].tolist() == expected
    assert new_inputs(Schema.from_json(stored), path, 5) == expected
    skipping = Schema.from_json(stored | {"reading": {"missing": ["x=389"]}})
    assert new_inputs(skipping, path, 2) == [expected[3]] * 2
    stored["features"][1]["categories"] = ["250", "0389", "None"]  # as a codebook listed them
    assert new_inputs(Schema.from_json(stored), path, 4) == [*expected[:2], [0] * 4, expected[3]]


HOURS = [1.5, 0, 13.25]


@pytest.mark.parametrize(
    "cells",
    [
        ["1:30", "0:00", "13:15"],
        ["01:30:00", "00:00:00", "13:15:00"],
        ["1:30 AM", "12:00 AM", "1:15 pm"],
        ["0 days 01:30:00", "0 days", "0 days 13:15:00"],
        ["PT1H30M", "PT0S", "PT13H15M"],
        ["1:30", "0", "13:15"],
        ["1h 30m", "0h", "13 h 15 min"],
        ["90:00.0", "00:00.0", "795:00.0"],
        pd.to_timedelta(HOURS, unit="h"),
        [dt.time(1, 30), dt.time(0), dt.time(13, 15)],
    ],
    ids=range(10),
)
def test_durations_and_times_of_day_are_days(saved, tmp_path, cells):
    frame = with_column(list(cells))
    frame.to_parquet(tmp_path / "a.parquet")
    for content in (frame, saved(list(cells)), tmp_path / "a.parquet"):
        assert 24 * numbers(content)[:3] == pytest.approx(HOURS)


@pytest.mark.parametrize("display", ["[h]:mm:ss", "h:mm"])
def test_a_workbooks_durations_may_pass_a_day(tmp_path, display):
    book, hours = openpyxl.Workbook(), [1.5, 24, 26, 50]
    book.active.append(["x", "disease"])
    for row, value in enumerate(hours, 2):
        book.active.append([value / 24, row % 2])
        book.active.cell(row, 1).number_format = display
    book.save(tmp_path / "a.xlsx")
    assert 24 * numbers(tmp_path / "a.xlsx") == pytest.approx(hours)


def test_titres_are_no_times_and_one_new_time_is_one(saved):
    assert categories(saved(["24h", "48h"])) == ("24h", "48h")
    assert categories(saved(["1:20", "1:40"])) == ("1:20", "1:40")
    assert categories(saved(["1:40", "1:45", "1:80"])) == ("1:40", "1:45", "1:80")
    schema = prepared(saved(["1:10", "2:10"]), how=EVERY_ROW).agreement.schema
    assert new_inputs(schema, saved(["1:10"], "new")) == [[pytest.approx(-1)]]


def with_slip(cells, slip):
    return [slip, *(list(cells) * 60)[:59]]


THOUSANDTHS = [f"1.{n:03}" for n in range(50, 80)]
FIRSTS = [f"{month}/01/2020" for month in range(2, 13)]


@pytest.mark.parametrize("options", [{}, {"decimal": "point"}])
def test_one_cell_does_not_turn_decimals_into_thousands(saved, options):
    assert numbers(saved(with_slip(THOUSANDTHS, "1,02")), **options)[:2].tolist() == [1.02, 1.05]
    assert numbers(saved(THOUSANDTHS, other=with_slip("3", "2,5")), **options)[0] == 1.05


@pytest.mark.parametrize(
    ("cells", "options", "message"),
    [
        (with_slip(THOUSANDTHS, "1.5"), {"decimal": "comma"}, "both decimal marks"),
        (with_slip(FIRSTS, "13/01/2020"), {"dates": "month-first"}, "13/01/2020, which is day"),
        (with_slip(["2020-01-05", "2020-03-09"], "43831"), {}, "holds dates, but row 2 .*43831"),
        (with_slip([f"{n}:30" for n in range(20)], "90"), {}, "'x'.*row 2 .*90"),
        (["59:30", "1:02:10"], {}, "both 1:02:10 and 59:30"),
    ],
    ids=range(5),
)
def test_a_cell_that_is_written_unlike_its_column_is_named(saved, cells, options, message):
    with pytest.raises(InputError, match=message):
        prepared(saved(cells), **options)


@pytest.mark.parametrize(
    ("cell", "gap"), [("1970-01-05", "99999999"), ("1970-01-05", "31/12/1899"), ("96:00", "99:59")]
)
def test_a_cell_among_dates_or_times_may_stand_for_a_missing_one(saved, cell, gap):
    path = saved(with_slip([cell], gap))
    assert numbers(path, missing=[gap])[:2] == pytest.approx([np.nan, 4], nan_ok=True)


def test_one_large_number_does_not_rescale_the_percentages(saved):
    assert numbers(saved(with_slip(["45%", "0.5", "0.4"], "999")))[1:3].tolist() == [0.45, 0.5]


SURVIVAL = {"label": None, "time": "age"}


@pytest.mark.parametrize("name", ["CNSR", "censored", "isCensored", "OS_CNSR", "cens", "alive"])
def test_an_event_column_that_may_mark_the_censored_is_refused_with_its_fix(name):
    frame = with_column([0, 1]).rename(columns={"x": name})
    with pytest.raises(InputError, match=f"--recode 'a/{name}:0=1' --recode 'a/{name}:1=0'"):
        read(frame, event=name, **SURVIVAL)
    with pytest.raises(InputError, match=f"is called '{name}'"):
        read(frame, event="event", rename=[f"{name}=event"], **SURVIVAL)
    for edits, events in ((["0=1", "1=0"], [1, 0]), (["1=1"], [0, 1])):
        recode = [f"a/{name}:{edit}" for edit in edits]
        assert read(frame, event=name, recode=recode, **SURVIVAL).train.y[:2, 1].tolist() == events


@pytest.mark.parametrize("name", ["status", "uncensored", "not_censored", "census", "survival"])
def test_other_event_columns_are_taken_as_they_are(name):
    frame = with_column([0, 1]).rename(columns={"x": name})
    assert read(frame, event=name, **SURVIVAL).train.y[:2, 1].tolist() == [0, 1]


@pytest.mark.parametrize(
    ("means", "warned"),
    [
        ([50, 55, 60, 660], True),
        ([50, 55, 60, 660, 670], True),
        ([45, 300, 500, 700], True),
        ([0, 240, 250], True),
        ([30, 40, 67, 115, 121, 236, 331, 396, 29, 39], False),
    ],
)
def test_another_unit_is_a_jump_and_not_a_range_of_sites(means, warned):
    def stats(mean):
        return ColumnStats(np.array([50]), np.array([mean]), np.array([50 * (0.1 * mean) ** 2]))

    assert bool(odd_scale({str(mean): stats(mean) for mean in means}, 0)) == warned
