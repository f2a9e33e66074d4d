"""`check` finds what is planted in a file and nothing in a clean one, and `join` holds to it."""

import datetime
import json
import os
import shlex
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import tomli_w
from typer.testing import CliRunner

import unskew
from tests.helpers import REAL_DATA, needed
from tests.privacy.in_process import Study
from unskew.api.serve import rehearse
from unskew.api.statistics import statistics
from unskew.cli.main import app
from unskew.deployment.messages import SiteFailure
from unskew.deployment.site_process.file_check import FAILED

COLUMNS = {
    "age": {"low": 18, "high": 110},
    "sbp": {"low": 60, "high": 300},
    "sex": {"categories": ["F", "M"]},
    "delay": {"low": 0, "high": 48},
    "smoker": {"low": 0, "high": 1},
}
COX = {"describe": True, "formula": "age + sbp + sex", "time": "time", "event": "event"}
TRAINING = {"method": "fedavg", "label": "outcome", "rounds": 1, "model": "logreg"}
ROWS = 160


def patients(rows=ROWS, seed=0):
    rng = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "age": rng.integers(40, 95, rows),
            "sbp": rng.normal(155, 25, rows).clip(80, 260).round(),
            "sex": rng.choice(["F", "M"], rows),
            "delay": rng.integers(1, 49, rows),
            "smoker": rng.integers(0, 2, rows),
            "time": rng.integers(1, 181, rows),
            "event": rng.integers(0, 2, rows),
            "outcome": rng.choice(["poor", "good"], rows),
        }
    )


def planted(column, value, rows=8, table=None):
    table = patients() if table is None else table
    return table.assign(**{column: [*[value] * rows, *table[column][rows:]]})


def in_kpa(table, rows=ROWS):
    return table.assign(sbp=table.sbp.mask(table.index < rows, (table.sbp / 7.5).round(1)))


def write_codebook(folder, columns=COLUMNS, **rest):
    book = {"classes": ["poor", "good"], "columns": columns, **rest}
    (folder / "codebook.toml").write_text(tomli_w.dumps(book))
    return folder / "codebook.toml"


@pytest.fixture
def check(tmp_path):
    def checked(table, plan=COX, columns=COLUMNS, config=None, **options):
        schema = {"schema": write_codebook(tmp_path, columns).name} if columns else {}
        (tmp_path / "plan.toml").write_text(tomli_w.dumps(plan | schema))
        table.to_csv(tmp_path / "north.csv", index=False)
        data, out = tmp_path / "north.csv", tmp_path / "check"
        return unskew.check(tmp_path / "plan.toml", config, data=data, out=out, **options)

    return checked


def found(findings):
    return {(finding.column, finding.kind, finding.rows) for finding in findings}


def test_every_planted_problem_is_reported_at_once_and_the_command_fails(check, tmp_path):
    table = in_kpa(planted("age", 999)).assign(delay=0)
    check(table.assign(sex=table.sex.map({"F": "female", "M": "<b>male</b>"})))
    words = ["check", tmp_path / "plan.toml", "--data", tmp_path / "north.csv"]
    done = CliRunner().invoke(app, [*map(str, words), "--out", str(tmp_path / "check")])
    record = json.loads((tmp_path / "check/check.json").read_text())
    assert done.exit_code == 2 and record["rows"] == ROWS
    assert {(p["column"], p["kind"], p["rows"]) for p in record["problems"]} == {
        ("age", "out_of_range", 8),
        ("sbp", "other_unit", ROWS),
        ("sex", "unknown_level", ROWS),
        ("delay", "constant", ROWS),
    }
    assert record["problems"][0]["examples"] == [2, 3, 4, 5, 6]
    assert "--missing 'age=999'" in done.output and 'missing = ["age=999"]' in done.output
    assert "kPa" in done.output and "What would leave this site" in done.output
    page = (tmp_path / "check/report.html").read_text()
    assert "&lt;b&gt;male" in page and "<b>male" not in page and "Masked" in page
    if os.name == "posix":
        paths = [tmp_path / "check", *(tmp_path / "check").iterdir()]
        assert not any(path.stat().st_mode & 0o077 for path in paths)


