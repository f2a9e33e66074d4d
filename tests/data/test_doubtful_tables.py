"""A table that could be misread gives the right values, or a message that names the cause."""

import numpy as np
import pandas as pd
import pyreadstat
import pytest

import unskew
from tests.tables import assert_same_rows, patients, prepared, read
from unskew import InputError
from unskew.data import limits
from unskew.data.checks.missing_codes import gap_codes
from unskew.runs.progress import Progress

ROWS = patients(60)[["age", "blood pressure", "smoker", "disease"]].rename(
    columns={"blood pressure": "pressure"}
)
AGE, PRESSURE = ROWS.age.sum(), round(ROWS.pressure.sum(), 1)


@pytest.fixture
def saved(tmp_path):
    def save(text):
        (tmp_path / "a.csv").write_text(text, encoding="utf-8")
        return tmp_path / "a.csv"

    return save


def notes(*contents, **options):
    return "\n".join(prepared(*contents, **options).notes)


@pytest.mark.parametrize("closing", [10, 44, 59])
def test_stray_quotes_are_refused_with_their_row(saved, closing):
    rows = ROWS.assign(remark="fine")[["age", "remark", "pressure", "disease"]]
    rows.loc[9, "remark"], rows.loc[closing, "remark"] = "@big", "lump@"
    with pytest.raises(InputError, match="Row 11 .* opens a quote"):
        read(saved(rows.to_csv(index=False).replace("@", '"')))


def test_a_remark_of_several_lines_is_one_cell(saved):
    rows = ROWS.assign(remark=["Pain, fever.\nSent home, well.", "fine"] * 30)
    assert len(read(saved(rows.to_csv(index=False))).train) == 60


@pytest.mark.parametrize(
    "last",
    [
        f"{AGE},{PRESSURE},Yhteensä,",
        f"{AGE},{PRESSURE},,合計",
        f"{AGE},{PRESSURE},yes,sick",
        f"{ROWS.age.mean():.1f},{ROWS.pressure.mean():.1f},,Keskiarvo",
        f"{ROWS.age.mean():.1f},{PRESSURE},All,sick",
        f"{AGE},,Total (n=60),sick",
        f"{AGE + 1},{PRESSURE - 0.3:.1f},yes,sick",
    ],
)
def test_a_summary_row_is_known_by_its_figures_in_any_language(saved, last):
    found = prepared(saved(ROWS.to_csv(index=False) + last + "\n"))
    assert_same_rows(found, prepared(ROWS))
    assert "total: row 62 of" in found.notes[0]


def test_subtotals_are_left_out(saved):
    lines = [",".join(ROWS.columns) + "\n"]
    for part in (ROWS[:25], ROWS[25:]):
        lines += [part.to_csv(index=False, header=False)]
        lines += [f"{part.age.sum()},{part.pressure.sum():.1f},Ward,sick\n"]
    assert_same_rows(prepared(saved("".join(lines))), prepared(ROWS))


def test_a_total_may_come_first_or_follow_small_groups(saved):
    def total(part):
        return f"{part.age.sum()},{part.pressure.sum():.1f},Total,sick\n"

    header, *lines = ROWS.to_csv(index=False).splitlines(keepends=True)
    groups = [*lines[:2], total(ROWS[:2]), *lines[2:], total(ROWS[2:]), total(ROWS)]
    for body in ([total(ROWS), *lines], groups):
        assert_same_rows(prepared(saved("".join([header, *body]))), prepared(ROWS))


def test_statistics_below_a_mean_are_left_out_but_a_patient_there_stays(saved):
    footer = ROWS[["age", "pressure"]].agg(["mean", "std", "median", "max"]).round(2)
    footer = footer.assign(smoker=footer.index, disease="sick").to_csv(index=False, header=False)
    table = read(saved(ROWS.to_csv(index=False) + footer + "41,99.5,False,dead\n")).train.x
    assert table.column("age").numbers.tolist() == [*ROWS.age, 41]


