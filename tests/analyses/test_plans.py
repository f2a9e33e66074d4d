"""`describe` and `estimate` as whole studies: in one place, at real sites, and from the command."""

import re

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from typer.testing import CliRunner

import unskew
from tests.analyses.trial import CODEBOOK, at_real_sites, summary_of, trial
from unskew.cli.main import app
from unskew.core.errors import InputError
from unskew.deployment.site_process.policy import Policy
from unskew.options.sites import JoinOptions

FORMULA = "died ~ age + sex + treated"
SURVIVAL = {"time": "days", "event": "died"}


def command(name, **options):
    words = [word for key, value in options.items() for word in (f"--{key}", str(value))]
    return CliRunner().invoke(app, [name, *words])


@pytest.fixture
def codebook(tmp_path):
    (tmp_path / "codebook.toml").write_text(CODEBOOK)
    return tmp_path / "codebook.toml"


@pytest.mark.parametrize("masked", [True, False])
@pytest.mark.parametrize(
    "options",
    [
        {"formula": FORMULA, "by_site": True},
        {"formula": "pressure ~ center(age) + stage", "site_effect": "random"},
        {"formula": "age + treated", **SURVIVAL, "where": "age >= 40"},
    ],
)
def test_real_sites_give_the_estimates_of_files_in_one_place(estimate, tmp_path, options, masked):
    here = estimate(table=trial(), **options)
    study = at_real_sites(tmp_path, trial())
    served = study.serve(**options, secure_aggregation=None if masked else False)
    np.testing.assert_allclose(served.params, here.params, atol=1e-7)
    np.testing.assert_allclose(served.cov_params(), here.cov_params(), rtol=1e-5, atol=1e-10)
    assert bool(study.released() & {"regression sums", "flow", "term counts"}) != masked


def test_with_a_codebook_nothing_but_the_terms_leaves_a_site_unmasked(tmp_path, codebook):
    study = at_real_sites(tmp_path, trial())
    found = study.serve(formula=FORMULA, schema=codebook)
    pooled = smf.logit("died ~ age + C(sex, Treatment('M')) + treated + site", trial()).fit(disp=0)
    assert found.params["sex[T.F]"] == pytest.approx(pooled.params.iloc[1])  # M is listed first
    assert study.released() == {"terms"}
    assert summary_of(found)["cost"]["round_trips"] <= 5
    statement = (found.folder / "privacy.md").read_text()
    assert "gradient and Hessian" in statement and "simulation" not in statement


@pytest.mark.parametrize("by", [None, "sex", "treated"])
def test_with_a_codebook_describe_takes_two_exchanges(tmp_path, codebook, by):
    study = at_real_sites(tmp_path, trial())
    found = study.serve(describe=True, schema=codebook, by=by, **SURVIVAL)
    asked = [entry for entry in study.log if entry.site == 0 and getattr(entry.request, "data", 0)]
    assert summary_of(found)["cost"]["round_trips"] == len(asked) == 2
    ages = found.table1.query("column == 'age' and group == 'all'")
    assert ages["mean"].item() == pytest.approx(trial().age.mean())


def test_one_plan_may_ask_for_both(tmp_path, codebook):
    plan = tmp_path / "plan.toml"
    plan.write_text(
        f'describe = true\nformula = "{FORMULA}"\nschema = "codebook.toml"\nby = "sex"\n'
    )
    found = at_real_sites(tmp_path, trial()).serve(config=plan)
    files = {file.name for file in found.folder.iterdir()}
    assert {"table1.csv", "coefficients.csv", "covariance.csv", "report.html"} <= files
    assert summary_of(found)["n"] == 300
    # Each command takes its own part of the plan.
    here = {"data": trial(), "site": "site", "quiet": True}
    described = unskew.describe(plan, out=tmp_path / "described", **here)
    estimated = unskew.estimate(plan, out=tmp_path / "estimated", **here)
    pd.testing.assert_frame_equal(described.table1, found.description.table1)
    pd.testing.assert_series_equal(estimated.params, found.params)


def test_the_codebook_decides_the_columns_and_their_levels(estimate, codebook):
    with pytest.raises(InputError, match="The codebook has no column 'pressure'"):
        estimate("died ~ pressure", trial(), schema=codebook)
    with pytest.raises(InputError, match="have 'X', and the study knows only M, F. Rows 1"):
        estimate(FORMULA, trial().replace({"sex": {"F": "X"}}), schema=codebook)
    with pytest.raises(InputError, match="No site has a column 'dead'"):
        estimate("dead ~ age", trial(), schema=codebook)


