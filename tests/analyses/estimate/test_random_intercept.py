"""A random intercept for each site: against lme4, statsmodels and Laplace's formula written out."""

from dataclasses import replace

import numpy as np
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from scipy import stats
from scipy.special import expit, gammaln
from statsmodels.tools.numdiff import approx_fprime, approx_hess3

from tests.analyses.estimate.random_rows import site_rows, sites_and_model
from tests.analyses.trial import at_real_sites
from tests.helpers import REAL_DATA, needed
from unskew.analyses.estimate.random import fit_random
from unskew.core.errors import InputError
from unskew.core.notes import NoteKind
from unskew.queries.estimate.random import RANDOM_SUMS, RandomIntercept, RandomSums

FORMULA = "y ~ x + treated + teaching"


def fit(rows, family, formula=FORMULA, **options):
    return fit_random(*sites_and_model(rows, formula, family, **options))


def errors(fitted):
    return np.sqrt(fitted.covariance.diagonal())


def topics(fitted):
    return [note.topic for note in fitted.notes]


def laplace(rows, family, parameters):
    """The log likelihood at the coefficients and then the site SD, with standardised intercepts."""
    x = np.c_[np.ones(len(rows)), rows[["x", "treated", "teaching"]]]
    site, y, sd = rows.site.factorize()[0], rows.y.to_numpy(), parameters[-1]
    fixed, modes = (
        x @ parameters[:-1] + np.asarray(rows.get("exposure", 0)),
        np.zeros(site.max() + 1),
    )
    for _ in range(60):
        eta = fixed + sd * modes[site]
        mean = expit(eta) if family == "binomial" else np.exp(eta)
        curvatures = 1 + sd**2 * np.bincount(site, mean * (1 - mean * (family == "binomial")))
        modes += ((sd * np.bincount(site, y - mean) - modes) / curvatures).clip(-1 / sd, 1 / sd)
    cumulant = np.logaddexp(0, eta) if family == "binomial" else mean + gammaln(y + 1)
    return (y * eta - cumulant).sum() - (modes @ modes + np.log(curvatures).sum()) / 2


@pytest.mark.parametrize(
    ("name", "formula", "family", "beta", "se", "sd"),
    [
        (
            "impact-tbi",
            "died_6m ~ age + pupil + hypox",
            "binomial",
            {
                "age": 0.0334969,
                "pupil[T.None]": 1.739673,
                "pupil[T.One]": 0.922251,
                "hypox": 0.523826,
            },
            [0.0015275, 0.057672, 0.068081, 0.056178],
            0.342822,
        ),
        (
            "star-maths",
            "maths ~ teacher_years",
            "gaussian",
            {"Intercept": 478.26229, "teacher_years": 0.3542509},
            [4.511757, 0.1859629],
            22.23678,
        ),
    ],
)
def test_real_tables_give_the_figures_of_lme4(name, formula, family, beta, se, sd):
    consortium, model = sites_and_model(
        needed(REAL_DATA / "multisite" / f"{name}.csv"), formula, family
    )
    fitted = fit_random(consortium, model)
    places = [model.outline().names.index(term) for term in beta]
    assert (np.abs(fitted.beta[places] - [*beta.values()]) < 0.01 * np.array(se)).all()
    assert errors(fitted)[places] == pytest.approx(se, rel=0.002)
    assert fitted.site_sd == pytest.approx(sd, rel=0.001)
    assert consortium.cost.round_trips <= 5
    if family == "gaussian":
        assert fitted.residual_sd == pytest.approx(43.18927, rel=1e-5)
    else:
        assert fitted.log_likelihood == pytest.approx(-5357.431, abs=0.002)


