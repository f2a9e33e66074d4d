"""A small workbook or archive never fills the memory."""

import bz2
import gzip
import zipfile

import openpyxl
import pytest

from tests.tables import read
from unskew import InputError
from unskew.data import limits


@pytest.fixture
def workbook(tmp_path):
    def save(strays, replacements=()):
        book = openpyxl.Workbook()
        book.active.append(["age", "dose", "disease"])
        for row in range(30):
            book.active.append([row + 20, row * 7 % 13, row % 2])
        for (row, column), value in strays.items():
            book.active.cell(row, column, value)
        book.save(tmp_path / "plain.xlsx")
        with (
            zipfile.ZipFile(tmp_path / "plain.xlsx") as plain,
            zipfile.ZipFile(tmp_path / "a.xlsx", "w", zipfile.ZIP_DEFLATED) as edited,
        ):
            for name in plain.namelist():
                content = plain.read(name)
                for old, new in replacements:
                    content = content.replace(old, new)
                edited.writestr(name, content)
        return tmp_path / "a.xlsx"

    return save


@pytest.mark.parametrize(
    ("strays", "replacements"),
    [
        ({(1, 16384): "note", (200_000, 1): "checked by AB"}, []),
        ({(5, 16384): "ask AB", (100_000, 16384): "x"}, []),
        ({}, [(b'ref="A1:C31"', b'ref="A1:XFD1048576"')]),
        (
            {},
            [
                (
                    b"</sheetData>",
                    b'</sheetData><mergeCells><mergeCell ref="E1:XFD999999"/></mergeCells>',
                )
            ],
        ),
    ],
    ids=["far cells", "a far remark", "false dimensions", "a merged range"],
)
def test_a_table_is_read_whatever_lies_far_from_it(workbook, monkeypatch, strays, replacements):
    monkeypatch.setattr(limits, "CELLS", 200)
    table = read(workbook(strays, replacements)).train.x
    assert table.column("age").numbers.tolist() == list(range(20, 50))


def test_a_cell_that_is_merged_down_a_column_holds_for_each_of_its_rows(workbook):
    cells = {(1, 4): "ward", (2, 4): "north", (12, 4): "south"}
    ranges = b'<mergeCells><mergeCell ref="D2:D11"/><mergeCell ref="D12:E29"/></mergeCells>'
    path = workbook(cells, [(b"</sheetData>", b"</sheetData>" + ranges)])
    names, places = read(path).train.x.column("ward").as_names()
    assert list(names) == ["north", "south"] and places.tolist() == [0] * 10 + [1] * 18 + [-1] * 2


def test_a_text_that_many_cells_share_counts_for_each(workbook, monkeypatch):
    monkeypatch.setattr(limits, "SMALL_UNPACKED_BYTES", 10**5)
    monkeypatch.setattr(limits, "UNPACKING_FACTOR", 20)
    merged = b'</sheetData><mergeCells><mergeCell ref="D2:D31"/></mergeCells>'
    with pytest.raises(InputError, match=r"a\.xlsx unpacks to at least 9\d\d,\d+"):
        read(workbook({(1, 4): "remark", (2, 4): "x" * 31_000}, [(b"</sheetData>", merged)]))


def test_a_sheet_that_is_nearly_all_empty_is_refused(workbook, monkeypatch):
    monkeypatch.setattr(limits, "SMALL_SHEET_CELLS", 10**4)
    far_column = {(row, 16384): 1 for row in range(1, 31)}
    wide_header = {(1, column): f"c{column}" for column in range(4, 2000, 50)}
    for strays in (far_column, wide_header):
        with pytest.raises(InputError, match=r"a\.xlsx .* nearly all empty.* the limit is"):
            read(workbook(strays))


def test_a_row_number_beyond_excels_is_refused(workbook, monkeypatch):
    monkeypatch.setattr(limits, "SHEET_ROWS", 1000)
    with pytest.raises(InputError, match=r"a\.xlsx .* rows, and the limit is 1,000"):
        read(workbook({}, [(b'<row r="31"', b'<row r="4000000000"')]))


def test_a_file_that_unpacks_out_of_all_proportion_is_refused(workbook, tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "SMALL_UNPACKED_BYTES", 10**5)
    text = b"age,disease\n" + b"1,0\n" * 10**6
    (tmp_path / "a.csv.gz").write_bytes(gzip.compress(text))
    (tmp_path / "a.csv.bz2").write_bytes(bz2.compress(text[: 2 * 10**5]))
    with zipfile.ZipFile(tmp_path / "a.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a.csv", text)
    workbook({}, [(b"<sheetData>", b"<sheetData>" + b" " * 10**7)])
    for name in ("a.csv.gz", "a.csv.bz2", "a.zip", "a.xlsx"):
        with pytest.raises(InputError, match=f"{name} unpacks to .* the limit is"):
            read(tmp_path / name)
