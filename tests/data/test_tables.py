"""However a table was saved, it gives the rows of the clean one, or a message that settles it."""

import bz2
import csv
import gzip
import io
import lzma
import zipfile
from functools import cache

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.tables import assert_same_rows, patients, prepared, read
from unskew import InputError
from unskew.data import limits
from unskew.data.read_options import ReadOptions
from unskew.data.readers.sources import Source, load_dataset
from unskew.data.readers.tables import delimited

CLEAN = patients()
TEXT = CLEAN.to_csv(index=False)


@cache
def expected():
    return prepared(CLEAN)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    def save(content, name="saved.csv"):
        path = folder / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    folder = tmp_path_factory.mktemp("tables")
    return save


HABITS = st.fixed_dictionaries(
    {
        "separator": st.sampled_from(",;\t|"),
        "marks": st.sampled_from([(".", ""), (",", ""), (".", ","), (",", "."), (",", "\xa0")]),
        "encoding": st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "cp1252"]),
        "line_end": st.sampled_from(["\n", "\r\n", "\r"]),
        "quoting": st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
        "missing": st.sampled_from(["", "?", "NA", "n/a", "NULL", "NaN", "-", ".", "#N/A"]),
        "dates": st.sampled_from(["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%y", "%d.%m.%Y", "%d %b %Y"]),
        "truths": st.sampled_from([("False", "True"), ("no", "YES"), ("0", "1")]),
        "case": st.sampled_from([str, str.upper, str.title]),
        "padding": st.sampled_from(["", " "]),
        "title": st.sampled_from([[], [["Ward 4, spring"], []], [["Export"] + [""] * 7]]),
        "header": st.booleans(),
        "blank_rows": st.lists(st.tuples(st.integers(0, 40), st.sampled_from([0, 8])), max_size=3),
        "footer": st.sampled_from([[], [[], ["Source: the registry"]]]),
        "block": st.sampled_from([1500, 2**20]),
    }
)


def written(frame, habits):
    def cell(value):
        if pd.isna(value):
            return habits["missing"]
        if isinstance(value, bool):
            return habits["truths"][value]
        if isinstance(value, float):
            return f"{value:,}".translate(dict(zip(b".,", habits["marks"], strict=True)))
        if isinstance(value, pd.Timestamp):
            return value.strftime(habits["dates"])
        return habits["case"](str(value))

    rows = [list(map(cell, row)) for row in frame.astype(object).to_numpy()]
    for place, width in habits["blank_rows"]:
        rows.insert(place, [""] * width)
    rows = [list(map(cell, frame.columns))] * habits["header"] + rows
    rows = [[f"{habits['padding']}{text}{habits['padding']}" for text in row] for row in rows]
    text = io.StringIO()
    style = {"delimiter": habits["separator"], "lineterminator": habits["line_end"]}
    csv.writer(text, quoting=habits["quoting"], **style).writerows(
        habits["title"] + rows + habits["footer"]
    )
    return text.getvalue().encode(habits["encoding"])


@given(HABITS)
def test_any_mix_of_habits_gives_the_clean_rows(saved, habits):
    path = saved(written(CLEAN, habits))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(delimited, "BLOCK_CHARACTERS", habits["block"])
        label = "disease" if habits["header"] else "8"
        found = prepared(path, label=label, encoding="cp1252")  # Unicode files ignore it
    assert_same_rows(found, expected())
    assert [name.lower() for name in found.classes] == ["healthy", "sick"]


@given(
    st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=2, max_size=8),
    st.booleans(),
)
def test_numbers_keep_every_digit(saved, numbers, comma):
    cells = [repr(number).replace(".", "," if comma else ".") for number in numbers]
    path = saved("x;disease\n" + "".join(f"{cell};{i % 2}\n" for i, cell in enumerate(cells)))
    table = read(path, decimal="comma" if comma else "point").train.x
    assert table.column("x").numbers.tolist() == numbers