@pytest.mark.parametrize("case", ["plain", "no events", "wide", "offset"])
@pytest.mark.parametrize("family", ["binomial", "poisson"])
def test_the_fit_is_the_maximum_of_laplaces_approximation(family, case):
    rows, formula = site_rows(family, sd=4 if case == "wide" else 1, seed=1), FORMULA
    if case == "no events":
        rows.loc[rows.site == "s01", "y"] = 0
    if case == "offset":
        rows["exposure"], formula = np.sin(rows.index) - 3, f"{FORMULA} + offset(exposure)"
    fitted = fit(rows, family, formula)
    found, arguments = np.append(fitted.beta, fitted.site_sd), (rows, family)
    covariance = np.linalg.inv(-approx_hess3(found, lambda at: laplace(*arguments, at), 1e-3))
    gradient = approx_fprime(found, lambda at: laplace(*arguments, at), 1e-5, centered=True)
    assert gradient @ covariance @ gradient < 1e-8
    assert fitted.log_likelihood == pytest.approx(laplace(*arguments, found), abs=1e-6)
    assert errors(fitted) == pytest.approx(np.sqrt(covariance.diagonal()[:-1]), rel=2e-3)


def test_reml_agrees_with_statsmodels():
    rows = site_rows("gaussian")
    fitted = fit(rows, "gaussian")
    expected = smf.mixedlm(FORMULA, rows, groups="site").fit(method="bfgs", gtol=1e-7)
    assert fitted.beta == pytest.approx(expected.fe_params.to_numpy(), abs=1e-5)
    assert fitted.site_sd**2 == pytest.approx(expected.cov_re.iloc[0, 0], rel=1e-4)
    assert fitted.residual_sd**2 == pytest.approx(expected.scale, rel=1e-5)
    assert fitted.log_likelihood == pytest.approx(expected.llf, abs=1e-6)
    assert errors(fitted) == pytest.approx(expected.bse_fe.to_numpy(), rel=2e-3)


@pytest.mark.parametrize(("sd", "mean"), [(1, 0), (1e4, 0), (1, 1e9)])
def test_sites_of_one_size_give_the_t_test_of_their_means(sd, mean):
    rows = site_rows("gaussian", [20] * 6, sd)
    means = smf.ols("y ~ teaching", rows.groupby("site").mean()).fit()
    fitted = fit(rows.assign(y=rows.y + mean), "gaussian", "y ~ teaching")
    assert fitted.beta - [mean, 0] == pytest.approx(means.params.to_numpy(), abs=1e-5)
    assert errors(fitted) == pytest.approx(means.bse.to_numpy(), rel=1e-3)
    assert fitted.freedom == pytest.approx([4, 4])


def test_laplaces_interval_makes_up_for_the_bias_in_the_variance():
    rows = site_rows("poisson", [50] * 6)
    rows["y"] = np.random.default_rng(0).poisson(
        1000 * np.exp(rows.groupby("site").x.transform("mean"))
    )
    means = np.log(rows.groupby("site").y.mean())
    fitted = fit(rows, "poisson", "y ~ 1")
    assert errors(fitted)[0] == pytest.approx(means.sem() * np.sqrt(5 / 6), rel=1e-3)
    reach = stats.t.ppf(0.975, fitted.freedom[0]) * errors(fitted)[0]
    assert reach == pytest.approx(stats.t.ppf(0.975, 5) * means.sem(), rel=1e-3)


def test_the_intercepts_freedom_is_that_where_the_columns_are_zero():
    rows = site_rows("gaussian")
    consortium, model = sites_and_model(rows.assign(x=rows.x + 100), FORMULA, "gaussian")
    centred = fit_random(consortium, replace(model, centres=np.array([0, 100, 0.5, 0.5])))
    assert centred.freedom == pytest.approx(fit_random(consortium, model).freedom, rel=1e-3)
    assert centred.freedom[0] > 100


