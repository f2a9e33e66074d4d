"""`fit_model` against statsmodels on the pooled rows, and where there is no estimate."""

import math
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import brentq
from scipy.special import softmax

from tests.analyses.estimate.fits import errors, fit, patients, pooled_fit, pooled_model, prepared
from unskew.analyses.estimate.fit import fit_model
from unskew.core.errors import InputError, Refusal
from unskew.core.notes import NoteKind
from unskew.queries.estimate.newton import DERIVATIVES, Derivatives, ModelSums

MODELS = [(f, effect) for f in ("binomial", "poisson") for effect in ("fixed", "none")]
MODELS.append(("cox", "fixed"))
LINEAR = [("gaussian", "fixed"), ("gaussian", "none")]


def events(rows):
    return (rows.event if "event" in rows else rows.y) > 0


@pytest.mark.parametrize(("family", "site_effect"), MODELS + LINEAR)
def test_it_equals_the_pooled_fit_with_an_offset(family, site_effect):
    rows = patients(family)
    fitted = fit(rows, "exposed + x + offset(o)", family, site_effect)
    model = pooled_model(rows, family, site_effect, offset=rows.o.to_numpy())
    truth, size = pooled_fit(model), len(fitted.beta)
    assert_allclose(fitted.beta, truth.params[:size], rtol=1e-6)
    assert_allclose(fitted.covariance, truth.cov_params()[:size, :size], rtol=1e-6, atol=1e-9)
    assert fitted.log_likelihood == pytest.approx(truth.llf, abs=1e-6)
    assert set(fitted.freedom) == {truth.df_resid if family == "gaussian" else math.inf}
    if family == "gaussian":
        assert fitted.residual_sd == pytest.approx(math.sqrt(truth.scale))


@pytest.mark.parametrize("unit", [1e-6, 1, 1e9])
def test_quasi_poisson_has_the_same_errors_in_any_unit(unit):
    rows = patients("poisson")
    truth = pooled_fit(pooled_model(rows, "poisson"))
    dispersion = truth.pearson_chi2 / truth.df_resid
    fitted = fit(rows.assign(y=unit * rows.y), "exposed + x", "quasipoisson")
    assert_allclose(errors(fitted), truth.bse[:2] * math.sqrt(dispersion), rtol=1e-6)
    assert fitted.log_likelihood is None and set(fitted.freedom) == {truth.df_resid}


def test_the_exchanges_are_few_and_do_not_depend_on_units():
    def exchanges(rows, family, **options):
        consortium, model = prepared(rows, "y ~ exposed + x", family)
        return fit_model(consortium, model, **options), consortium.cost.round_trips

    rows = patients("binomial")
    exact, count = exchanges(rows, "binomial")
    assert count == 4 == exchanges(rows.assign(x=rows.x * 1e6), "binomial")[1]
    rough, fewer = exchanges(rows, "binomial", tolerance=0.02)
    assert fewer < count and (abs(rough.beta - exact.beta) < 0.02 * errors(exact)).all()
    assert exchanges(rows, "binomial", start=exact.beta)[1] == 1
    assert_allclose(exchanges(rows, "binomial", start=np.array([9, -9]))[0].beta, exact.beta)
    assert exchanges(patients("gaussian"), "gaussian")[1] == 2


@pytest.mark.parametrize("family", ["binomial", "poisson", "cox"])
def test_sites_without_rows_or_events_add_nothing_and_small_ones_go_uncounted(family):
    rows, outcome = patients(family), "event" if family == "cox" else "y"
    extra = [
        rows[:9].assign(site=3, **{outcome: 0}),
        rows[:4].assign(site=4, **{outcome: 0}),
        rows[:9].assign(site=5, x=np.nan),
        rows[:9].assign(site=6, y=1)[: 9 * (family == "binomial")],
    ]
    alone, fitted = (
        fit(rows, "exposed + x", family),
        fit(pd.concat([rows, *extra]), "exposed + x", family),
    )
    assert_allclose([fitted.beta, errors(fitted)], [alone.beta, errors(alone)], rtol=1e-6)
    assert fitted.log_likelihood == pytest.approx(alone.log_likelihood)
    assert ("At 2 sites" if family == "binomial" else "At 1 site,") in fitted.notes[-1]