@given(
    st.lists(
        st.text("ab,;\"\n '", min_size=1).map(lambda text: f"w{text}w"), min_size=4, max_size=9
    )
)
def test_quoted_text_never_loses_or_shifts_a_row(saved, texts):
    frame = pd.DataFrame(
        {"n": range(len(texts)), "text": texts, "disease": np.arange(len(texts)) % 2}
    )
    rows = read(saved(frame.to_csv(index=False))).train
    column = rows.x.column("text")
    assert [column.texts[code] for code in column.codes] == [" ".join(t.split()) for t in texts]
    assert (rows.x.column("n").numbers.tolist(), rows.y.tolist()) == (
        list(frame.n),
        list(frame.disease),
    )


@given(
    st.integers(0, len(TEXT)),
    st.integers(0, 30),
    st.sampled_from([b"", b'"', b",", b"\0", b"\xff", b"\n"]),
)
def test_a_damaged_file_is_read_or_refused_but_never_crashes(saved, start, length, patch):
    raw = TEXT.encode()
    try:
        data = prepared(saved(raw[:start] + patch + raw[start + length :]))
    except InputError as error:
        assert "saved.csv" in str(error)
    else:
        assert len(data.train.rows) + len(data.test.rows) >= 38


def zipped(raw, *names):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED) as archive:
        for name in names or ("data.csv", "__MACOSX/._data.csv"):
            archive.writestr(name, raw)
    return content.getvalue()


def workbook(**sheets):
    content = io.BytesIO()
    with pd.ExcelWriter(content) as writer:
        for name, frame in sheets.items():
            frame.to_excel(writer, sheet_name=name, index=False, startrow=2, startcol=1)
    return content.getvalue()


PACKERS = {
    "gz": gzip.compress,
    "bz2": bz2.compress,
    "xz": lzma.compress,
    "zst": lambda raw: pa.compress(raw, "zstd", asbytes=True),
    "zip": zipped,
}


@pytest.mark.parametrize("suffix", PACKERS)
def test_compressed_files(saved, suffix):
    packed = PACKERS[suffix](TEXT.encode())
    assert_same_rows(prepared(saved(packed, f"a.csv.{suffix}")), expected())
    with pytest.raises(InputError, match="damaged or cut short"):
        read(saved(packed[:-40], f"a.csv.{suffix}"))
    with pytest.raises(InputError, match=rf"If it is compressed, end its name with.* \.{suffix}"):
        read(saved(packed, "a.csv"))


def test_a_zip_holds_one_table(saved):
    with pytest.raises(InputError, match="holds 2 files"):
        read(saved(zipped(b"x", "a.csv", "b.csv"), "two.zip"))


@pytest.mark.parametrize("suffix", PACKERS)
def test_a_file_may_unpack_only_to_the_limit(saved, monkeypatch, suffix):
    monkeypatch.setattr(limits, "UNPACKED_BYTES", 10**5)
    with pytest.raises(InputError, match="unpacks.*the limit is 100,000"):
        read(saved(PACKERS[suffix](b"1,2\n" * 10**5), f"a.csv.{suffix}"))


def test_workbooks_and_parquet(saved):
    notes = pd.DataFrame({"About": ["Collected in spring"]})
    parquet = (
        CLEAN.astype({"city": "category", "chol": "Float64"})
        .set_index(CLEAN.index * 3)
        .to_parquet()
    )
    for content in (workbook(notes=notes, rows=CLEAN), parquet):
        assert_same_rows(prepared(saved(content, "any.name")), expected())
    assert_same_rows(prepared(saved(gzip.compress(parquet), "any.GZ")), expected())
    two = saved(workbook(old=CLEAN[:9], new=CLEAN), "two.xlsx")
    with pytest.raises(InputError, match="two.xlsx.*old, new.*--sheet"):
        read(two)
    assert_same_rows(prepared(two, sheet="NEW"), expected())