@pytest.mark.parametrize("family", ["gaussian", "binomial", "poisson"])
def test_identical_sites_give_a_variance_of_zero_and_the_plain_fit(family):
    rows = site_rows(family, [60]).loc[[*range(60)] * 5].assign(site=np.repeat([*"abcde"], 60))
    fitted = fit(rows, family, "y ~ x")
    expected = smf.glm("y ~ x", rows, family=getattr(sm.families, family.title())()).fit()
    assert (fitted.site_sd, topics(fitted)[-1]) == (0, "no variance between sites")
    assert fitted.beta == pytest.approx(expected.params.to_numpy(), abs=1e-6)
    assert errors(fitted) == pytest.approx(expected.bse.to_numpy(), rel=1e-3)
    assert fitted.freedom[0] < 6


@pytest.mark.parametrize("masks", [True, False])
def test_a_site_without_rows_and_a_start_change_nothing(masks):
    rows = site_rows("binomial").assign(kept=lambda rows: 1 * (rows.site != "s01"))
    expected = fit(rows[rows.kept == 1], "binomial")
    consortium, model = sites_and_model(rows, FORMULA, "binomial", where="kept == 1", masks=masks)
    for start in (None, expected.beta, np.array([0, 3.0, 0, 0])):
        fitted = fit_random(consortium, model, start)
        assert fitted.beta == pytest.approx(expected.beta, abs=1e-5)
        assert fitted.freedom[[0, 3]] == pytest.approx(expected.freedom[[0, 3]], rel=0.01)


def test_overdispersion_is_doubted_and_quasi_poisson_allows_for_it():
    rows = site_rows("quasipoisson", [300] * 8)
    poisson, quasi = fit(rows, "poisson"), fit(rows, "quasipoisson")
    fixed = smf.glm("y ~ x + treated + site", rows, family=sm.families.Poisson()).fit(scale="X2")
    assert [note.kind for note in poisson.notes] == [NoteKind.DOUBT]
    assert "--family quasipoisson" in poisson.notes[0]
    assert poisson.overdispersion.dispersion == pytest.approx(fixed.scale, rel=0.01)
    assert errors(quasi)[1:3] == pytest.approx(fixed.bse[["x", "treated"]].to_numpy(), rel=0.01)
    assert errors(quasi)[3] == pytest.approx(errors(poisson)[3], rel=0.05)
    assert (quasi.log_likelihood, quasi.notes) == (None, ())
    assert not fit(site_rows("poisson", [300] * 8), "poisson").notes


@pytest.mark.parametrize("family", ["gaussian", "binomial"])
def test_confounding_by_site_is_named(family):
    rows = site_rows(family, [150] * 12, sd=0.1)
    assert "confounding by site" not in topics(fit(rows, family))
    rows["x"] += rows.site.factorize()[0] / 2
    (note,) = [note for note in fit(rows, family).notes if note.topic == "confounding by site"]
    assert "of 'x' with" in note


def test_sites_that_differ_only_in_risk_are_not_taken_for_confounded():
    assert not fit(site_rows("binomial", [1000] * 20, sd=1.5), "binomial").notes


@pytest.mark.parametrize("family", ["gaussian", "binomial"])
def test_one_site_that_outweighs_the_rest_leaves_the_intervals_finite(family):
    rows = site_rows(family, [20]).loc[[*range(20)] * 105]
    fitted = fit(rows.assign(site=np.repeat([*"abcdef"], [2000] + [20] * 5)), family, "y ~ x")
    assert fitted.site_sd == 0
    assert 0.99 < fitted.freedom[0] < 2.01


def test_intervals_of_site_level_terms_cover_with_five_unequal_sites():
    covered = []
    for seed in range(60):
        fitted = fit(site_rows("poisson", [15, 20, 40, 60, 150], 0.4, seed), "poisson")
        reaches = stats.t.ppf(0.975, fitted.freedom) * errors(fitted)
        covered.append(np.abs(fitted.beta - [-0.5, 0.4, 0.4, 0.4]) < reaches)
    assert np.mean(covered, 0)[[0, 3]].mean() >= 0.93


