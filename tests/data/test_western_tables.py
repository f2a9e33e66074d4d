"""Excel's CSV files of Western Europe and the Americas need no option. Other scripts do."""

import gzip

import pytest

from tests.tables import read
from unskew import InputError


def table(names, numbers=0):
    """Two words as the classes, after so many rows that hold neither."""
    plain = "".join(f"{n},well\n" for n in range(numbers))
    return "x,disease\n" + plain + "".join(f"{n},{names[n % 2]}\n" for n in range(20))


@pytest.mark.parametrize(
    "names",
    [
        ["Größe", "männlich"],
        ["décédé", "guéri"],
        ["infecção", "não"],
        ["lääke", "sydän"],
        ["°C", "µg"],
        ["18–25", "«\xa0oui\xa0»"],
    ],
)
def test_western_text_is_read_as_cp1252_and_the_description_says_so(tmp_path, names):
    (western := tmp_path / "western.csv").write_bytes(table(names).encode("cp1252"))
    (unicode := tmp_path / "unicode.csv").write_bytes(table(names).encode())
    assert read(western).classes == read(unicode).classes
    assert "encoded as cp1252" in read(western).description
    assert "encoded as" not in read(unicode).description


@pytest.mark.parametrize(
    ("encoding", "names"),
    [
        ("cp1251", ["да", "нет"]),
        ("cp932", ["健康な人です", "病気の人です"]),
        ("gb18030", ["否", "是"]),
        ("cp1253", ["ναι", "οχι"]),
        ("cp1255", ["בריא", "חולה"]),
    ],
)
def test_another_script_is_refused_even_far_down_a_file(tmp_path, encoding, names):
    path = tmp_path / "other.csv.gz"
    path.write_bytes(gzip.compress(table(names, numbers=5000).encode(encoding)))
    with pytest.raises(InputError, match="--encoding"):
        read(path)
    assert set(read(path, encoding=encoding).classes) == {"well", *names}


def test_a_named_encoding_is_used_where_cp1252_would_pass(tmp_path):
    (path := tmp_path / "hungarian.csv").write_bytes(table(["Győr", "Pécs"]).encode("cp1250"))
    assert read(path, encoding="cp1250").classes == ["Győr", "Pécs"]