def test_a_workbooks_own_numbers_are_never_taken_for_thousands(saved):
    frame = pd.DataFrame({"x": [1.234, "2,5", "1.000,5"], "disease": [0, 1, 0]})
    table = read(saved(workbook(rows=frame), "mixed.xlsx")).train.x
    assert table.column("x").numbers.tolist() == [1.234, 2.5, 1000.5]


def test_a_formula_that_was_never_calculated_is_no_silent_gap(tmp_path):
    book = openpyxl.Workbook()
    for row in (["x", "twice", "disease"], *([n, f"={n}*2", n % 2] for n in range(9))):
        book.active.append(row)
    book.save(tmp_path / "a.xlsx")
    assert any("'twice' is empty" in note for note in prepared(tmp_path / "a.xlsx").notes)


def test_times_are_not_taken_for_libsvm_pairs(saved):
    path = saved("".join(f"{n % 2},1970-01-0{n} 12:00\n" for n in range(1, 4)))
    assert read(path, label="1").train.x.column("column 2").numbers.tolist() == [0.5, 1.5, 2.5]


def test_pandas_own_types_are_named_as_they_print():
    frame = CLEAN.assign(disease=pd.cut(CLEAN.age, [0, 50, 70]))
    data = read(frame)
    assert (data.classes, len(data.train)) == (["(0, 50]", "(50, 70]"], (CLEAN.age <= 70).sum())


def test_arrow_tables_and_long_site_codes():
    table = pa.table({"x": [1, 2], "disease": [0, 1], "ward": [2**60, 2**60 + 1]})
    data = load_dataset([Source("t", table)], None, ReadOptions(label="disease", site="ward"), None)
    assert data.sites == [str(2**60), str(2**60 + 1)]


def test_columns_aligned_with_spaces(saved):
    table = read(saved("x      y  disease\n  1.5  20  a\n-12.25\t3   b\n")).train.x
    assert [c.numbers.tolist() for c in table.columns.values()] == [[1.5, -12.25], [20, 3]]


@pytest.mark.parametrize(
    ("encoding", "names"),
    [
        ("cp1251", ["больной пациент", "здоровый человек"]),
        ("shift-jis", ["健康な人です", "病気の人です"]),
        ("cp1250", ["Gdańsk", "Łódź"]),
    ],
)
def test_a_code_page_must_be_named(saved, encoding, names):
    text = "x,disease\n" + "".join(f"{n},{names[n % 2]}\n" for n in range(20))
    path = saved(text.encode(encoding))
    with pytest.raises(InputError, match="saved.csv is not text in Unicode.*--encoding"):
        read(path)
    assert read(path, encoding=encoding).classes == names


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "utf-16-be", "utf-32"])
def test_unicode_needs_no_option(saved, encoding):
    names = ["±3", "≥4", "健康"]
    text = "age,disease\n" + "".join(f"{n},{names[n % 3]}\n" for n in range(60))
    assert read(saved(text.encode(encoding))).classes == names


