"""No real row is taken for a total, a mean or a footnote, least of all among rows to predict."""

import numpy as np
import pandas as pd
import pytest

from tests.tables import patients, read
from unskew.data.read_options import ReadOptions
from unskew.data.readers.tables.files import read_sheet

ROWS = patients(60)[["age", "blood pressure", "city", "disease"]]
NEW = "id,age,dose,sleep\nP1,40,1.25,good\nP2,60,2.75,good\n"


def to_predict(path, text):
    path.write_text(text, encoding="utf-8")
    inputs = {"expected": ("age", "dose", "sleep", "id"), "categorical": ("sleep",), "site": "id"}
    return read_sheet(path, "new", ReadOptions(**inputs))


@pytest.mark.parametrize(
    "steps", [np.arange(30), np.arange(1, 31), 2 ** np.arange(16)], ids=["0", "1", "doubling"]
)
def test_evenly_spaced_values_add_up_and_stay(tmp_path, steps):
    grid = pd.DataFrame({"age": steps * 1.237, "dose": steps * 0.0419, "sleep": "good"})
    grid.insert(0, "id", [f"P{row}" for row in grid.index])
    text = grid.assign(disease=steps % 2).to_csv(index=False)
    sheet = to_predict(tmp_path / "a.csv", text)
    assert len(sheet.table) == len(steps) and not sheet.notes
    assert len(read(tmp_path / "a.csv").train) == len(steps)


def test_a_last_patient_with_imputed_means_and_a_rare_category_stays(tmp_path):
    last = f"{ROWS.age.mean():.2f},{ROWS['blood pressure'].mean():.2f},Bern,sick\n"
    (tmp_path / "a.csv").write_text(ROWS.to_csv(index=False) + last, encoding="utf-8")
    assert len(read(tmp_path / "a.csv").train) == 61


@pytest.mark.parametrize(
    "last",
    [
        "P3,50,2,average",
        "typical,50,2,good",
        "P3,100,4,poor",
        "P3,-2.5,0.1,average",
        ",,,very poor",
    ],
)
def test_a_last_row_that_can_be_predicted_is(tmp_path, last):
    assert len(to_predict(tmp_path / "a.csv", f"{NEW}{last}\n").table) == 3


def test_a_last_numbered_patient_without_values_is_no_footnote(tmp_path):
    text = f"{NEW}P3,,,\n".replace("P", "Patient ")
    assert len(to_predict(tmp_path / "a.csv", text).table) == 3


@pytest.mark.parametrize(
    "last",
    ["Total,303,12.1,", ",303,12.1,Total", "Source: the registry,,,", ",Source: the registry,,"],
)
def test_a_total_or_a_footnote_gets_no_prediction(tmp_path, last):
    more = "P3,48,1.6,poor\nP4,55,2.5,poor\nP5,48,1.75,good\nP6,52,2.25,poor\n"
    sheet = to_predict(tmp_path / "a.csv", f"{NEW}{more}{last}\n")
    assert len(sheet.table) == 6 and "row 8 of" in sheet.notes[0]
