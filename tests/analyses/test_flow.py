"""Inclusion criteria and complete cases: who is analysed, and what is told of those left out."""

from collections import defaultdict

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from hypothesis import given
from hypothesis import strategies as st

import unskew
from tests.analyses.consortia import consortium_of
from tests.analyses.trial import at_real_sites, trial
from unskew.analyses.flow import Screening, _chart
from unskew.core.errors import InputError
from unskew.data.variables import Variable
from unskew.deployment.coordinator import link
from unskew.queries.selection import FlowCounts, Selection

COLUMNS = tuple(Variable(name, "number") for name in "abcd")
ONE_PLACE = consortium_of(trial(30))[0]


def flow_of(table, where="", complete=(), **options):
    consortium, variables = consortium_of(table, **options)
    flow = Screening(consortium, Selection(variables, where, complete))
    consortium.finish()
    return flow.chart


def test_each_condition_and_missing_value_is_counted_in_turn():
    table = trial()
    table.loc[10:39, "pressure"] = np.nan
    flow = flow_of(table, "age >= 40 and sex == 'F'", ("pressure",))
    older = table[table.age >= 40]
    women = older[older.sex == "F"]
    removed = [len(table) - len(older), len(older) - len(women), women.pressure.isna().sum()]
    assert [step.removed for step in flow.steps] == removed
    assert (flow.held, flow.analysed) == (len(table), women.pressure.count())


def test_the_fit_is_that_of_the_rows_that_meet_the_criteria(estimate):
    table, where = trial(), "age >= 40 and stage != 'late'"
    pooled = smf.logit("died ~ age + treated + site", table.query(where)).fit(disp=0)
    found = estimate("died ~ age + treated", table, where=where)
    assert found.nobs == pooled.nobs
    np.testing.assert_allclose(found.params, pooled.params[found.params.index], atol=1e-8)


@given(st.lists(st.sampled_from([0, 1, 2, 4, 5, 30]), min_size=4, max_size=4))
def test_no_step_of_a_few_people_is_shown_or_follows_from_the_totals(removed):
    rows = np.array([*removed, 0, 100])
    counts = FlowCounts(
        rows, rows, np.zeros((2, 0), int), np.zeros((0, 2), int), np.zeros(4, int), 0
    )
    flow = _chart(ONE_PLACE, Selection(COLUMNS, complete=tuple("abcd")), counts)
    shown = [step.removed for step in flow.steps]
    assert [name for step in flow.steps for name in step.missing] == list("abcd")
    if 0 < sum(removed) < 5:
        assert (flow.held, shown) == (None, [None])
    else:
        assert not any(0 < count < 5 for count in shown)
        assert flow.held - sum(shown) == flow.analysed == 100


def test_a_step_counts_people_and_not_their_visits():
    table = trial().assign(patient=np.arange(300))
    table.loc[0, "pressure"] = np.nan
    flow = flow_of(table.loc[table.index.repeat(6)], complete=("pressure",), group="patient")
    assert (flow.held, flow.steps[0].removed, flow.people) == (None, None, 299)


def test_an_unmasked_site_does_not_say_which_value_a_few_people_lack():
    table = trial()
    table.loc[:59, "pressure"], table.loc[60, "days"] = np.nan, np.nan
    flow = flow_of(table, complete=("pressure", "days"), masks=False)
    assert [(step.missing, step.removed) for step in flow.steps] == [(["pressure", "days"], 61)]


def test_too_few_remain_in_the_same_words_whether_or_not_such_a_person_exists():
    messages = []
    for age in (97, 96):
        with pytest.raises(InputError, match="Fewer than 5 people remain after") as refusal:
            flow_of(trial(), f"treated >= 0 and age == {age}")
        messages.append(str(refusal.value).replace(str(age), ""))
    assert messages[0] == messages[1] and "age ==" in messages[0]


@pytest.mark.parametrize("masked", [True, False])
def test_a_coordinator_cannot_isolate_a_person_by_subtraction(tmp_path, masked):
    study = at_real_sites(tmp_path, trial())
    for where in (
        "age != 97",
        "treated == 1 and age != 97",
        "treated == 1 or age == 97",
        "treated == 1 and abs(age - 97) > 0",
        "treated == 1 and not (96 < age < 98)",
        "age < 99",
    ):
        with pytest.raises(InputError, match="sets? apart,? fewer than 5"):
            study.serve(formula="pressure ~ age", where=where, secure_aggregation=masked)
    assert not any("Derivatives" in repr(entry.query) for entry in study.log)