def test_one_letter_at_the_end_of_a_long_file_decides_its_encoding(saved, monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK_CHARACTERS", 2**12)
    path = saved(("x,disease\n" + "1,well\n" * 9000 + "2,böse\n").encode("cp1252"))
    assert read(path).classes == ["böse", "well"]
    assert np.bincount(read(path).train.y).tolist() == [1, 9000]


@pytest.mark.parametrize(
    ("text", "message", "option", "numbers"),
    [
        (
            'x,disease\n"1,234",a\n7,b\n',
            "'x' has 1,234.*--decimal",
            {"decimal": "point"},
            [1234, 7],
        ),
        ("x;disease\n1.234;a\n7;b\n", "'x' has 1.234.*--decimal", {"decimal": "comma"}, [1234, 7]),
        ("x;disease\n1,234;a\n7;b\n", "'x' has 1,234.*--decimal", {"decimal": "comma"}, [1.234, 7]),
        (
            "x,disease\n01/02/1970,a\n03/01/1970,b\n",
            "'x' has 01/02/1970.*--dates",
            {"dates": "day-first"},
            [31, 2],
        ),
        ("x,disease\n01/02/1970,a\n03/01/1970,b\n", "--dates", {"dates": "month-first"}, [1, 59]),
        ("x,2020,2021,9\n1,2,3,0\n4,5,6,1\n", "Row 1.*--header 1", {"header": "1"}, [1, 4]),
    ],
)
def test_what_is_ambiguous_names_the_option_that_settles_it(saved, text, message, option, numbers):
    label = "disease" if "disease" in text else "4"
    with pytest.raises(InputError, match=message) as refusal:
        read(saved(text), label=label)
    assert "saved.csv" in str(refusal.value)
    assert read(saved(text), label=label, **option).train.x.column("x").numbers.tolist() == numbers


def test_an_option_for_one_file_does_not_bend_another(saved):
    german = saved("x;day;disease\n1,234;01/02/1970;böse\n".encode("cp1250"), "de.csv")
    american = saved("x,day,disease\n1.234,01/02/1970,böse\n0.5,01/13/1970,gut\n", "us.csv")
    data = read(german, american, decimal="comma", dates="day-first", encoding="cp1250")
    assert data.train.x.column("x").numbers.tolist() == [1.234, 1.234, 0.5]
    assert data.train.x.column("day").numbers.tolist() == [31, 1, 12]
    assert data.classes == ["böse", "gut"]


def test_signs_around_numbers(saved):
    cells = ["$1,200.50", "(3.5)", "−4", "5-", "12.5%", "1 000 €", "1'000.25", "1e3"]
    path = saved("x;disease\n" + "".join(f"{cell};a\n" for cell in cells))
    numbers = read(path).train.x.column("x").numbers.tolist()
    assert numbers == [1200.5, -3.5, -4, -5, 12.5, 1000, 1000.25, 1000]


def test_rows_that_are_left_out_are_named(saved):
    lines = TEXT.splitlines()
    unlabelled = lines[1].rpartition(",")[0] + ",?"
    text = ["Registry", *lines[:5], unlabelled, lines[0], *lines[5:], "Total,1,2,3,,,,"]
    data = prepared(saved("\n".join(text)))
    assert_same_rows(data, expected())
    assert "rows 1, 8 of" in data.notes[0]
    assert "no label: 2 of the rows" in data.notes[1] and "(7, 45)" in data.notes[1]


def test_an_index_saved_by_pandas_or_r_is_no_input(saved):
    assert_same_rows(prepared(saved(CLEAN.to_csv())), expected())
    assert_same_rows(prepared(saved(CLEAN.to_csv(index_label=False))), expected())
    with pytest.raises(InputError, match="has 2 names, and the rows have 3 cells"):
        read(saved("x,disease\n1,5,0\n1,6,1\n"))


def test_a_table_of_words_with_and_without_a_header(saved):
    rows = "red,round,edible\nred,flat,deadly\nbrown,round,deadly\nbrown,flat,edible\n"
    assert [len(read(saved(top + rows), label="3").train) for top in ("", "cap,form,kind\n")] == [
        4,
        4,
    ]


def test_labels_keep_their_names(saved):
    def classes(*labels):
        return read(saved("x,disease\n" + "".join(f"1,{label}\n" for label in labels))).classes

    assert classes("None", "Mild", "mild", " Mild.", "Mild") == ["Mild", "None"]
    assert classes("10", "2.0", "2", "-", "+1") == ["1", "2", "10"]
    assert classes("007", "010") == ["007", "010"]
    assert classes("+", "-") == ["+", "-"]


def changed(row, old, new):
    lines = TEXT.splitlines()
    assert old in lines[row - 1]
    lines[row - 1] = lines[row - 1].replace(old, new, 1)
    return "\n".join(lines)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("a,b,disease\n", "no rows below its header"),
        (changed(5, ",", ",1,"), "Row 5 of .* has 9 cells, and the table has 8"),
        (changed(5, ",", ""), "Row 5 of .* has 7 cells"),
        (changed(6, ",", "x,"), "'age' holds numbers, but row 6 of .*x'.*--missing.*--categorical"),
        ('x,disease\n1,a\n2,"b\n3,a\n4,b\n', "Row 3 of .* opens a quote"),
        ("x,disease\n13/01/2020,a\n01/13/2020,b\n", "one order"),
        (
            "x,disease\n" + "".join(f"{n} kg,{n % 2}\n" for n in range(30)),
            "'x' has numbers with a unit",
        ),
        ("x,disease\n1,0.5\n2,1.25\n", "'disease' is continuous.*--label-above"),
        ("x,disease\n" + "".join(f"1,{40 + n % 30}\n" for n in range(99)), "continuous"),
        (b"\xd0\xcf\x11\xe0" + bytes(99), "old or password-protected Excel"),
        (b"PAR1 and no more", "damaged"),
        (bytes(reversed(range(128))) * 9, "not a table"),
        (zipped(b"x", "mimetype", "content.xml"), "OpenDocument"),
    ],
    ids=range(14),
)
def test_bad_tables_name_the_cause(saved, content, message):
    with pytest.raises(InputError, match=message):
        prepared(saved(content))