@pytest.mark.parametrize(
    "last",
    [
        "55,160.5,False,dead",
        "55,160.5,False,average",
        "55,160.5,Total,sick",
        f"{AGE * 0.9:.0f},{PRESSURE * 1.1:.1f},False,dead",
        f"{ROWS.age.mean():.2f},{ROWS.pressure.mean():.2f},,sick",
    ],
    ids=["a rare class", "a grade", "a surgery", "an outlier", "imputed means"],
)
def test_a_row_that_only_looks_like_a_summary_stays(saved, last):
    assert len(read(saved(ROWS.to_csv(index=False) + last + "\n")).train) == 61


def test_small_counts_that_add_up_by_chance_stay(saved):
    visits = [1, 1, 1, 1, 4, *range(55)]
    rows = pd.DataFrame({"visits": visits, "days": visits, "disease": ROWS.disease})
    assert len(read(saved(rows.to_csv(index=False))).train) == 60


@pytest.mark.parametrize(
    ("cells", "expected", "said"),
    [
        (["45%", "50", "55"], [45, 50, 55], "percent sign"),
        (["45%", "50%", "55"], [0.45, 0.5, 0.55], "percent sign"),
        (["45%", "0.5", "0.55"], [0.45, 0.5, 0.55], ""),
        (["2,5", "3.5", "4.25"], [2.5, 3.5, 4.25], "both decimal marks"),
        (["2,5", "3,5", "4.25"], [2.5, 3.5, 4.25], "both decimal marks"),
    ],
)
def test_a_column_written_in_two_ways(saved, cells, expected, said):
    found = read(saved(ROWS.assign(dose=cells * 20).to_csv(index=False)))
    assert found.train.x.column("dose").numbers.tolist() == pytest.approx(expected * 20)
    assert said in "".join(found.notes) and bool(said) == bool(found.notes)


@pytest.mark.parametrize("code", [9999, -99, -1, 888, 999.9])
def test_a_code_for_a_gap_is_named_with_its_option(code):
    rows = ROWS.assign(pressure=ROWS.pressure.mask(ROWS.index % 10 == 0, code))
    assert f"--missing 'pressure={code}'" in notes(rows)
    assert not notes(rows, missing=[f"pressure={code}"])


def test_ordinary_columns_have_no_codes_for_gaps():
    rng = np.random.default_rng(0)
    for size in (20, 100, 1000) * 10:
        columns = rng.normal(50, 20, size), rng.lognormal(3, 1, size), rng.poisson(2, size)
        assert not [code for own in columns for code in gap_codes(own.round().astype(float))]


@pytest.mark.parametrize("suffix", ["dta", "sav", "zsav"])
def test_value_labels_stand_for_their_codes(tmp_path, suffix):
    path, coded = tmp_path / f"a.{suffix}", ROWS.assign(smoker=ROWS.smoker * 1)
    coded["disease"] = np.where(ROWS.disease == "sick", 1, 2)
    labels = {"variable_value_labels": {"disease": {1: "sick", 2: "healthy"}}}
    if suffix == "dta":
        pyreadstat.write_dta(coded, path, **labels)
    else:
        pyreadstat.write_sav(coded, path, compress=suffix == "zsav", **labels)
    assert read(path).classes == ["healthy", "sick"]
    assert_same_rows(prepared(path), prepared(ROWS))
    path.write_bytes(path.read_bytes()[:300])
    with pytest.raises(InputError, match="cannot be read as a S"):
        read(path)


def test_spss_declares_missing_values_and_may_label_only_a_few(tmp_path):
    rows = ROWS.assign(smoker=ROWS.smoker * 1)
    rows.loc[0, "age"], rows.loc[1, "pressure"] = 999, 888
    about = {"missing_ranges": {"age": [999]}, "variable_value_labels": {"pressure": {888: "lost"}}}
    pyreadstat.write_sav(rows, tmp_path / "a.sav", **about)
    found = read(tmp_path / "a.sav")
    assert np.isnan(found.train.x.column("age").numbers).tolist() == [True] + [False] * 59
    assert "888 is lost" in found.notes[0] and "--missing 'pressure=888'" in found.notes[0]


def test_a_sas_transport_file(tmp_path):
    pyreadstat.write_xport(ROWS.assign(smoker=ROWS.smoker * 1), tmp_path / "a.xpt")
    assert_same_rows(prepared(tmp_path / "a.xpt"), prepared(ROWS))