@pytest.mark.parametrize("has_codebook", [False, True])
def test_a_column_goes_by_its_name_even_if_that_is_a_number(has_codebook, estimate, codebook):
    options = {"event": "died", "schema": codebook if has_codebook else None}
    with pytest.raises(InputError, match="--time takes a column's name and not its number"):
        estimate("age + treated", trial(), time="2", **options)
    numbered = estimate("age", trial().rename(columns={"days": "30"}), time="30", **options)
    assert numbered.params.equals(estimate("age", trial(), time="days", **options).params)


def test_a_site_that_lacks_a_column_is_named_in_a_note_by_its_number_only(tmp_path, codebook):
    study = at_real_sites(tmp_path, trial())
    study.demands_of["c"] = {"drop": "age"}
    found = study.serve(formula=FORMULA, schema=codebook)
    assert found.nobs == 200
    assert any("'age' at 1 of 3 sites" in note for note in found.notes)


def test_yes_and_no_are_one_pair_of_levels_however_a_site_writes_them(estimate):
    table = trial()
    words = {"a": ("N", "Y"), "b": ("no", "yes"), "c": ("N", "Y")}
    table["worded"] = [
        words[site][value] for site, value in zip(table.site, table.treated, strict=True)
    ]
    worded, coded = (estimate(f"died ~ {name}", table) for name in ("worded", "treated"))
    assert list(worded.params.index) == ["worded[T.Y]"]
    assert worded.params.iloc[0] == pytest.approx(coded.params.iloc[0])


def test_a_column_that_the_model_does_not_use_cannot_stop_it(estimate):
    table = trial().assign(weight=["70 kg", "154 lb", *range(298)])
    assert estimate(FORMULA, table).nobs == 300


def test_a_column_of_names_is_neither_described_nor_a_term(estimate, tmp_path):
    table = trial().assign(name=[f"Zq {number}" for number in range(300)])
    with pytest.raises(InputError, match="'name', which looks like an identifier"):
        estimate("died ~ name", table)
    found = unskew.describe(table, site="site", out=tmp_path / "described", quiet=True)
    assert "name" not in set(found.table1.column)


def test_a_first_row_that_may_be_a_patient_never_leaves_as_the_header(tmp_path):
    study = at_real_sites(tmp_path, trial())
    rows = pd.DataFrame({"name": ["Zqname", *map(str.upper, "abcdefghijklmnopqrst")]})
    rows = rows.assign(town=["Zqtown", *["Bern", "Chur"] * 10], job=["Zqjob", *["a", "b"] * 10])
    rows.assign(sex=np.resize(["F", "M"], 21)).to_csv(study.files[0], index=False, header=False)
    with pytest.raises(InputError, match="site a stopped"):
        study.serve(describe=True)
    assert not any(re.search(b"Zq(name|town|job)", entry.raw) for entry in study.log)
    assert any("--header none" in line for line in study.said)


@pytest.mark.parametrize(
    ("joining", "message"),
    [
        ({"accept": "fedavg"}, "joined with --accept"),
        ({"accept": "describe"}, "has not accepted"),
        ({"classes": "0,1"}, "joined with --classes"),
        ({"require_noise": True}, "--require-noise"),
    ],
)
def test_a_site_takes_part_only_in_what_its_operator_allows(tmp_path, codebook, joining, message):
    study = at_real_sites(tmp_path, trial(), **joining)
    with pytest.raises(InputError, match=message):
        study.serve(formula=FORMULA, schema=codebook)
    assert study.released() == {"terms"}


def test_a_site_that_restarts_at_any_moment_changes_nothing(tmp_path, codebook):
    study = at_real_sites(tmp_path, trial())
    calm = study.serve("calm", formula=FORMULA, schema=codebook)
    moments = iter(range(10**6))
    study.kill = lambda exchange, moment: "site" if next(moments) % 19 == 10 else None
    pd.testing.assert_series_equal(
        study.serve(formula=FORMULA, schema=codebook).params, calm.params
    )
    assert study.kills > 2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"describe": True, "method": "glm"}, "study of their own"),
        ({"where": "age > 18", "method": "glm"}, "--where belongs to --describe or --formula"),
        ({"describe": True, "by_site": True}, "--by-site belongs to a regression"),
        ({"formula": FORMULA, "by": "sex"}, "--by belongs to describe"),
        ({"formula": FORMULA, "min_sites": 2}, "need every site"),
        ({"formula": "died ~ exec('1')"}, "not allowed"),
    ],
)
def test_a_faulty_plan_is_refused_before_any_site_is_asked(tmp_path, options, message):
    study = at_real_sites(tmp_path, trial())
    with pytest.raises(InputError, match=message):
        study.serve(**options)
    assert not study.log


