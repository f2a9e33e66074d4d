"""The sites' own estimates, what a site withholds of them, and their meta-analysis."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from scipy import stats

from tests.analyses.estimate.random_rows import site_rows, sites_and_model
from tests.helpers import REAL_DATA, needed
from unskew.analyses.estimate.by_site import estimates_by_site
from unskew.analyses.estimate.fit import fit_model
from unskew.analyses.estimate.meta_analysis import meta_analysis
from unskew.queries.estimate.by_site import OWN_ESTIMATES, FitAlone, OwnEstimates

STAGES = {"stage[T.b]", "stage[T.c]"}


def by_site(rows, formula, family, site_effect="fixed", **options):
    return estimates_by_site(*sites_and_model(rows, formula, family, site_effect, **options))


def first_site(rows, formula, family, **options):
    found = by_site(rows, formula, family, **options).estimates
    return {own.term: own for own in found if own.site == "s00"}


def staged(family):
    """Two sites of 240 rows, with three stages of 80 in turn, and times of follow-up."""
    rows = site_rows("binomial" if family == "cox" else family, [240, 240], sd=0)
    rows["stage"] = np.tile(np.repeat([*"abc"], 80), 2)
    if family != "cox":
        return rows
    times = np.random.default_rng(1).exponential(np.exp(-rows.x)).round(1) + 0.1
    return rows.rename(columns={"y": "event"}).assign(time=times)


def formula_of(family, terms):
    return f"~ {terms}" if family == "cox" else f"y ~ {terms}"


def statsmodels_fit(rows, family, terms):
    if family == "cox":
        fit = smf.phreg(f"time ~ {terms}", rows, status="event", ties="efron").fit()
        return pd.DataFrame({"estimate": fit.params, "se": fit.bse}, fit.model.exog_names)
    kind = getattr(sm.families, family.removeprefix("quasi").title())()
    model = smf.glm(f"y ~ {terms}", rows, family=kind)
    fit = model.fit(scale="X2" if family == "quasipoisson" else None, tol=1e-12)
    return pd.DataFrame({"estimate": fit.params, "se": fit.bse}).drop("Intercept")


def assert_same(found, expected):
    for term, own in found.items():
        assert (own.estimate, own.se) == pytest.approx(tuple(expected.loc[term]), rel=1e-5)


def test_the_trials_of_brain_injury_give_the_figures_of_metafor():
    path = needed(REAL_DATA / "multisite" / "impact-tbi.csv")
    consortium, model = sites_and_model(path, "died_6m ~ age + pupil + hypox", "binomial", "fixed")
    found = estimates_by_site(consortium, model)
    age = found.heterogeneity["age"]
    assert (age.sites, consortium.cost.round_trips) == (15, 1)
    assert [age.estimate, age.se, age.low, age.high, age.tau] == pytest.approx(
        [0.0338267, 0.0022024, 0.029103, 0.038550, 0.005869], abs=2e-5
    )
    assert [age.prediction_low, age.prediction_high] == pytest.approx(
        [0.020382, 0.047272], abs=2e-5
    )
    assert age.i2 == pytest.approx(47.28, abs=0.05)
    assert sum(own.weight for own in found.estimates if own.term == "age") == pytest.approx(1)


@pytest.mark.parametrize("family", ["gaussian", "binomial", "poisson", "quasipoisson", "cox"])
def test_a_site_reports_its_own_fit_without_the_intercept(family):
    rows, terms = staged(family), "x + treated * stage"
    expected = statsmodels_fit(rows[:240], family, terms)
    for site_effect in ["fixed"] if family == "cox" else ["fixed", "random"]:
        found = first_site(rows, formula_of(family, terms), family, site_effect=site_effect)
        assert set(found) == set(expected.index)
        assert_same(found, expected)
    quantile = stats.t.ppf(0.975, 233 if family in ("gaussian", "quasipoisson") else np.inf)
    assert (found["x"].n, found["x"].high) == (
        240,
        pytest.approx(expected.loc["x"] @ [1, quantile]),
    )


@pytest.mark.parametrize("family", ["gaussian", "binomial", "cox"])
def test_clustered_errors_are_those_of_the_site_analysed_alone(family):
    rows, formula = (
        staged(family).assign(patient=np.arange(480) // 8),
        formula_of(family, "x + stage"),
    )
    alone = fit_model(*sites_and_model(rows[:240], formula, family, "fixed", group="patient"))
    found = first_site(rows, formula, family, group="patient")
    assert [own.se**2 for own in found.values()] == pytest.approx(alone.covariance.diagonal(), 1e-4)
    assert found["x"].high - found["x"].estimate == pytest.approx(2.04523 * found["x"].se)


@pytest.mark.parametrize("family", ["gaussian", "binomial", "cox"])
@pytest.mark.parametrize(
    ("dropped", "reported"),
    [
        (range(80), set()),
        (range(4, 80), set()),
        (range(160, 240), {"stage[T.b]"}),
        (range(164, 240), {"stage[T.b]"}),
    ],
    ids=["no reference", "rare reference", "absent level", "rare level"],
)
def test_a_level_of_few_people_takes_only_its_own_contrasts_away(family, dropped, reported):
    rows = staged(family).drop(dropped)
    found = first_site(rows, formula_of(family, "x + stage"), family)
    assert set(found) == {"x", *reported}
    assert_same(found, statsmodels_fit(rows[rows.site == "s00"], family, "x + stage"))


@pytest.mark.parametrize("family", ["binomial", "poisson", "cox"])
@pytest.mark.parametrize("events", [0, 1, 4, 5])
def test_a_level_with_few_events_is_withheld(family, events):
    rows = staged(family)
    rows.loc[160:239, "event" if family == "cox" else "y"] = 1 * (np.arange(80) < events)
    found = first_site(rows, formula_of(family, "x + stage"), family)
    assert set(found) == {"x", *STAGES} - ({"stage[T.c]"} if events < 5 else set())
    assert_same(found, statsmodels_fit(rows[: 240 if events else 160], family, "x + stage"))


@pytest.mark.parametrize("family", ["binomial", "gaussian", "poisson"])
@pytest.mark.parametrize("outcome", [0, 1])
@pytest.mark.parametrize("side", [0, 1])
def test_a_two_by_two_table_with_a_cell_of_one_is_withheld(family, outcome, side):
    rows = staged("binomial")
    cell = rows.index[(rows.site == "s00") & (rows.y == outcome) & (rows.treated == side)]
    rows = rows.drop(cell[1:]).assign(treated=lambda rows: rows.treated + 1)
    assert not first_site(rows, "y ~ treated", family)
    assert set(first_site(rows, "y ~ treated", family, min_cell=0)) == {"treated"}


def test_a_small_cell_of_an_interaction_takes_the_main_effect_that_rests_on_it():
    rows = staged("binomial")
    cell = rows.index[(rows.index < 80) & (rows.treated == 1) & (rows.y == 1)]
    assert set(first_site(rows.drop(cell[2:]), "y ~ x + treated * stage", "binomial")) == {
        "x",
        *STAGES,
    }


def test_terms_that_the_site_cannot_tell_apart_or_that_one_row_decides_are_withheld():
    rows = staged("gaussian").assign(twin=lambda rows: 3 * rows.treated + (rows.index > 400))
    rows["dose"] = np.where(rows.index == 7, 9999, np.cos(rows.index))
    found = first_site(rows, "y ~ x + treated + twin + teaching + dose", "gaussian")
    assert set(found) == {"x"}
    assert_same(found, statsmodels_fit(rows[:240], "gaussian", "x + treated + dose"))
    rows["y"] = 1 * (rows.x > 0)
    assert not first_site(rows, "y ~ x + treated", "binomial", min_cell=0)


def test_thresholds_count_people():
    rows = staged("gaussian").assign(patient=np.arange(480))
    rows.loc[160:239, "patient"] = 160 + np.arange(80) % 4
    assert set(first_site(rows, "y ~ x + stage", "gaussian", group="patient")) == {
        "x",
        "stage[T.b]",
    }


def test_small_sites_report_nothing_and_are_named():
    rows = site_rows("binomial", [200, 200, 200, 200])
    rows.loc[:199, "y"] = 1 * (np.arange(200) < 4)
    rows.loc[200:399, "y"] = 1 * (np.arange(200) >= 4)
    rows["kept"] = 1 * (rows.site != "s02")
    found = by_site(rows, "y ~ x", "binomial", where="kept == 1")
    assert [(own.site, own.weight) for own in found.estimates] == [("s03", None)]
    assert not found.heterogeneity
    assert found.notes[0] == "3 of the 4 sites gave no estimate of 'x': s00, s01, s02."
    assert "nothing to pool" in found.notes[-1]


@pytest.mark.parametrize(("people", "reports"), [(26, False), (27, True)])
def test_a_site_needs_three_people_for_each_coefficient(people, reports):
    rows = site_rows("gaussian", [people, 50])
    rows[[*"abcdefg"]] = np.random.default_rng(0).uniform(size=(len(rows), 7))
    assert bool(first_site(rows, "y ~ x + " + "+".join("abcdefg"), "gaussian")) == reports


def test_the_rows_of_a_tiny_site_do_not_follow_by_subtraction():
    found = by_site(site_rows("gaussian", [3, 41, 58]), "y ~ x", "gaussian")
    assert [own.n for own in found.estimates] == [40, 60]
    assert "rounded" in found.notes[0]


def test_a_few_rows_with_a_missing_value_do_not_follow_from_a_sites_number():
    rows = site_rows("gaussian", [43, 58, 66])
    rows.loc[:1, "x"] = np.nan
    consortium, model = sites_and_model(rows, "y ~ x", "gaussian", "fixed")
    model = replace(model, selection=replace(model.selection, complete=("x",)))
    sent = consortium.ask(FitAlone(model))[0]["s00"]
    assert (sent.rows, sent.freedom) == (40, 35)
    assert [own.n for own in estimates_by_site(consortium, model).estimates] == [40, 60, 70]


def test_estimates_that_no_site_could_send_are_rejected():
    query = FitAlone(sites_and_model(staged("gaussian"), "y ~ x", "gaussian", "fixed")[1])
    query.check({OWN_ESTIMATES.name: (own := OwnEstimates(np.ones(1), np.ones(1)))})
    for change in (
        {"errors": np.ones(2)},
        {"errors": -np.ones(1)},
        {"estimates": np.array([np.inf])},
    ):
        with pytest.raises(ValueError):
            query.check({OWN_ESTIMATES.name: replace(own, **change)})


@pytest.mark.parametrize("unit", [1, 1e-9, 1e9])
def test_estimates_with_equal_errors_give_the_t_test(unit):
    values = np.array([0.1, 0.9, -0.4, 1.5, 0.6]) * unit
    pooled, weights = meta_analysis(values, np.full(5, 0.2 * unit))
    expected = stats.ttest_1samp(values, 0)
    assert (pooled.low, pooled.high) == pytest.approx(
        expected.confidence_interval(), rel=1e-6, abs=0
    )
    assert pooled.p == pytest.approx(expected.pvalue)
    assert (pooled.tau / unit) ** 2 == pytest.approx((values / unit).var(ddof=1) - 0.04)
    assert pooled.i2 == pytest.approx(100 * (1 - 4 / pooled.q.statistic))
    assert weights == pytest.approx([0.2] * 5)


@pytest.mark.parametrize("values", [[1.0, 1.01], [1.0] * 12])
def test_estimates_that_agree_keep_the_normal_interval(values):
    pooled, _ = meta_analysis(np.array(values), np.ones(len(values)))
    assert (pooled.tau, pooled.i2) == (0, 0)
    assert pooled.high - pooled.estimate == pytest.approx(1.959964 / np.sqrt(len(values)))
    assert (pooled.prediction_low is None) == (len(values) == 2)