def test_an_enormous_cell_is_refused(saved, monkeypatch):
    monkeypatch.setattr(limits, "LINE_CHARACTERS", 1000)
    with pytest.raises(InputError, match="1,000 characters"):
        read(saved(ROWS.to_csv(index=False) + f"1,2,{'x' * 2000},sick\n"))


def test_a_test_set_that_repeats_training_rows():
    other = patients(60, 1).rename(columns={"blood pressure": "pressure"})[ROWS.columns]
    assert not notes(ROWS, test=other)
    assert "15 of the 75 rows of test are also" in notes(ROWS, test=pd.concat([other, ROWS[:15]]))
    few = ["smoker", "disease"]  # rows this short repeat by chance
    assert not read(ROWS[few], test=other[few]).notes


def test_a_test_set_from_no_known_site():
    assert "names no sites" in notes(patients(), patients(seed=1), test=patients(seed=2))


def test_arrays_with_empty_classes_or_large_values(run):
    x = np.random.default_rng(0).integers(30_000, size=(30, 4, 4), dtype=np.uint16)
    result = run(data={"x": x, "y": np.array([0, 2, 5] * 10)}, clients=2, rounds=1)
    said = "\n".join(result.summary.notes)
    assert "No row has the class 1, 3, 4" in said and "--normalize" in said


@pytest.mark.parametrize(
    "options", [{"lr": 1e39}, {"weight_decay": 1e39}, {"method": "fedprox", "param": {"mu": 1e39}}]
)
def test_a_factor_beyond_single_precision_diverges(run, options):
    result = run(data=ROWS, label="disease", clients=2, rounds=1, engine="serial", **options)
    assert result.status == "diverged"


def test_quiet_prints_warnings_and_no_progress(capsys):
    for progress in (Progress(quiet=True), Progress(silent=True)):
        progress.say("60 rows")
        progress.warn("A leak.")
    assert capsys.readouterr().err == "A leak.\n"


def test_a_diagnosis_names_wide_columns_and_simulated_sites(tmp_path, monkeypatch):
    monkeypatch.setattr("unskew.api.diagnose.publish_diagnosis", lambda *_: None)
    values = np.random.default_rng(0).normal(size=(80, 520))
    values[40:, 77] += 9
    rows = pd.DataFrame(values).add_prefix("g").assign(y=[0, 1] * 40, ward=[0] * 40 + [1] * 40)
    found = unskew.diagnose(data=rows, label="y", site="ward", out=tmp_path / "a", quiet=True)
    assert found.feature_skew.differences[0].name == "g77"
    assert "simulated" not in "".join(found.summary.notes)
    found = unskew.diagnose(data=ROWS, label="disease", clients=2, out=tmp_path / "b", quiet=True)
    assert "sites are simulated" in found.summary.notes[0]


def test_odd_labels_are_named(saved):
    assert "'Median' in row 62" in notes(saved(ROWS.to_csv(index=False) + "50,110,,Median\n"))
    assert "--missing 'disease=9'" in notes(ROWS.assign(disease=[0, 1, 0, 1, 9] * 12))


def test_one_repeated_row_counts_where_chance_cannot_explain_it():
    test = pd.concat([patients(40, 1), patients(60)[:1]])
    assert "1 of the 41 rows" in notes(patients(60), test=test)


def test_a_test_set_written_in_another_way():
    train, test = patients(60).assign(sex=[0, 1] * 30), patients(60, 1).assign(sex=[1, 2] * 30)
    said = notes(train, test=test.assign(age=test.age * 12, city="Oslo"))
    assert "--recode 'test/sex:2=NEW'" in said and "--recode 'test/city:Oslo=NEW'" in said
    assert "'age' of test, the values are about" in said
    assert not notes(train, test=test, recode=["test/sex:1=0", "test/sex:2=1"])


def test_empty_data_is_not_the_folder_of_the_config(tmp_path):
    (tmp_path / "a.toml").write_text('data = ""\n')
    with pytest.raises(InputError, match="'data' is empty"):
        unskew.run(tmp_path / "a.toml", out=tmp_path / "out")
