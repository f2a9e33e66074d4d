"""One planted person, and plans that are written to read their values off a single study."""

import numpy as np
import pandas as pd
import pytest

import unskew
from tests.analyses.trial import at_real_sites, summary_of, trial
from unskew.core.errors import InputError

PLACES = ["one place", "masked", "unmasked"]


def planted(age=97, died=1, days=4321):
    table = trial().drop(columns=["stage", "pressure"])
    table.loc[1:5, "age"] = 80
    table.loc[0, ["age", "died", "days"]] = age, died, days
    return table


@pytest.fixture
def study(tmp_path_factory):
    def carry_out(place, table, codebook=None, **plan):
        folder = tmp_path_factory.mktemp("study")
        if codebook:
            plan["schema"] = folder / "codebook.toml"
            plan["schema"].write_text(f"[columns]\ndied = {{low = 0, high = 1}}\n{codebook}")
        if place == "one place":
            analysis = unskew.estimate if "formula" in plan else unskew.describe
            return analysis(data=table, site="site", out=folder / "out", quiet=True, **plan)
        masks = None if place == "masked" else False
        sites = at_real_sites(folder, table)
        return sites.serve(describe="formula" not in plan, secure_aggregation=masks, **plan)

    return carry_out


def blanks(found, column):
    table = pd.read_csv(found.folder / "table1.csv").query("column == @column")
    return table[["n", "missing"]].isna().to_numpy().tolist()


AGES = 'age = {categories = ["95", "96", "97"], other = true}'


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("plan", [{"codebook": AGES}, {"missing": "age=97"}])
def test_the_blanks_do_not_tell_a_rare_persons_group(study, place, plan):
    dead, alive = (study(place, planted(died=died), by="died", **plan) for died in (1, 0))
    assert blanks(dead, "age") == blanks(alive, "age")


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("by", [None, "died", "age"])
def test_a_codebook_of_many_values_does_not_tell_which_one_occurs(study, place, by):
    first, second = (study(place, planted(age), AGES, by=by) for age in (96, 97))
    assert blanks(first, "age") == blanks(second, "age")
    assert summary_of(first)["groups"] == summary_of(second)["groups"]


@pytest.mark.parametrize("died", [0, 1])
def test_many_times_do_not_tell_the_longest_follow_up(study, died):
    plan = {"time": "days", "event": "died", "times": [100, 4320, 4321, 4322, 4323]}
    first, second = (study("one place", planted(died=died, days=n), **plan) for n in (4321, 4322))
    assert first.survival.equals(second.survival)
    assert first.survival.survival.notna().any()


def test_without_masks_the_end_of_a_curve_is_blank_and_not_wrong(study):
    table = planted()
    table["days"] = table.days.clip(upper=300)
    found = study("unmasked", table, time="days", event="died", times=[100, 300]).survival
    assert found.query("group == 'all'").survival.isna().tolist() == [False, True]


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("term", ["sqrt({} - age)", "I(age == {})"])
def test_a_refusal_does_not_name_the_term_that_somebody_meets(study, place, term):
    formula, messages = "days ~ " + " + ".join(map(term.format, (97, 96, 95))), set()
    for age in (96, 97):
        with pytest.raises(InputError, match="age") as refusal:
            study(place, planted(age), formula=formula)
        messages.add(str(refusal.value))
    assert len(messages) == 1


def test_a_term_that_is_undefined_for_many_is_named_alone(estimate):
    with pytest.raises(InputError, match=r"^The term log\(treated\) is infinite"):
        estimate("days ~ log(age) + log(treated)", trial())


@pytest.mark.parametrize(
    ("formula", "family"),
    [
        ("died ~ 1 + offset(5 * age)", "poisson"),
        ("died ~ 1 + offset(0.003 * days)", "poisson"),
        ("died ~ sex + offset(-0.01 * days)", "binomial"),
    ],
)
def test_an_offset_cannot_put_the_weight_on_one_person(estimate, formula, family):
    with pytest.raises(InputError, match="offsets lie so far"):
        estimate(formula, planted(), family=family, site_effect="none")


def test_a_skewed_exposure_is_an_ordinary_offset(estimate):
    table = planted()
    found = estimate("died ~ 1 + offset(log(days))", table, family="poisson", site_effect="none")
    assert found.params.iloc[0] == pytest.approx(np.log(table.died.sum() / table.days.sum()))


@pytest.mark.parametrize("plan", [{"by": "died"}, {"formula": "age ~ died"}])
def test_a_coordinator_cannot_mark_a_person_by_recoding(study, plan):
    with pytest.raises(InputError, match="--recode would give fewer than 5"):
        study("masked", planted(), recode=["age:97=1000000"], **plan)
    assert summary_of(study("masked", planted(), recode=["age:97=90"], **plan))["n"] == 300


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("site_effect", ["fixed", "none"])
def test_one_huge_outcome_cannot_write_its_row_into_the_coefficients(study, place, site_effect):
    with pytest.raises(InputError, match="days lies so far from the model for one person"):
        study(place, planted(days=73519), formula="days ~ died + age", site_effect=site_effect)


@pytest.mark.parametrize(("people", "visits"), [(1, 1), (1, 6), (3, 1)])
def test_an_outcome_cannot_repeat_a_term_for_all_but_a_few(estimate, people, visits):
    table = planted().assign(patient=range(300))
    table["age"] = np.where(table.index < people, 59, table.age.replace(59, 58))
    formula, rows = "I(age >= 59) ~ I(age >= 60) + died", table.loc[table.index.repeat(visits)]
    with pytest.raises(InputError, match="follows from .* for all but fewer than 5"):
        estimate(formula, rows, family="gaussian", group="patient")


def test_the_flow_does_not_tell_the_highest_age(study):
    where = "age < 98 and days > 10 and age < 97 and days > 20 and age < 96 and days > 30"
    first, second = (study("masked", planted(age), where=where) for age in (96, 97))
    steps = [[s["conditions"] for s in summary_of(f)["flow"]["steps"]] for f in (first, second)]
    assert steps[0] == steps[1]


def test_a_refusal_does_not_name_the_criterion_that_somebody_meets(study):
    where, messages = "age * died == 97 or age * (1 - died) == 97 or sex == 'F'", set()
    for died in (0, 1):
        with pytest.raises(InputError, match="fewer than 5") as refusal:
            study("masked", planted(died=died), where=where)
        messages.add(str(refusal.value))
    assert len(messages) == 1


def test_one_plan_does_not_give_the_events_with_and_without_one_person(tmp_path):
    sites = at_real_sites(tmp_path, planted())
    found = sites.serve(describe=True, formula="died ~ age", missing="age=97")
    assert summary_of(found)["events"] is None
