"""Chained equations on summed regressions: their fits, their draws, and what they keep hidden."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy.special import expit, stdtrit

from tests.analyses.consortia import consortium_of
from tests.analyses.trial import at_real_sites
from unskew.analyses.estimate.fit import fit_model
from unskew.analyses.estimate.imputation import imputed_models, pool_fits
from unskew.analyses.estimate.imputation_posterior import Posterior
from unskew.core.codec import decode, encode
from unskew.core.errors import InputError
from unskew.queries.estimate.imputation import Chain, ImputationStep
from unskew.queries.estimate.imputation_counts import MISSING_COUNTS, CountMissing
from unskew.queries.estimate.imputation_inputs import nelson_aalen
from unskew.queries.estimate.model import Model, model_frame
from unskew.queries.selection import Selection


def patients(sizes=(80, 120, 200), seed=0):
    """`x` confounds `z`. The sites differ in the mean of `x` and in the level of `y`."""
    rng = np.random.default_rng(seed)
    site = np.repeat(np.arange(len(sizes)), sizes)
    level, baseline = rng.normal(0, [[0.5], [2]], (2, len(sizes)))[:, site]
    x = level + rng.normal(size=len(site))
    z = 1.0 * (rng.random(len(site)) < expit(x))
    y = baseline + 0.6 * x + 0.5 * z + rng.normal(size=len(site))
    return pd.DataFrame({"site": np.array(list("abcdefgh"))[site], "x": x, "z": z, "y": y})


def without(rows, column="x", share=0.4, seed=1):
    is_kept = np.random.default_rng(seed).random(len(rows)) > share
    return rows.assign(**{column: rows[column].where(is_kept)})


def prepared(rows, formula="y ~ x + z", family="gaussian", **options):
    consortium, variables = consortium_of(rows, **options)
    survival = {"time": "time", "event": "y"} if family == "cox" else {}
    selection = Selection(variables, complete=tuple(survival.values()) or ("y",), **survival)
    return consortium, Model(selection, formula, family, "fixed")


def imputed(rows, *model, times=3, seed=0, **options):
    consortium, model = prepared(rows, *model, **options)
    return consortium, imputed_models(consortium, model, times, seed)


def completed(consortium, model, column="x"):
    sites = consortium._sites._sites.values()
    return np.concatenate([model_frame(site, model).columns[column] for site in sites])


def pooled(consortium, found):
    return pool_fits([fit_model(consortium, model) for model in found.models])


def sums_at(consortium, plan, slopes=None):
    slopes = np.zeros(plan.imputed[0].shape) if slopes is None else slopes
    return consortium.ask(ImputationStep(plan, (Chain((), (slopes,)),)))[0].regressions[0]


def fitted_regression(rows, steps):
    consortium, found = imputed(rows)
    plan = found.models[0].imputation.plan
    slopes, is_linear = np.zeros(plan.imputed[0].shape), not plan.imputed[0].levels
    for _ in range(steps):
        sums = sums_at(consortium, plan, slopes)
        posterior = Posterior.of(sums, slopes, np.array([True, False]), is_linear=is_linear)
        slopes = posterior.slopes
    known = rows.dropna()
    return posterior, known.x, known[["z", "y"]].join(1.0 * pd.get_dummies(known.site))


def test_a_number_has_the_regression_of_the_pooled_rows_with_an_intercept_for_each_site():
    posterior, x, predictors = fitted_regression(without(patients((900, 1500, 2000))), steps=1)
    expected = sm.OLS(x, predictors).fit()
    np.testing.assert_allclose(posterior.slopes[0], expected.params[:2], rtol=1e-3)
    assert posterior.freedom == expected.df_resid
    covariance = np.linalg.inv(posterior.precision) * posterior.residual_squares / posterior.freedom
    np.testing.assert_allclose(covariance, expected.cov_params().iloc[:2, :2], rtol=2e-3)


@pytest.mark.parametrize("cuts", [[0], [-0.5, 0.5]])
def test_levels_have_the_multinomial_regression_of_the_pooled_rows(cuts):
    rows = patients((900, 1500, 2000))
    rows = without(rows.assign(x=np.array(["p", "q", "r"])[np.digitize(rows.x, cuts)]))
    posterior, x, predictors = fitted_regression(rows, steps=5)
    expected = sm.MNLogit(x, predictors).fit(disp=0)
    np.testing.assert_allclose(posterior.slopes.T, expected.params[:2], rtol=1e-2)
    errors = np.sqrt(np.linalg.inv(posterior.precision).diagonal()).reshape(-1, 2)
    np.testing.assert_allclose(errors.T, expected.bse[:2], rtol=1e-2)


def test_the_cumulative_hazard_counts_ties_together():
    hazard = nelson_aalen(np.array([2.0, 1, 2, 3]), np.array([1.0, 1, 0, 1]))
    np.testing.assert_allclose(hazard, [1 / 4 + 1 / 3, 1 / 4, 1 / 4 + 1 / 3, 1 / 4 + 1 / 3 + 1])


def test_a_site_that_restarts_rebuilds_the_same_values_and_keeps_those_observed():
    rows = without(without(patients()), "z", 0.2, seed=2)
    consortium, found = imputed(rows, "y ~ x * z")
    first, second = (completed(consortium, model) for model in found.models[:2])
    np.testing.assert_array_equal(first == second, rows.x.notna())
    np.testing.assert_array_equal(first[rows.x.notna()], rows.x.dropna())
    assert set(completed(consortium, found.models[0], "z")) == {0, 1}
    restarted, _ = prepared(rows)
    np.testing.assert_array_equal(completed(restarted, decode(encode(found.models[1]))), second)
    assert len(encode(found.models[1])) < 20_000


@pytest.mark.parametrize(
    ("change", "exchanges"),
    [
        (without, 2),
        (lambda rows: rows.assign(x=rows.x.where(rows.site != "a")), 3),
        (lambda rows: without(rows, "z"), 4),
        (lambda rows: without(without(rows), "z", seed=2), 7),
    ],
)
def test_all_the_imputations_share_few_exchanges(change, exchanges):
    consortium, found = imputed(change(patients()), times=4)
    assert len(found.models) == 4 and consortium.cost.round_trips <= exchanges


@pytest.mark.parametrize("family", ["gaussian", "binomial", "cox"])
def test_a_confounder_that_the_largest_site_lacks_is_still_adjusted_for(family):
    rows, rng = patients((1500, 1500, 4000)), np.random.default_rng(5)
    margins, formula = (
        rows.site.map({"a": -1, "b": 0, "c": 1}) + 0.6 * rows.x + 0.5 * rows.z,
        "y ~ x + z",
    )
    if family == "binomial":
        rows["y"] = 1.0 * (rng.random(len(rows)) < expit(margins))
    elif family == "cox":
        time, formula = rng.exponential(np.exp(-margins)), "x + z"
        rows = rows.assign(time=time.clip(0, 0.5), y=1.0 * (time < 0.5))
    full = fit_model(*prepared(rows, formula, family))
    found = pooled(*imputed(rows.assign(x=rows.x.where(rows.site != "c")), formula, family))
    np.testing.assert_allclose(found.beta, full.beta, atol=0.1)  # unadjusted, z gains 0.45
    assert (found.covariance.diagonal() > full.covariance.diagonal()).all()


def test_intervals_cover_the_truth_when_values_are_missing_by_the_outcome():
    covered, errors = [], []
    for seed in range(16):
        rows = patients(seed=seed)
        risk = rows.y - rows.groupby("site").y.transform("mean")
        is_kept = np.random.default_rng(-seed % 99).random(len(rows)) > expit(2 * risk - 0.6)
        found = pooled(*imputed(rows.assign(x=rows.x.where(is_kept)), times=4, seed=seed))
        errors.append(found.beta - [0.6, 0.5])
        reach = stdtrit(found.freedom, 0.975) * np.sqrt(found.covariance.diagonal())
        covered.append(np.abs(errors[-1]) < reach)
    assert np.mean(covered) >= 0.88
    np.testing.assert_allclose(np.mean(errors, 0), 0, atol=0.06)  # complete cases lose a quarter


def test_a_sites_unknown_level_varies_between_the_imputations():
    rows = patients()
    consortium, found = imputed(rows.assign(x=rows.x.where(rows.site != "c")), times=12)
    means = [completed(consortium, model)[rows.site == "c"].mean() for model in found.models]
    assert np.std(means) > 0.3  # noise alone would give 0.06


@pytest.mark.parametrize("formula", ["y ~ x * z", "y ~ x + I(x**2) + z"])
def test_interactions_and_curves_keep_their_size(formula):
    rows = patients((1000, 1500, 2000))
    rows["y"] += 0.8 * rows.x * (rows.z if "* z" in formula else rows.x)
    found = pooled(*imputed(without(rows), formula, times=2))
    np.testing.assert_allclose(found.beta, fit_model(*prepared(rows, formula)).beta, atol=0.07)


@pytest.mark.parametrize("column", ["x", "years"])
def test_overdispersed_counts_with_an_offset_keep_their_rate_ratios(column):
    rows, rng = patients((1000, 1500, 2000)), np.random.default_rng(5)
    rows["years"] = np.exp(rng.normal(0, 0.7, len(rows)))
    means = rows.years * np.exp(1.5 + 0.5 * rows.x + 0.3 * rows.z)
    rows["y"] = rng.poisson(means * rng.gamma(8, 1 / 8, len(rows)))
    model = "y ~ x + z + offset(log(years))", "quasipoisson"
    found = pooled(*imputed(without(rows, column), *model, times=2))
    np.testing.assert_allclose(found.beta, fit_model(*prepared(rows, *model)).beta, atol=0.04)


@pytest.mark.parametrize(
    "term", ["log(x)", "sqrt(x)", "log1p(x)", "log(x / 2 + 0.1)", "I(1 / x)", "log(x - z + 1)"]
)
def test_functions_of_a_skewed_number_stay_finite(term):
    rows = patients()
    consortium, found = imputed(without(rows.assign(x=np.exp(rows.x))), f"y ~ {term} + z", times=2)
    for site in consortium._sites._sites.values():
        assert np.isfinite(found.models[0].design(model_frame(site, found.models[0])).x).all()


def test_a_number_that_is_used_as_a_category_gets_only_its_own_values():
    rows = patients()
    rows = without(rows.assign(x=10.0 + 5 * np.digitize(rows.x, [-0.5, 0.5])))
    consortium, found = imputed(rows, "y ~ C(x) + z", levels=["x"])
    assert set(completed(consortium, found.models[0])) == {10, 15, 20}


def test_whole_numbers_that_are_compared_stay_whole():
    rows = without(patients().assign(x=lambda rows: (2 * rows.x).round()))
    consortium, found = imputed(rows, "y ~ I(x >= 1) + z", times=2)
    assert not (completed(consortium, found.models[0]) % 1).any()
    with pytest.raises(InputError, match="give --categorical 'x'"):
        imputed(rows, "y ~ I(x == 1) + z")


def test_a_trait_of_whole_sites_is_not_imputed_for_each_patient():
    with pytest.raises(InputError, match="A trait of whole sites"):
        imputed(patients().assign(x=lambda rows: rows.site.map({"a": 0, "b": 1})))


def test_the_noise_of_imputation_does_not_hide_collinearity():
    with pytest.raises(InputError, match="follows exactly from the other columns"):
        imputed(without(patients().assign(w=lambda rows: 2 * rows.x - rows.z)), "y ~ x + z + w")


def test_two_columns_that_nobody_has_together_are_refused():
    rows = patients()
    rows = rows.assign(x=rows.x.where(rows.site != "a"), z=rows.z.where(rows.site == "a"))
    with pytest.raises(InputError, match="cannot be told apart"):
        imputed(rows)


def test_a_level_that_another_column_separates_is_imputed_from_that_column():
    rows = patients()
    rows["w"] = np.where(rows.z == 1, np.where(rows.x > 0.5, "p", "q"), "r")
    consortium, found = imputed(without(rows, "z"), "y ~ z + w")
    assert (completed(consortium, found.models[0], "z") == rows.z).mean() > 0.97


def test_a_value_of_the_person_is_imputed_once_for_all_their_rows():
    people = without(patients()).assign(id=lambda rows: rows.index)
    rows = people.loc[people.index.repeat(3)].reset_index(drop=True)
    rows = without(rows.assign(y=rows.y + np.random.default_rng(3).normal(size=len(rows))), seed=4)
    consortium, found = imputed(rows, group="id")
    values = pd.Series(completed(consortium, found.models[0])).groupby(rows.id)
    assert (values.nunique() == 1).all()
    known = rows.groupby("id").x.first().dropna()
    np.testing.assert_array_equal(values.first()[known.index], known)


def test_without_missing_values_there_is_one_fit():
    consortium, found = imputed(patients())
    assert [model.imputation for model in found.models] == [None]
    assert "nothing was imputed" in found.notes[0] and consortium.cost.round_trips == 1


@pytest.mark.parametrize(
    ("kept", "message"),
    [
        (slice(0), "Fewer than 5 people have a value of x"),
        (slice(3), "Fewer than 5 people have a value of x"),
        (slice(5), "Imputing x from . predictors needs|too few to impute"),
    ],
)
def test_a_column_that_hardly_anyone_has_is_refused(kept, message):
    consortium, model = prepared(patients().assign(x=lambda rows: rows.x.iloc[kept]))
    selection = replace(model.selection, variables=prepared(patients())[1].selection.variables)
    with pytest.raises(InputError, match=message):
        imputed_models(consortium, replace(model, selection=selection), 3, 0)
    assert consortium.cost.round_trips == 1


@pytest.mark.parametrize("masks", [True, False])
def test_the_few_who_lack_a_value_have_the_same_in_every_imputation(masks):
    rows = without(patients(), "z")
    rows.loc[[3, 90, 91], "x"] = np.nan
    consortium, found = imputed(rows, masks=masks)
    first, second = (completed(consortium, model) for model in found.models[:2])
    np.testing.assert_array_equal(first, second)
    assert first[3] in set(rows.x[:80])
    assert " x in " not in found.notes[0] and "Fewer than 5 people" in found.notes[1]


def test_copying_is_refused_where_it_would_touch_many_of_the_rows():
    rows = patients((10, 10, 10))
    rows.loc[3, "x"] = np.nan
    with pytest.raises(InputError, match="Leave out --impute"):
        imputed(rows)


@pytest.mark.parametrize("masks", [True, False])
@pytest.mark.parametrize("is_exposed", [False, True])
def test_sums_are_blurred_if_they_leave_out_one_person_of_a_level(masks, is_exposed):
    rows = patients((400,))
    rows["x"] = rows.x.where((rows.z == 1) | (rows.index % 2 == 0))
    rows.loc[rows.z.idxmax(), "x"] = np.nan if is_exposed else 0
    consortium, found = imputed(rows, masks=masks)
    sums = sums_at(consortium, found.models[0].imputation.plan)
    known = rows.dropna()[["z", "y"]]
    assert np.allclose(sums.information, known.cov() * (len(known) - 1)) != is_exposed


@pytest.mark.parametrize("masks", [True, False])
def test_a_level_of_which_one_person_has_a_value_is_no_predictor(masks):
    rows = patients((400,)).assign(w=np.resize(["p", "q", "p", "q", "r"], 400))
    rows["x"] = rows.x.where((rows.w != "r") | (rows.index == 4))
    _, found = imputed(rows, "y ~ x + w", masks=masks)
    assert found.models[0].imputation.plan.imputed[0].predictors == (((1, 1),), ((2, -1),))


def test_without_masks_a_site_with_a_few_values_sends_neither_their_count_nor_their_sums():
    rows = without(patients())
    hidden = rows.assign(x=rows.x.where(rows.site != "a"))
    rows = hidden.assign(x=hidden.x.fillna(patients().x[:3]))
    sent = []
    for table in (rows, hidden):
        consortium, found = imputed(table, masks=False)
        model, plan = found.models[0].imputation.plan.model, found.models[0].imputation.plan
        counts = consortium._sites.answers(CountMissing(model, 5)).by_site(MISSING_COUNTS)["a"]
        sent.append(encode((counts, sums_at(consortium, plan))))
    assert sent[0] == sent[1]


@pytest.mark.parametrize("masked", [True, False])
def test_real_sites_impute_as_files_in_one_place_do(estimate, tmp_path, masked):
    rows = patients((150, 200, 250)).round(3)
    rows = without(rows.assign(x=rows.x.where(rows.site != "a")), "z")
    options = {"formula": "y ~ x + z", "impute": 2, "by_site": True}
    here, study = estimate(table=rows, **options), at_real_sites(tmp_path, rows)
    served = study.serve(**options, secure_aggregation=None if masked else False)
    np.testing.assert_allclose(served.params, here.params, atol=1e-7)
    np.testing.assert_allclose(served.cov_params(), here.cov_params(), rtol=1e-5)
    assert bool(study.released() & {"missing counts", "imputation sums"}) != masked
    assert "x in 150 (25.0%)" in " ".join(served.notes) and "Rubin's rules" in served.methods
    assert set(served.by_site.query("term == 'x'").site) == {"b", "c"}