@pytest.mark.parametrize(("family", "site_effect"), MODELS)
def test_sites_that_are_tiny_separated_or_lack_a_level_spoil_nothing(family, site_effect):
    rows = patients(family, sizes=(2, 3, 20, 20, 100))
    rows.loc[rows.site == 2, "exposed"] = 0
    rows.loc[rows.site == 3, "exposed"] = 1 * events(rows)
    rows.loc[[0, 1, 2, 3], "event" if family == "cox" else "y"] = [0, 1, 1, 0]
    fitted = fit(rows, "exposed + x", family, site_effect)
    truth = pooled_fit(pooled_model(rows, family, site_effect))
    assert_allclose(fitted.beta, truth.params[: len(fitted.beta)], rtol=1e-6)


def test_many_tiny_sites_get_the_advice_to_use_random_effects():
    rows = patients("binomial", sizes=[6] * 15)
    assert "--site-effect random" in fit(rows, "x", "binomial").notes[-1]
    assert not fit(rows, "x", "binomial", "none").notes


@pytest.mark.parametrize("tolerance", [1e-6, 0.02])
@pytest.mark.parametrize(("family", "site_effect"), MODELS)
def test_a_level_without_events_is_named_soon(family, site_effect, tolerance):
    rows = patients(family)
    rows["ward"] = np.where(
        ~events(rows) & (rows.index % 5 == 0), "c", np.where(rows.o < 0.5, "a", "b")
    )
    formula = "y" * (family != "cox") + " ~ x + C(ward, Treatment('a'))"
    consortium, model = prepared(rows, formula, family, site_effect)
    with pytest.raises(InputError, match=r"^Separation: '[^ ]+ [^ ]+\[T.c\]' predicts.*--formula"):
        fit_model(consortium, model, tolerance=tolerance)
    assert consortium.cost.round_trips <= 10


@pytest.mark.parametrize("site_effect", ["fixed", "none"])
def test_complete_separation_is_named(site_effect):
    rows = patients("binomial")
    with pytest.raises(InputError, match="Separation: 'z' predicts"):
        fit(rows.assign(z=(2 * rows.y - 1) * rows.o), "x + z", "binomial", site_effect)


def test_a_term_that_orders_all_the_events_does_not_converge():
    rows = patients("cox", sizes=[60])
    with pytest.raises(InputError, match=r"does not converge: the estimate of 'z'.*--formula"):
        fit(rows.assign(time=rows.o, z=rows.o), "x + z", "cox")


@pytest.mark.parametrize("huge", [1e5, 1e12])
@pytest.mark.parametrize(("family", "site_effect"), MODELS)
def test_a_huge_value_is_no_separation(family, site_effect, huge):
    rows = patients(family)
    row = rows.index[~events(rows)][3]
    without = fit(rows.drop(row), "exposed + x", family, site_effect)
    rows.loc[row, "x"] = -huge  # which the fit predicts perfectly
    assert_allclose(fit(rows, "exposed + x", family, site_effect).beta, without.beta, rtol=1e-6)
    rows.loc[row, "x"] = huge  # which forces the slope to nearly 0
    assert -40 < fit(rows, "exposed + x", family, site_effect).beta[-1] * huge < 0


def test_a_huge_value_at_the_first_event_leaves_cox_exact():
    rows = patients("cox")
    without = fit(rows[1:], "exposed + x", "cox")
    rows.loc[0, ["x", "time", "event"]] = 1e9, 0.5, 1
    fitted = fit(rows, "exposed + x", "cox")
    assert_allclose([fitted.beta, errors(fitted)], [without.beta, errors(without)], rtol=1e-6)


def test_a_term_that_varies_only_where_nobody_has_the_event_is_named():
    rows = patients("binomial")
    rows.loc[rows.site == 0, "y"] = 0
    with pytest.raises(InputError, match="'z' does not vary within any site, once the sites"):
        fit(rows.assign(z=np.where(rows.site == 0, rows.o, 0.1)), "x + z", "binomial")


