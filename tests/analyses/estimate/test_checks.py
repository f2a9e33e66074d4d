"""What a regression refuses or merges before it is fitted, and the message that says why."""

import numpy as np
import pytest
import statsmodels.formula.api as smf

from tests.analyses.trial import at_real_sites, trial
from unskew.core.errors import InputError


def marked(table, **rows):
    """Add columns of 0 and 1, with 1 in the given rows."""
    return table.assign(**{name: table.index.isin(own).astype(int) for name, own in rows.items()})


TABLE = marked(trial(), rare=range(4), first=range(10, 40), second=range(12, 40), huge=[])
TABLE["huge"] = np.where(TABLE.index == 0, 1e7, TABLE.pressure)
TABLE["nearly_pressure"] = TABLE.pressure + (TABLE.index == 0)
TABLE["beds"] = TABLE.site.map({"a": 200, "b": 350, "c": 900})
TABLE["corner"] = ((TABLE.treated == 0) & (TABLE.index > 8) | (TABLE.index % 2 == 0)).astype(int)
REFUSED = {
    "pressure ~ I(age == 97)": "condition age == 97 .* fewer than 5",
    "pressure ~ I(age != 97)": "condition age != 97 .* fewer than 5",
    "I(age == 97) ~ treated": "condition age == 97 .* fewer than 5",
    "pressure ~ rare": "term rare .* fewer than 5",
    "pressure ~ age:rare": "term age:rare .* fewer than 5",
    "pressure ~ I(age + rare)": "column 'rare' .* fewer than 5",
    "rare ~ age": "outcome rare .* fewer than 5",
    "pressure ~ I(age >= 97) + I(age >= 98)": "I.age >= 97. and I.age >= 98. are collinear",
    "pressure ~ first + second": "first and second are collinear",
    "pressure ~ I(age >= 97) * sex": "interaction .* fewer than 5",
    "pressure ~ treated * corner": "interaction treated:corner .* fewer than 5",
    "days ~ huge": "One person would decide the estimate of huge",
    "days ~ pressure + nearly_pressure": "One person would decide .*pressure",
    "days ~ age + I(2 * age)": r"I\(2 \* age\) is collinear with age",
    "days ~ beds": "term beds varies within sites .* --site-effect random",
    "days ~ log(treated)": r"log\(treated\) is infinite",
    "days ~ sqrt(age - 50)": r"sqrt\(age - 50\) is infinite or undefined",
    "days ~ agge": "no column 'agge'. The nearest is 'age'",
    "days ~ site": "the site's column",
    "days ~ C(stage, contr.treatment('middle'))": "middle.*early",
    "days ~ __import__('os')": "__import__",
    "days ~ 1": "no term to estimate",
    "age + sex": "no outcome",
}


@pytest.mark.parametrize("formula", REFUSED)
def test_a_faulty_formula_gets_one_message_that_names_the_term(estimate, tmp_path, formula):
    with pytest.raises(InputError, match=REFUSED[formula]):
        estimate(formula, TABLE)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("days ~ age", {"family": "binomial"}, "needs an outcome of 0 and 1"),
        ("pressure ~ age", {"family": "poisson"}, "has fractions"),
        ("I(days - 50) ~ age", {"family": "quasipoisson"}, "negative values"),
        ("age", {"time": "days"}, "both --time and --event"),
        ("age", {"time": "days", "event": "rare"}, "event happened to fewer than 5"),
        ("age", {"time": "days", "event": "age"}, "Write 1 where the event was observed"),
        ("died ~ age", {"time": "days", "event": "died"}, "no left side"),
        ("age", {"time": "days", "event": "died", "site_effect": "none"}, "stratified by site"),
        ("age", {"time": "days", "event": "died", "site_effect": "random"}, "no random effect"),
        ("died ~ age", {"epsilon": 1}, "--epsilon cannot cover"),
        ("died ~ age", {"by_site": True, "results_by_site": False}, "keep their results"),
        ("died ~ age", {"drop": "age"}, "--drop or --group has taken"),
        ("died ~ age", {"lr": 0.1}, "Unknown option of estimate"),
    ],
)
def test_options_that_do_not_fit_the_model_are_refused(estimate, formula, options, message):
    with pytest.raises(InputError, match=message):
        estimate(formula, TABLE, **options)