@pytest.mark.parametrize("plan", [COX, TRAINING], ids=["analysis", "training"])
def test_the_suggested_flags_and_the_suggested_lines_both_mend_the_file(plan, check, tmp_path):
    table = planted("delay", "not done", 3, planted("age", 999)).rename(columns={"sbp": "BP sys"})
    table["sex"] = table.sex.map({"F": "Woman", "M": "man"})
    table["event"] = table.event.map({0: "alive", 1: "dead"})
    table["outcome"] = table.outcome.replace({"good": "g"})
    result = check(table, plan)
    assert len(result.problems) == 5
    flags = [word for p in result.problems for option in p.options for word in shlex.split(option)]
    words = ["check", tmp_path / "plan.toml", "--data", tmp_path / "north.csv", *flags]
    assert (
        CliRunner().invoke(app, [*map(str, words), "--out", str(tmp_path / "again")]).exit_code == 0
    )
    lines = str(result).partition("each once:\n")[2].splitlines()[:-1]
    (tmp_path / "site.toml").write_text("\n".join(lines))
    assert check(table, plan, config=tmp_path / "site.toml").passed


@pytest.mark.parametrize(
    "entry",
    [
        {"low": 60, "high": 300},
        {"low": 0, "high": 400},
        {"high": 300},
        {"mean": 150, "deviation": 30},
        {"mean": 150, "deviation": 30, "low": 0, "high": 300},
        {"unit": "mmHg"},
        {},
    ],
    ids=str,
)
def test_kilopascals_and_codes_are_found_under_any_entry(entry, check):
    columns = COLUMNS | {"sbp": entry}
    assert check(patients(), columns=columns).passed
    for rows in (ROWS, 120, 30):
        (problem,) = check(in_kpa(patients(), rows), columns=columns).problems
        assert (problem.column, problem.kind, problem.rows) == ("sbp", "other_unit", rows)
        assert "multiply them by 7.501" in problem.advice
    (problem,) = check(planted("sbp", 999), columns=columns).problems
    assert (problem.rows, problem.options) == (8, ("--missing 'sbp=999'",))


def test_a_unit_is_found_in_a_column_whose_name_says_nothing(check):
    plan, table = {"describe": True}, in_kpa(patients()).rename(columns={"sbp": "v7"})
    for entry in ({"low": 60, "high": 300}, {"mean": 150, "deviation": 30}):
        (problem,) = check(table, plan, {"v7": entry}).problems
        assert problem.kind == "other_unit" and "Multiplying by 7.5 would fit" in problem.advice
    wide = {"v7": {"low": 0, "high": 300}}
    assert found(check(table, plan, wide).remarks) == {("v7", "other_unit", ROWS)}
    part = in_kpa(patients(), 40).rename(columns={"sbp": "v7"})
    assert found(check(part, plan, wide).problems) == {("v7", "other_unit", 40)}
    assert check(in_kpa(patients()), plan, {"sbp": {"unit": "kPa"}}).passed