def test_an_exact_fit_is_refused():
    rows = patients("poisson")
    with pytest.raises(InputError, match="give the outcome exactly"):
        fit(rows.assign(y=3 * rows.x + rows.site), "exposed + x", "gaussian")


@pytest.mark.parametrize(("family", "site_effect"), MODELS)
@pytest.mark.parametrize("scale", [1e9, 1e300])
def test_an_offset_that_overflows_is_refused_and_named(family, site_effect, scale):
    rows = patients(family)
    with pytest.raises(InputError, match="An offset is usually a logarithm"):
        fit(rows.assign(o=scale * rows.o), "x + offset(o)", family, site_effect)


@pytest.mark.parametrize("scale", [1e2, 1e3, 1e4, 1e5])
@pytest.mark.parametrize("seed", range(6))
def test_a_wide_offset_gives_the_true_estimate_or_is_named(scale, seed):
    """Beyond a range of 100, the processor's rounding decides whether the search gets there."""
    rows = patients("poisson", seed)
    x, y, offset = rows.x.to_numpy(), rows.y.to_numpy(), scale * rows.o.to_numpy()
    slope = brentq(lambda beta: y @ x / y.sum() - softmax(beta * x + offset) @ x, -1e6, 1e6)
    shares = softmax(slope * x + offset)
    error = (y.sum() * shares @ np.square(x - shares @ x)) ** -0.5
    try:
        fitted = fit(rows.assign(o=offset), "x + offset(o)", "poisson", "none")
    except InputError as refusal:
        assert scale > 100 and "An offset is usually a logarithm" in str(refusal)
    else:
        assert_allclose([fitted.beta[1], errors(fitted)[1]], [slope, error], rtol=1e-5)


def score_test(rows, beta, places):
    """Test x·log(time) by going through the events one by one, with Efron's weights."""
    x = rows[["exposed", "x"]].to_numpy(float)
    score, information = np.zeros(4), np.zeros((4, 4))
    for (site, time), died in rows[rows.event == 1].groupby(["site", "time"]):
        z = np.hstack([x, x * np.log(time)])
        risks = np.exp(x @ beta) * ((rows.site == site) & (rows.time >= time)).to_numpy()
        for done, row in enumerate(died.index):
            weights = risks * (1 - rows.index.isin(died.index) * done / len(died))
            score += z[row] - np.average(z, 0, weights)
            information += np.cov(z.T, aweights=weights, bias=True)
    kept = [0, 1, *places]
    return score[kept] @ np.linalg.solve(information[np.ix_(kept, kept)], score[kept])


def test_proportional_hazards_are_tested_by_term_and_together_also_with_times_of_zero():
    rows = patients("cox", sizes=(40, 50))
    rows.loc[[0, 1, 50], ["time", "event"]] = 0.5, 1
    fitted = fit(rows.assign(time=np.floor(rows.time) * 86400), "exposed + x", "cox")
    for term, places in {"exposed": [2], "x": [3], "GLOBAL": [2, 3]}.items():
        test = fitted.proportional_hazards[term]
        assert test.statistic == pytest.approx(score_test(rows, fitted.beta, places), rel=1e-5)
    assert not fit(rows.assign(time=7), "exposed + x", "cox").proportional_hazards


def test_poisson_counts_get_no_warning():
    fitted = fit(patients("poisson"), "exposed + x", "poisson")
    assert fitted.overdispersion.test.p > 0.05
    assert NoteKind.DOUBT not in [note.kind for note in fitted.notes]


def test_neither_side_takes_what_does_not_fit_the_model():
    consortium, model = prepared(patients("binomial"), "y ~ x", "binomial")
    with pytest.raises(Refusal, match="do not match the terms"):
        consortium.ask(Derivatives(model, np.zeros(2)))
    query, sums = Derivatives(model, np.zeros(1)), ModelSums.zeros(1)
    query.check({DERIVATIVES.name: sums})
    for wrong in (ModelSums.zeros(2), replace(sums, constant=math.nan), replace(sums, rows=-1)):
        with pytest.raises(ValueError, match="wrong shape|not finite|negative"):
            query.check({DERIVATIVES.name: wrong})