def test_the_commands_write_their_files_and_never_overwrite_results(tmp_path):
    trial().to_csv(data := tmp_path / "trial.csv", index=False)
    common = {"data": data, "site": "site"}
    described = command(
        "describe", by="sex", times="30,90", out=tmp_path / "d", **common, **SURVIVAL
    )
    assert described.exit_code == 0, described.output
    assert {30, 90} <= set(pd.read_csv(tmp_path / "d" / "survival.csv").time)
    options = {"formula": FORMULA, "family": "Binomial", "out": tmp_path / "e", **common}
    assert "Odds ratio" in command("estimate", **options).output
    again = command("estimate", **options)
    assert again.exit_code == 2 and "already holds results" in again.output
    repeated = unskew.estimate(tmp_path / "e" / "config.toml", out=tmp_path / "again", quiet=True)
    stored = pd.read_csv(tmp_path / "e" / "coefficients.csv", index_col="term")
    np.testing.assert_allclose(repeated.params, stored.estimate)


@pytest.mark.slow
def test_a_rehearsal_runs_both_with_real_processes(estimate, tmp_path):
    from unskew.api.serve import rehearse

    files = at_real_sites(tmp_path, trial()).files
    found = rehearse(data=files, describe=True, formula=FORMULA, out=tmp_path / "out", quiet=True)
    np.testing.assert_allclose(found.params, estimate(FORMULA, trial()).params, atol=1e-7)
    assert "regression sums" in (tmp_path / "out-sites/states/a/audit.jsonl").read_text()


def test_a_value_that_is_rare_at_one_site_makes_no_level_of_its_own(tmp_path):
    table = trial()
    table["outcome"] = np.where(table.died == 1, "dead", "alive")
    table.loc[(table.site == "c") & (table.index > 9), "outcome"] = "alive"
    assert 0 < ((table.site == "c") & (table.outcome == "dead")).sum() < 5
    found = at_real_sites(tmp_path, table).serve(formula="outcome ~ treated", describe=True)
    assert summary_of(found)["events"] == (table.outcome == "dead").sum()
    assert "(other)" not in set(found.description.table1.level)


def test_a_few_other_words_among_yes_and_no_do_not_stop_a_study(estimate):
    table = trial().assign(worded=lambda rows: rows.treated.map({0: "N", 1: "Y"}))
    table.loc[:1, "worded"] = "Zqperhaps"
    found = estimate("died ~ worded", table)
    assert list(found.params.index) == ["worded[T.Y]"] and "analysed with 'N'" in found.notes[0]


def test_a_line_of_dashes_is_no_participant(tmp_path):
    header, *lines = trial().to_csv(index=False).splitlines()
    (tmp_path / "trial.csv").write_text("\n".join([header, ",-,,,-,-,-,-", *lines]))
    found = unskew.describe(
        data=tmp_path / "trial.csv", site="site", out=tmp_path / "d", quiet=True
    )
    assert found.nobs == 300 and set(found.table1.group) == {"all", *"abc"}


def test_a_site_that_accepts_only_analyses_is_not_told_of_training():
    only, anything = (Policy(JoinOptions.of({"accept": names})) for names in ("describe", None))
    assert "Table 1" in only.disclosure() and "regression" not in only.disclosure()
    assert {"replies", "gain"} <= {r.name for r in {*anything.releases} - {*only.releases}}


def test_a_level_such_as_none_that_the_codebook_lacks_is_not_taken_for_missing(estimate, codebook):
    table = trial()
    table.loc[:49, "stage"] = "None"
    with pytest.raises(InputError, match="have 'None', .* --missing 'stage=None'"):
        estimate("died ~ stage", table, schema=codebook)
    assert estimate("died ~ stage", table, schema=codebook, missing="stage=None").nobs == 250


@pytest.mark.parametrize("train", [unskew.run, unskew.compare, unskew.diagnose])
def test_training_does_not_ignore_inclusion_criteria(train):
    with pytest.raises(InputError, match="'where' belongs to `unskew describe`"):
        train(data=trial(), label="died", where="age > 50")