def test_a_bound_that_few_fail_is_allowed_beside_other_criteria(tmp_path):
    where = "age < 99 and stage == 'late'"
    found = at_real_sites(tmp_path, trial()).serve(formula="pressure ~ age", where=where)
    assert found.nobs == len(trial().query(where))


def test_a_real_site_keeps_its_own_results_if_the_criteria_leave_out_one_of_its_people(tmp_path):
    table = trial().assign(consented=lambda rows: ((rows.site == "a") | (rows.index > 59)) * 1)
    table.loc[0, "consented"] = 0  # and 20 at each other site
    found = at_real_sites(tmp_path, table).serve(
        describe=True,
        formula="pressure ~ age",
        by_site=True,
        where="consented == 1",
        time="days",
        event="died",
    )
    ages = found.description.table1.query("column == 'age'").set_index("group")
    assert ages["mean"]["all"] == pytest.approx(table.query("consented == 1").age.mean())
    assert ages.loc["a", ["n", "mean", "median"]].isna().all()
    assert ages["mean"][["b", "c"]].isna().sum() == 1  # or it would be the total less theirs
    assert found.description.survival.query("group == 'a'").survival.isna().all()
    assert set(pd.read_csv(found.folder / "by_site.csv").dropna(subset="estimate").site) == {
        "b",
        "c",
    }


@pytest.fixture
def totals(monkeypatch):
    """Every masked total that a coordinator could read, by release."""
    seen, by_release = defaultdict(list), link._Total.by_release

    def recorded(total, releases):
        for name, value in (found := by_release(total, releases)).items():
            seen[name].append(value)
        return found

    monkeypatch.setattr(link._Total, "by_release", recorded)
    return seen


@pytest.mark.parametrize("plan", [{"describe": True}, {"formula": "died ~ sex + stage"}])
def test_the_totals_of_one_selected_person_are_never_readable(tmp_path, totals, plan):
    with pytest.raises(InputError, match="Fewer than 5 people remain"):
        at_real_sites(tmp_path, trial()).serve(where="96 < age < 98", **plan)
    counts = [t.rows for t in totals["table counts"]] + [
        t.people.columns for t in totals["term counts"]
    ]
    assert len(counts) == 1 and counts[0].min() > 10**6


def test_a_site_with_a_few_selected_people_still_counts_in_the_end(tmp_path, totals):
    table = (
        trial().query("site != 'c' or index < 30").assign(late=lambda rows: 1 * (rows.index > 20))
    )
    kept = table.query("late == 1")
    assert (kept.site == "c").sum() == 3
    study = at_real_sites(tmp_path, table)
    found = study.serve(describe=True, formula="pressure ~ age", where="late > 0")
    pooled = smf.ols("pressure ~ age + site", kept).fit()
    assert found.params["age"] == pytest.approx(pooled.params["age"])
    ages = found.description.table1.query("column == 'age' and group == 'all'")
    assert ages["mean"].item() == pytest.approx(kept.age.mean())
    scrambled, exact = (total.rows[0, 0] for total in totals["table counts"])
    assert scrambled > 10**6 and exact == len(kept)


def test_the_totals_of_a_group_of_one_are_never_readable(tmp_path, totals):
    table = trial()
    table.loc[0, "sex"] = np.nan
    found = at_real_sites(tmp_path, table).serve(describe=True, by="sex")
    assert not any(((t.rows[0] > 0) & (t.rows[0] < 5)).any() for t in totals["table counts"])
    here = unskew.describe(table, site="site", by="sex", out=tmp_path / "here", quiet=True)
    pd.testing.assert_frame_equal(found.table1, here.table1)


def test_the_offset_of_one_selected_person_is_never_readable(tmp_path, totals):
    with pytest.raises(InputError, match="Fewer than 5 people remain"):
        at_real_sites(tmp_path, trial()).serve(
            formula="died ~ sex + offset(log(days))", family="poisson", where="96 < age < 98"
        )
    assert [total.offsets.min() > 10**6 for total in totals["term counts"]] == [True]
