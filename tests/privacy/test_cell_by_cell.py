"""Under a private study's formats, one cell changes the inputs of its own row alone."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from unskew.core.errors import InputError
from unskew.data.read_options import ReadOptions
from unskew.data.readers.sources import Source, load_dataset
from unskew.data.schema.codebook import Codebook, cell_by_cell
from unskew.data.schema.encode import category_places, encode_rows

COLUMNS = {
    "dose": {"mean": 0, "deviation": 1, "blanks": True},
    "seen": {"mean": 0, "deviation": 1, "date": True, "blanks": True},
    "ward": {"categories": ["1", "2", "5%"], "blanks": True},
}
CODEBOOK = {"classes": ["0", "1", "none"], "columns": COLUMNS}
ROWS = 30
ODD = ["2,5", "1,234", "45%", "12 kg", "none", "-99", "1e300", "inf", "0.5", "Total", ""]
ODD += ["13/01/2020", "01/13/2020", "2020-01-01 10:00:00.123456789", "NAN"]


def table():
    row = np.arange(ROWS)
    cells = {
        "dose": [f"1.{100 + r}" for r in row],
        "seen": [f"0{1 + r % 9}/02/{1600 + 14 * r}" for r in row],
        "ward": 1 + row % 2,
        "note": "x",
        "ill": row % 2,
    }
    return pd.DataFrame(cells).astype(str)


def inputs(frame, path, codebook=CODEBOOK, separator=",", **options):
    """Each row's inputs and label by its place in the frame, and the notes."""
    schema = Codebook.model_validate(codebook).as_schema()
    first = 2
    if path.suffix == ".csv":
        frame.to_csv(path, index=False, sep=separator)
    elif path.suffix == ".xlsx":
        frame.to_excel(path, index=False)
    else:
        frame.to_parquet(path)
        first = 1
    reading = cell_by_cell(ReadOptions(label="ill", **options), schema)
    dataset = load_dataset([Source("a", str(path))], None, reading, None)
    width = sum(feature.width for feature in schema.features)
    schema = replace(schema, shape=(width,))
    rows = encode_rows(schema, dataset.train, dataset.classes)
    places = (dataset.train.x.origin[:, 1] - first).tolist()
    return dict(zip(places, np.c_[rows.x, rows.y].tolist(), strict=True)), dataset.notes


@pytest.mark.parametrize("column", ["dose", "seen", "ward", "note", "ill"])
@pytest.mark.parametrize(
    ("suffix", "dates"), [("csv", None), ("csv", "day-first"), ("parquet", None)]
)
def test_one_cell_changes_only_its_own_row(tmp_path, column, suffix, dates):
    path, last = tmp_path / f"a.{suffix}", ROWS - 1
    before, _ = inputs(table(), path, dates=dates)
    before.pop(last)
    for cell in ODD:
        changed = table()
        changed.loc[last, column] = cell
        after, _ = inputs(changed, path, dates=dates)
        after.pop(last, None)
        assert after == before, cell


def test_without_formats_the_same_cell_stops_the_whole_file():
    changed = table()[20:].copy()
    changed.loc[ROWS - 1, "seen"] = "01/13/2020"
    with pytest.raises(InputError, match="01/13/2020, which is month-first"):
        load_dataset(
            [Source("a", changed)], None, ReadOptions(label="ill", dates="day-first"), None
        )


@pytest.mark.parametrize("suffix", ["csv", "xlsx", "parquet"])
def test_a_worked_example(tmp_path, suffix):
    frame = pd.DataFrame(
        [
            ["1.234,5", "02/01/1970", "1.0", "none"],
            ["2.5", "1970-01-11", "5%", "1"],
            ["about 3", "44000", "NA", "0"],
            ["-99", "01/13/1970", "7", "0"],
            ["yes", "", "2", "see the notes"],
        ],
        columns=["dose", "seen", "ward", "ill"],
    )
    codebook = CODEBOOK | {"decimal": "comma", "dates": "day-first"}
    rows, notes = inputs(frame, tmp_path / f"a.{suffix}", codebook, missing=("dose=-99",))
    assert rows == {
        0: [1234.5, 0, 1, 0, 1, 0, 0, 0, 2],
        1: [2.5, 0, 10, 0, 0, 0, 1, 0, 1],
        2: [0, 1, 0, 1, 0, 0, 0, 1, 0],
        3: [0, 1, 0, 1, 0, 0, 0, 0, 0],
    }
    for count, name in ((1, "dose"), (2, "seen"), (1, "ill")):
        assert any(f"{count} of the cells of column '{name}'" in note for note in notes)


@pytest.mark.parametrize(("separator", "point"), [(",", 1.25), (";", 0)])
def test_a_cell_that_allows_two_readings_is_missing(tmp_path, separator, point):
    frame = table()[:4].assign(dose=["1,250", "1.250", "1,25", "1.5"])
    frame["seen"] = ["02/01/1970", "13/01/1970", "01/14/1970", "01/01/1970"]
    rows, notes = inputs(frame, tmp_path / "a.csv", separator=separator)
    assert [row[0] for row in rows.values()] == [0, point, 1.25, 1.5]
    assert [row[2:4] for row in rows.values()] == [[0, 1], [12, 0], [13, 0], [0, 0]]
    assert "--decimal" in "".join(notes) and "--dates" in "".join(notes)


def test_a_ragged_row_and_a_numeric_label_that_is_text_are_left_out(tmp_path):
    (path := tmp_path / "a.csv").write_text(
        "dose,w,ill\n1,a,2.5\n2,b,c,3\n3,a,high\n4,a,1\n5,a,0\n"
    )
    codebook = {"label": {"low": 0, "high": 9}, "columns": {"dose": COLUMNS["dose"]}}
    plain = ReadOptions(label="ill", outcome="regression")
    reading = cell_by_cell(plain, Codebook.model_validate(codebook).as_schema())
    dataset = load_dataset([Source("a", str(path))], None, reading, None)
    assert dataset.train.y.tolist() == [2.5, 1, 0]
    assert any("too many cells: row 3" in note for note in dataset.notes)
    with pytest.raises(InputError, match="Row 3"):
        load_dataset([Source("a", str(path))], None, plain, None)


def test_a_word_among_a_frames_floats_leaves_them_as_they_are():
    frame = pd.DataFrame({"dose": [1.234, "high", 2.5], "ward": [1.0, "5%", 2.0], "ill": [0, 1, 0]})
    schema = Codebook.model_validate(CODEBOOK).as_schema()
    reading = cell_by_cell(ReadOptions(label="ill", decimal="comma"), schema)
    read = load_dataset([Source("a", frame)], None, reading, None).train.x
    np.testing.assert_array_equal(read.column("dose").numbers, [1.234, np.nan, 2.5])
    assert category_places(schema.features[2], read.column("ward")).tolist() == [0, 2, 1]