def test_a_refusal_does_not_tell_whether_such_a_person_exists(estimate):
    messages = []
    for age in (97, 96):
        with pytest.raises(InputError) as refusal:
            estimate(f"pressure ~ I(age == {age})", TABLE)
        messages.append(str(refusal.value).replace(str(age), ""))
    assert messages[0] == messages[1]


def test_a_person_with_many_rows_is_still_one_person(estimate):
    visits = TABLE.assign(patient=TABLE.index).loc[TABLE.index.repeat(6)]
    for formula in (
        "pressure ~ rare",
        "days ~ pressure + nearly_pressure",
        "days ~ first + second",
    ):
        with pytest.raises(InputError, match="fewer than 5|One person"):
            estimate(formula, visits, group="patient")


def test_without_the_rule_such_a_term_is_fitted(estimate):
    pooled = smf.ols("pressure ~ rare + site", TABLE).fit()
    found = estimate("pressure ~ rare", TABLE, min_cell=0)
    assert found.params["rare"] == pytest.approx(pooled.params["rare"])


def test_a_trait_of_whole_sites_has_an_estimate_without_fixed_effects(estimate):
    pooled = smf.ols("days ~ beds + age", TABLE).fit()
    found = estimate("days ~ beds + age", TABLE, site_effect="none")
    np.testing.assert_allclose(found.params, pooled.params, rtol=1e-8)
    np.testing.assert_allclose(found.cov_params(), pooled.cov_params(), rtol=1e-6)


def test_a_rare_level_joins_the_reference_and_its_name_stays_out(estimate):
    table = trial()
    table.loc[:1, "stage"] = "Zqcomment"
    found = estimate("pressure ~ stage", table)
    pooled = smf.ols("pressure ~ stage + site", table.replace("Zqcomment", "early")).fit()
    assert found.params.to_dict() == pytest.approx(
        {"stage[T.late]": pooled.params["stage[T.late]"]}
    )
    assert any("analysed with 'early'" in note for note in found.notes)
    assert not any(b"Zq" in file.read_bytes() for file in found.folder.iterdir() if file.is_file())


def test_a_level_that_the_criteria_remove_has_no_coefficient(estimate):
    table = trial()
    table.loc[:29, "stage"] = "carcinoma in situ"  # which would be the reference
    found = estimate("pressure ~ stage", table, where="stage != 'carcinoma in situ'")
    pooled = smf.ols("pressure ~ stage + site", table[30:]).fit()
    assert found.params.to_dict() == pytest.approx(
        {"stage[T.late]": pooled.params["stage[T.late]"]}
    )


def test_people_are_counted_over_all_sites_under_masks_and_otherwise_at_each(tmp_path):
    study = at_real_sites(tmp_path, trial())
    formula = "pressure ~ I(age >= 97)"  # two people at each site
    pooled = smf.ols(f"{formula} + site", trial()).fit()
    assert study.serve(formula=formula).params.iloc[0] == pytest.approx(pooled.params.iloc[1])
    study.log.clear()
    with pytest.raises(InputError, match="age >= 97.* fewer than 5 .* mask the sums"):
        study.serve("plain", formula=formula, secure_aggregation=False)
    assert not study.released() & {"term counts", "regression sums", "cross-products"}


def test_an_unmasked_site_needs_three_people_for_each_coefficient(tmp_path):
    table = trial().iloc[6:].groupby("site").head(8)
    with pytest.raises(InputError, match="fewer than 3 people for each coefficient"):
        at_real_sites(tmp_path, table).serve(
            formula="pressure ~ age + days + I(age * days)", secure_aggregation=False
        )


def test_a_site_with_a_stricter_threshold_sets_it_for_the_study(tmp_path):
    study = at_real_sites(tmp_path, trial())
    study.demands_of["b"] = {"min_cell": 10}
    with pytest.raises(InputError, match="fewer than 10 people"):
        study.serve(formula="pressure ~ I(age >= 97)")


def test_a_term_of_a_few_groups_says_that_groups_count_as_people(estimate):
    table = trial().assign(team=lambda rows: rows.index % 9)
    table["treated"] = 1 * (table.team < 4)
    with pytest.raises(InputError, match="--group counts as one person.* lower --min-cell"):
        estimate("pressure ~ treated", table, group="team")
    # A column that is named for clusters needs no option.
    assert (
        estimate(
            "pressure ~ treated", table.rename(columns={"team": "clinic"}), group="clinic"
        ).nobs
        == 300
    )