@pytest.mark.parametrize(
    ("limit", "value", "content", "message"),
    [
        ("FILE_BYTES", 1000, TEXT, "bytes"),
        ("UNPACKED_BYTES", 1000, CLEAN.to_parquet(), "unpacks"),
        ("WORKBOOK_BYTES", 1000, workbook(rows=CLEAN), "unpacks"),
        ("COLUMNS", 7, TEXT, "8 columns"),
        ("CELLS", 300, TEXT, "320 cells"),
        ("CATEGORIES", 2, TEXT, "'city' has 3 categories"),
        ("CLASSES", 1, TEXT, "2 classes"),
        ("SPARSE_FEATURES", 100, "1 5:1 101:1\n0 2:1 3:1\n", "101 features"),
    ],
    ids=range(8),
)
def test_limits_are_stated_in_the_refusal(saved, monkeypatch, limit, value, content, message):
    monkeypatch.setattr(limits, limit, value)
    with pytest.raises(InputError, match=f"{message}.*the limit is {value:,}"):
        prepared(saved(content), label=None if limit == "SPARSE_FEATURES" else "disease")


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_a_file_far_too_large_is_refused_from_its_start(saved, monkeypatch, pack):
    monkeypatch.setattr(limits, "CELLS", 50_000)
    monkeypatch.setattr(delimited, "BLOCK_CHARACTERS", 2**17)
    rows = "".join(f"{n * 7919 % 10**6},{n % 2}\n" for n in range(500_000))
    with pytest.raises(InputError, match="Judging by its start"):
        read(saved(pack(f"x,disease\n{rows}".encode()), "a.csv" if pack is bytes else "a.gz"))


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("site", [0, 1])
@pytest.mark.parametrize("huge", [[1e200], [1.7e308], [1.7e308] * 2, [1.7e308, -1.7e308]])
def test_numbers_that_overflow_get_one_error_that_names_their_column(saved, huge, site):
    frames = [patients(seed=0), patients(seed=1)]
    frames[site].loc[5 : 4 + len(huge), "balance"] = huge
    paths = [saved(frame.to_csv(index=False), f"{n}.csv") for n, frame in enumerate(frames)]
    # A row that is held out is in no sum, and is named itself.
    message = "'balance' (has numbers too large to add up|is too large in row 7 )"
    with pytest.raises(InputError, match=message):
        prepared(*paths)