@pytest.mark.parametrize(
    ("table", "plan", "problem"),
    [
        (planted("age", "old", 2), COX, ("age", "not_a_number", 2)),
        (planted("time", -1, 3), COX, ("time", "negative_time", 3)),
        (planted("event", 2, 4), COX, ("event", "event_code", 4)),
        (planted("outcome", "fair", 1), TRAINING, ("outcome", "unknown_label", 1)),
        (planted("sex", "unknown", 6), COX, ("sex", "unknown_level", 6)),
        (patients().assign(delay=None), COX, ("delay", "empty", ROWS)),
        (patients().assign(smoker=0), TRAINING, ("smoker", "constant", ROWS)),
        (patients(12).assign(delay=0), COX, ("delay", "constant", 12)),
        (patients(12).assign(sbp=0), COX, ("sbp", "constant", 12)),
        (patients().drop(columns="outcome"), TRAINING, ("outcome", "missing_column", ROWS)),
        (patients(), COX | {"group": "bed"}, ("bed", "missing_column", ROWS)),
        (patients().assign(mrn=np.arange(ROWS) // 2), COX, ("mrn", "repeating_identifier", ROWS)),
        (patients(4), COX, ("", "too_few_people", 4)),
        (patients(5), TRAINING, ("", "too_few_people", 5)),
    ],
    ids=lambda value: value[1] if isinstance(value, tuple) else "",
)
def test_each_kind_of_problem(table, plan, problem, check):
    assert found(check(table, plan).problems) == {problem}


def test_dates_are_held_to_their_bounds(check):
    entry = {"admitted": {"date": True, "low": datetime.date(2020, 1, 1), "high": "2020-12-31"}}
    table = patients().assign(admitted=pd.date_range("2020-01-01", periods=ROWS).astype(str))
    assert check(table, {"describe": True}, entry).passed
    table = planted("admitted", "2020-02-31", 1, planted("admitted", "1900-01-01", 3, table))
    problems = check(table, {"describe": True}, entry).problems
    assert found(problems) == {("admitted", "not_a_date", 1), ("admitted", "out_of_range", 2)}
    assert check(table, {"describe": True}, entry, missing="2020-02-31,1900-01-01").passed


def test_a_row_of_units_is_to_be_deleted(check):
    table = planted("sbp", "mmHg", 1, planted("age", "years", 1))
    problems = check(table).problems
    assert [problem.examples for problem in problems] == [(2,), (2,)]
    assert all("delete it" in problem.advice and not problem.options for problem in problems)


def test_what_is_ordinary_at_a_small_site_is_a_remark(check):
    result = check(patients(100).assign(smoker=0, sex="F"))
    assert result.passed
    assert found(result.remarks) == {("smoker", "constant", 100), ("sex", "constant", 100)}
    rare = COLUMNS | {"smoker": {"mean": 0.01, "deviation": 0.1}, "delay": {"optional": True}}
    assert check(patients().assign(smoker=0, delay=None), columns=rare).passed


def test_an_outlier_that_no_bound_judges_is_a_remark(check):
    result = check(planted("age", 730, 1), columns=COLUMNS | {"age": {"mean": 70, "deviation": 12}})
    assert result.passed and found(result.remarks) == {("age", "out_of_range", 1)}


def test_only_a_plausible_column_is_offered_for_a_missing_one(check):
    table = patients().rename(columns={"sex": "gender", "age": "stage"})
    problems = {problem.column: problem.options for problem in check(table).problems}
    assert problems == {"sex": ("--rename 'gender=sex'",), "age": ()}


def test_rows_that_the_column_s_own_criteria_exclude_are_no_problem(check):
    table = planted("age", 15)
    assert check(table, COX | {"where": "age >= 18 and sex == 'F'"}).passed
    others = check(table, COX | {"where": "delay > 100"})
    assert found(others.problems) == {("age", "out_of_range", 8)}


def test_allow_covers_one_column_or_kind_and_only_what_a_study_can_use(check):
    table = planted("sex", "X", 2, planted("age", 115)).assign(delay=0)
    everything = {"age", "sex", "delay"}
    for allow, left in [
        ("age:constant", everything),
        ("age:out_of_range", everything - {"age"}),
        ("age,delay,sex", {"sex"}),
    ]:
        assert {problem.column for problem in check(table, allow=allow).problems} == left


def test_a_plan_without_a_codebook_gets_the_checks_that_need_none(check):
    assert check(patients().assign(hospital="north", unused=None), columns=None).passed
    table = planted("time", -1, 2, planted("age", 999)).drop(columns="sex")
    assert found(check(table, columns=None).problems) == {
        ("age", "missing_code", 8),
        ("time", "negative_time", 2),
        ("sex", "missing_column", ROWS),
    }


def test_the_plan_s_edits_for_this_site_apply_under_its_name(check):
    plan, table = COX | {"rename": ["south/rr=sbp"]}, patients().rename(columns={"sbp": "rr"})
    assert "check again with --name" in str(check(table, plan))
    assert check(table, plan, name="south").passed


def test_a_dropped_column_is_not_looked_at_and_only_a_model_needs_it(check):
    table, absent = planted("age", 999), {("age", "missing_column", ROWS)}
    analysis = check(table, drop="age")
    assert analysis.passed and found(analysis.remarks) == absent
    assert found(check(table, TRAINING, drop="age").problems) == absent


def test_what_stops_the_reading_is_a_problem_too(check):
    table = patients().rename(columns={"event": "censored"})
    (problem,) = check(table, COX | {"event": "censored"}).problems
    assert problem.kind == "unreadable" and "1 may mark a censored row" in problem.text


def test_a_mistake_in_the_plan_is_not_blamed_on_the_file(check):
    with pytest.raises(
        unskew.InputError, match=r"coordinator to mend\. The codebook has no column"
    ):
        check(patients(), {"formula": "age ~ pulse"})


def test_a_folder_with_other_files_is_left_alone(check, tmp_path):
    (tmp_path / "check").mkdir()
    (tmp_path / "check/report.html").write_text("a study's")
    with pytest.raises(unskew.InputError, match="already holds other files"):
        check(patients())


def test_it_needs_no_sites_extra_and_runs_no_code_of_the_plan(check, tmp_path):
    (tmp_path / "net.py").write_text("raise SystemExit('the code ran')")
    check(patients(), TRAINING | {"model": "net.py:Net", "method": "net.py:Own"})
    script = (
        "import sys; sys.modules['cryptography'] = sys.modules['grpc'] = None\n"
        "from unskew.cli.main import main; main()"
    )
    words = [sys.executable, "-c", script, "check", "plan.toml", "--data", "north.csv"]
    done = subprocess.run(words, cwd=tmp_path, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0 and "The file fits the plan" in done.stdout, done.stderr


def test_large_and_small_countries_of_the_stroke_trial_raise_no_alarm(check):
    trial = pd.read_csv(needed(REAL_DATA / "multisite/ist-survival.csv"))
    words = trial.drop(columns="site").select_dtypes(exclude="number")
    columns = {name: {"categories": sorted(words[name].dropna().unique())} for name in words}
    columns |= {"age": {"low": 16, "high": 110}, "sbp": {"low": 0, "high": 300}}
    columns |= {"delay_hours": {"low": 0, "high": 48}}
    has_constant = trial.groupby("site").nunique().eq(1).any(axis=1)
    for country in ["POLA", "SWED", *has_constant.index[has_constant][:3]]:
        assert not check(trial[trial.site == country], columns=columns).problems, country


def study_of(folder, tables, **demands):
    files = [folder / f"{name}.csv" for name in "abc"]
    for file, table in zip(files, tables, strict=True):
        table.to_csv(file, index=False)
    return Study(folder, (30, 30, 30), files=files, **demands)


def told(study):
    return {entry.answer.reason for entry in study.log if isinstance(entry.answer, SiteFailure)}


def test_a_site_that_fails_takes_no_part_until_it_is_mended(tmp_path):
    study = study_of(tmp_path, [planted("age", 999), patients(seed=1), patients(seed=2)])
    plan = {"formula": "outcome ~ age", "schema": write_codebook(tmp_path)}
    with pytest.raises(unskew.InputError, match="does not pass the check"):
        study.serve(**plan)
    assert told(study) == {FAILED} and "age" not in FAILED
    assert all(isinstance(entry.answer, SiteFailure) for entry in study.log if entry.site == 0)
    assert "--missing 'age=999'" in "".join(study.shown_at["a"])
    study.demands_of["a"] = {"missing": ["age=999"]}
    assert study.serve(**plan).nobs == 3 * ROWS - 8


@pytest.mark.parametrize(
    "plan", [TRAINING | {"label": "dead"}, {"describe": True, "formula": "outcome ~ dead"}]
)
def test_the_coordinator_hears_of_a_mistyped_column_without_a_codebook_too(plan, tmp_path):
    with pytest.raises(unskew.InputError, match="Its file has no column 'dead'. Correct the plan"):
        study_of(tmp_path, [patients()] * 3).serve(**plan)


def test_the_coordinator_hears_the_same_whatever_bound_fails(tmp_path):
    study = study_of(tmp_path, [patients()] * 3)
    for name, high in (("age", 93), ("age", 20), ("sbp", 200)):
        schema = write_codebook(tmp_path, COLUMNS | {name: {"high": high}})
        with pytest.raises(unskew.InputError):
            study.serve(f"{name}-{high}", describe=True, schema=schema)
    assert told(study) == {FAILED}


def test_a_site_whose_limits_bar_a_plan_does_not_tell_whether_its_file_fits(tmp_path):
    study = study_of(tmp_path, [planted("age", 999)] * 3, require_noise=True)
    with pytest.raises(unskew.InputError):
        study.serve(describe=True, schema=write_codebook(tmp_path))
    assert FAILED not in told(study)


def test_a_private_study_stops_for_nothing_that_one_row_could_change(tmp_path):
    table = planted("sex", "X", 1, planted("age", 999)).assign(delay=None)
    study = study_of(tmp_path, [table, patients(), patients()])
    study.statistics(label="outcome", epsilon=1, schema=write_codebook(tmp_path))
    assert not told(study)
    assert "8 rows have 999" in "".join(study.shown_at["a"])


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (planted("age", 999), "8 rows have 999.*--missing 'age=999'"),
        (in_kpa(patients()), "look like kPa"),
        (planted("sex", "male"), "--recode 'sex:male=M'"),
        (patients().assign(sbp=0), "All its 160 values are 0"),
    ],
    ids=["code", "unit", "level", "zeros"],
)
def test_files_in_one_place_are_held_to_the_codebook(table, message, tmp_path):
    given = {"data": table, "schema": write_codebook(tmp_path), "out": tmp_path / "out"}
    for command, options in [
        (unskew.estimate, {"formula": "event ~ age + sbp + sex"}),
        (unskew.describe, {}),
        (unskew.run, TRAINING),
        (unskew.compare, {"label": "outcome"}),
        (rehearse, TRAINING | {"clients": 2}),
    ]:
        with pytest.raises(unskew.InputError, match=message):
            command(**given, **options, quiet=True)


def test_one_site_s_unit_is_found_among_the_others_in_one_file(tmp_path):
    table = in_kpa(patients(1000), 9).assign(site=["small"] * 9 + ["large"] * 991)
    schema = write_codebook(tmp_path, {"sbp": {"low": 0, "high": 300}})
    with pytest.raises(unskew.InputError, match=r"In site small, column 'sbp'.*kPa"):
        unskew.describe(data=table, site="site", schema=schema, out=tmp_path / "out", quiet=True)


def test_a_run_that_was_begun_beyond_the_bounds_goes_on(tmp_path, monkeypatch):
    planted("age", 115).to_csv(tmp_path / "data.csv", index=False)
    given = {"data": tmp_path / "data.csv", "schema": write_codebook(tmp_path), "clients": 2}
    with monkeypatch.context() as earlier_release:
        earlier_release.setattr("unskew.runs.inputs.hold_to_codebook", lambda *_: [])
        first = unskew.run(**given, **TRAINING, out=tmp_path / "out", quiet=True)
    assert unskew.resume(tmp_path / "out", quiet=True).test == first.test


def test_bounds_beside_a_mean_change_neither_the_scale_nor_the_clipping(tmp_path):
    both = {"age": {"low": 0, "high": 100, "mean": 60, "deviation": 10}}
    given = {"data": patients(), "label": "outcome", "schema": write_codebook(tmp_path, both)}
    result = unskew.run(**TRAINING | given, clients=2, out=tmp_path / "run", quiet=True)
    (feature,) = result.summary.inputs["features"]
    assert (feature["mean"], feature["deviation"]) == (60, 10)
    (age,) = statistics(**given, epsilon=1e5, out=tmp_path / "noisy", quiet=True).summary.columns
    assert age.mean == pytest.approx(patients().age.mean(), abs=0.2)
