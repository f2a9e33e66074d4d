"""What a statistician types and keeps in files: declared orders, criteria, and the messages."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

import unskew
from tests.analyses.trial import at_real_sites, trial
from unskew.core.errors import InputError

GRADES = ["mild", "moderate", "bad", "awful"]


def graded():
    table = trial()
    return table.assign(grade=np.random.default_rng(1).choice(GRADES, len(table)))


def assert_like_statsmodels(found, formula, table):
    pooled = smf.logit(f"{formula} + site", table).fit(disp=0)
    pd.testing.assert_series_equal(
        found.params, pooled.params[found.params.index], check_names=False
    )


@pytest.mark.parametrize(
    ("values", "order"),
    [
        (GRADES, GRADES),
        (GRADES, GRADES[::-1]),
        ([1, 2, 3, 4], [4, 1, 2, 3]),
        (["drug", "control"] * 2, ["drug", "control"]),
    ],
)
@pytest.mark.parametrize("in_pieces", [False, True])
def test_a_pandas_category_keeps_its_order_and_is_no_number(estimate, values, order, in_pieces):
    table = graded()
    levels = table.grade.map(dict(zip(GRADES, values, strict=True)))
    table["grade"] = pd.Categorical(levels, order, ordered=in_pieces)
    pieces = [own for _, own in table.groupby("site")]
    found = estimate("died ~ grade", pieces if in_pieces else table)
    assert list(found.params.index) == [f"grade[T.{level}]" for level in order[1:]]
    assert_like_statsmodels(found, "died ~ grade", table)


def test_value_labels_have_the_order_of_their_codes(estimate, tmp_path):
    table = graded().assign(grade=lambda table: table.grade.map(GRADES.index))
    labels = {"grade": dict(enumerate(GRADES)), "died": {0: "went home", 1: "deceased"}}
    table.to_stata(tmp_path / "trial.dta", write_index=False, value_labels=labels)
    found = estimate("died ~ grade", tmp_path / "trial.dta")
    assert list(found.params.index) == [f"grade[T.{level}]" for level in GRADES[1:]]
    pooled = smf.logit("died ~ C(grade) + site", table).fit(disp=0)
    np.testing.assert_allclose(found.params, pooled.params.filter(like="grade"), atol=1e-6)


def test_the_first_arguments_may_be_a_single_term_and_the_data(tmp_path):
    here = {"site": "site", "quiet": True}
    cox = unskew.estimate("age", trial(), time="days", event="died", out=tmp_path / "cox", **here)
    assert list(cox.params.index) == ["age"]
    trial().to_csv(tmp_path / "trial.csv", index=False)
    table1 = unskew.describe(tmp_path / "trial.csv", out=tmp_path / "table1", **here).table1
    assert table1.query("column == 'age' and group == 'all'").n.item() == 300


def test_a_level_that_where_rules_out_is_not_reported_as_rare(estimate, tmp_path):
    where, table = "grade != 'awful'", graded()
    found = estimate("died ~ grade", table, where=where)
    assert_like_statsmodels(found, "died ~ grade", table.query(where))
    assert not found.notes and "merged" not in found.methods
    described = unskew.describe(table, site="site", where=where, out=tmp_path / "table1")
    assert set(described.table1.query("column == 'grade'").level) == set(GRADES) - {"awful"}
    by_grade = unskew.describe(table, site="site", where=where, by="grade", out=tmp_path / "by")
    assert set(by_grade.table1.group) == {"all", *GRADES} - {"awful"}
    table.loc[:1, "grade"] = "odd"
    assert "merged in grade" in estimate("died ~ grade", table, where=where).methods


def test_a_regression_warns_of_a_column_of_sites_that_it_ignores(estimate):
    table = trial().rename(columns={"site": "Hospital"})
    assert "--site Hospital" in estimate("died ~ age", table, site=None).notes[0].replace("'", "")
    assert not estimate("died ~ age", table, site=None, site_effect="none").notes
    assert not estimate("died ~ age + Hospital", table, site=None).notes


def test_a_codebook_needs_no_bounds_for_an_analysis(estimate, tmp_path):
    (tmp_path / "codebook.toml").write_text("[columns]\nage = {}\n")
    options = {"schema": tmp_path / "codebook.toml", "site": "site"}
    assert_like_statsmodels(estimate("died ~ age", trial(), **options), "died ~ age", trial())
    everybody = unskew.describe(trial(), out=tmp_path / "table1", **options).table1.iloc[0]
    assert everybody["median"] == trial().age.median()
    with pytest.raises(InputError, match="give either mean and deviation"):
        unskew.run(data=trial(), label="died", out=tmp_path / "run", **options)


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("died ~ age + empty", {"impute": 2}, "'empty' has no values"),
        ("died ~ age", {"where": "site != 'a'"}, "To leave a site out"),
        ("died ~ age", {"where": "stage != 'rare'"}, r"all '\(other\)'.*--schema"),
        ("died ~ age", {"where": "sex == M"}, "A level goes in 'quotes'"),
        ("died ~ ward", {}, r"ward\[T.own\].*--recode"),
    ],
)
def test_a_refusal_names_a_fix_that_works(estimate, formula, options, message):
    table = trial().assign(empty=np.nan)
    table["ward"] = np.where(table.site == "a", "own", table.sex)
    table.loc[:1, "stage"] = "rare"
    with pytest.raises(InputError, match=message):
        estimate(formula, table, **options)


def test_a_code_too_rare_to_name_is_not_taken_for_a_shift_of_the_codes(estimate):
    table = trial().assign(ecog=lambda table: table.treated + (table.site == "a"))
    assert "--recode" in " ".join(estimate("died ~ C(ecog)", table).notes)
    table.loc[0, "ecog"] = 0
    assert not estimate("died ~ C(ecog)", table).notes


def test_a_level_named_all_is_headed_like_any_other(tmp_path):
    table = trial().replace({"stage": {"late": "all"}})
    assert "stage = all (" in str(unskew.describe(table, site="site", by="stage", out=tmp_path))


def test_a_note_says_that_where_can_cost_a_site_its_own_estimates(tmp_path):
    table = trial()
    table.loc[table.index[table.site == "b"][:9], "age"] = 17
    table.loc[0, "age"] = 17
    found = at_real_sites(tmp_path, table).serve(
        formula="died ~ age", where="age >= 18", by_site=True
    )
    assert any("keeps its own figures if --where" in note for note in found.notes)


def test_a_lower_min_cell_names_rarer_levels(tmp_path):
    table = trial()
    table.loc[:1, "stage"] = "rare"
    found = unskew.describe(table, site="site", min_cell=0, out=tmp_path).table1
    assert found.query("level == 'rare' and group == 'all'").n.tolist() == [2]