def test_three_sites_or_an_enormous_variance_get_a_note():
    assert "large variance between sites" in topics(fit(site_rows("binomial", sd=8), "binomial"))
    assert "few sites" in topics(fit(site_rows("gaussian", [40] * 3), "gaussian"))


@pytest.mark.parametrize(
    ("family", "change", "message"),
    [
        ("binomial", lambda rows: rows.assign(y=rows.y * rows.treated), "Separation: 'treated' "),
        ("binomial", lambda rows: rows.assign(y=1 * (rows.x > 0)), "Separation: 'x' "),
        ("poisson", lambda rows: rows.assign(y=rows.y * rows.teaching), "Separation: 'teaching' "),
        (
            "poisson",
            lambda rows: rows.assign(treated=2 * rows.x),
            "'treated' is collinear with 'x'",
        ),
        (
            "gaussian",
            lambda rows: rows.assign(treated=2 * rows.x),
            "'treated' is collinear with 'x'",
        ),
        (
            "gaussian",
            lambda rows: rows.assign(y=rows.x + (rows.site > "s02")),
            "no finite estimate",
        ),
        ("gaussian", lambda rows: rows.assign(y=rows.x), "no finite estimate"),
        (
            "binomial",
            lambda rows: rows.assign(y=1 * (rows.site > "s02")),
            "not vary within any site",
        ),
        ("gaussian", lambda rows: rows[rows.site < "s02"], "'teaching', tell all 2 sites apart"),
        ("gaussian", lambda rows: rows[rows.site < "s01"], "two sites or more"),
    ],
)
def test_a_model_without_estimates_is_refused(family, change, message):
    with pytest.raises(InputError, match=message):
        fit(change(site_rows(family)), family)


def test_groups_are_refused_only_if_they_repeat():
    rows = site_rows("gaussian")
    alone = fit(rows.assign(patient=rows.index), "gaussian", group="patient")
    assert alone.beta == pytest.approx(fit(rows, "gaussian").beta)
    with pytest.raises(InputError, match="--site-effect fixed, which clusters"):
        fit(
            rows.assign(patient=rows.site + (rows.index // 2).astype(str)),
            "gaussian",
            group="patient",
        )


def test_a_real_site_of_a_few_people_is_refused_before_it_adds_to_a_sum():
    rows = site_rows("gaussian", [2, 40, 50, 60])
    consortium, model = sites_and_model(rows, FORMULA, "gaussian")
    assert fit_random(consortium, model).site_sd > 0
    first = RandomIntercept(model, None, 1.0, min_cell=5)
    others = sites_and_model(rows[2:], FORMULA, "gaussian")[0]
    assert consortium.ask(first).between == pytest.approx(others.ask(first).between)
    consortium.is_simulated = False
    with pytest.raises(InputError, match="A site has fewer than 5 people"):
        fit_random(consortium, model)


def test_masked_sites_give_the_fit_of_files_in_one_place(estimate, tmp_path):
    rows = site_rows("poisson", [40, 50, 60])
    options = {"formula": "y ~ x", "family": "poisson", "site_effect": "random"}
    study, here = at_real_sites(tmp_path, rows), estimate(table=rows, **options)
    served = study.serve(**options)
    np.testing.assert_allclose(served.conf_int(), here.conf_int(), atol=1e-7)
    assert RANDOM_SUMS.name not in study.released()


def test_sums_that_no_site_could_send_are_rejected():
    query = RandomIntercept(
        sites_and_model(site_rows("gaussian"), FORMULA, "gaussian")[1], None, 1.0
    )
    query.check({RANDOM_SUMS.name: (sums := RandomSums.zeros(4))})
    for wrong in (RandomSums.zeros(3), replace(sums, loss=np.nan), replace(sums, rows=-1)):
        with pytest.raises(ValueError):
            query.check({RANDOM_SUMS.name: wrong})
