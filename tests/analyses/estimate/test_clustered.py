"""Standard errors that are clustered by `--group`."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import stdtr, stdtrit

from tests.analyses.estimate.fits import errors, fit, patients, pooled_fit, pooled_model, prepared
from tests.analyses.trial import at_real_sites, trial
from unskew.analyses.estimate.fit import fit_model
from unskew.core.errors import InputError

GLMS = [(f, e) for f in ("gaussian", "binomial", "poisson") for e in ("fixed", "none")]
GROUPED = {"group": "ward", "min_cell": 0}


def in_wards(family, wards, **options):
    """The first site is one ward. The others have `wards` of unequal sizes each."""
    rows = patients(family, **options)
    return rows.assign(ward=rows.site * wards + (rows.site > 0) * (rows.o**2 * wards).astype(int))


def plain_errors(rows, family, site_effect):
    model = pooled_model(rows, family, site_effect)
    if family != "cox":
        return pooled_fit(model, cov_type="cluster", cov_kwds={"groups": rows.ward.to_numpy()}).bse
    return model.fit(groups=rows.ward.to_numpy()).bse


@pytest.mark.parametrize("wards", [3, 80])
@pytest.mark.parametrize(("family", "site_effect"), GLMS)
def test_they_are_mancl_and_derouens_and_never_below_the_sandwich(family, site_effect, wards):
    rows = in_wards(family, wards)
    fitted = fit(rows, "exposed + x", family, site_effect, **GROUPED)
    model, size = pooled_model(rows, family, site_effect), len(fitted.beta)
    means = pooled_fit(model).fittedvalues
    weights = np.ones(len(rows)) if family == "gaussian" else model.family.variance(means)
    steps = []
    for ward in rows.ward.unique():  # one Newton step of the model with dummies, without the ward
        kept = (rows.ward != ward).to_numpy()
        roots = np.sqrt(weights[kept])
        residuals = (model.endog - means)[kept] / roots
        steps.append(np.linalg.lstsq(model.exog[kept] * roots[:, None], residuals)[0][:size])
    plain = plain_errors(rows, family, site_effect)[:size]
    assert_allclose(errors(fitted), np.maximum(np.linalg.norm(steps, axis=0), plain), rtol=1e-3)
    assert fitted.clusters == rows.ward.nunique() and set(fitted.freedom) == {fitted.clusters - 1}
    assert "Mancl and DeRouen" in " ".join(fitted.methods)


@pytest.mark.parametrize("family", ["gaussian", "binomial", "quasipoisson", "cox"])
def test_with_many_groups_they_are_the_sandwich_and_take_no_more_exchanges(family):
    rows = patients(family, sizes=(400, 600))
    rows["ward"] = rows.index // 2
    if family == "cox":
        rows["time"] += rows.o  # statsmodels' sandwich takes no account of ties
        rows.loc[rows.time < 2, "event"] = 1  # and is NaN with a censored row before all events
    formula = "y" * (family != "cox") + " ~ exposed + x"
    grouped, model = prepared(rows, formula, family, **GROUPED)
    ungrouped, _ = prepared(rows, formula, family)
    fitted, _ = fit_model(grouped, model), fit_model(ungrouped, model)
    assert_allclose(errors(fitted), plain_errors(rows, family, "fixed")[:2], rtol=0.02)
    assert grouped.cost.round_trips == ungrouped.cost.round_trips


def test_for_cox_they_are_near_the_jackknife_of_whole_fits():
    rows = in_wards("cox", 4)
    fitted = fit(rows, "exposed + x", "cox", **GROUPED)
    without = [fit(rows[rows.ward != ward], "exposed + x", "cox").beta for ward in set(rows.ward)]
    assert_allclose(errors(fitted), np.linalg.norm(without - fitted.beta, axis=0), rtol=0.1)


def test_intervals_cover_with_eight_unequal_clusters():
    rng, covers = np.random.default_rng(0), []
    rows = patients("gaussian", sizes=(70, 90))
    rows["ward"] = np.repeat(range(8), [5, 10, 20, 35, 6, 12, 24, 48])
    rows["exposed"] = rows.ward % 2
    # Each column is one draw of an outcome that has no effects, but a part for each ward.
    draws = rng.normal(size=(len(rows), 60)) + rng.normal(size=(8, 60))[rows.ward]
    rows = rows.assign(**{f"y{number}": y for number, y in enumerate(draws.T)})
    consortium, model = prepared(
        rows, "y ~ " + " + ".join(rows.columns[1:].drop("ward")), "gaussian", **GROUPED
    )
    for number in range(60):
        fitted = fit_model(consortium, replace(model, formula=f"y{number} ~ exposed + x"))
        covers.append(abs(fitted.beta) < stdtrit(fitted.freedom, 0.975) * errors(fitted))
    assert (np.mean(covers, 0) >= 0.93).all()


@pytest.mark.parametrize("family", ["gaussian", "binomial", "cox"])
def test_a_term_that_rests_on_one_group_is_refused_and_one_on_few_is_noted(family):
    rows = in_wards(family, 3)
    with pytest.raises(InputError, match="Without one of the groups, 'z' could not be estimated"):
        fit(rows.assign(z=1 * (rows.ward == 6)), "x + z", family, **GROUPED)
    fitted = fit(rows.assign(z=1 * rows.ward.isin([4, 6])), "z", family, **GROUPED)
    assert "'z' rests in effect on fewer than five of the 7 groups" in fitted.notes[0]


def test_too_few_groups_for_the_coefficients():
    rows = patients("gaussian")
    fitted = fit(rows.assign(ward=rows.site), "exposed + x + o", "gaussian", **GROUPED)
    assert "3 coefficients and only 3 groups" in fitted.notes[-1]
    with pytest.raises(InputError, match="a single group"):
        fit(rows.assign(ward=1, site=1), "x", "gaussian", **GROUPED)


@pytest.mark.parametrize(
    ("options", "masked"),
    [
        ({"formula": "age + treated", "time": "days", "event": "died"}, True),
        ({"formula": "days ~ age + treated", "family": "poisson", "site_effect": "none"}, False),
    ],
)
def test_real_sites_give_the_errors_of_files_in_one_place(estimate, tmp_path, options, masked):
    table, options = trial(), options | {"group": "ward"}
    table["ward"] = table.index % 36
    here, study = estimate(table=table, **options), at_real_sites(tmp_path, table)
    served = study.serve(**options, secure_aggregation=None if masked else False)
    assert_allclose(served.cov_params(), here.cov_params(), rtol=1e-6)
    assert_allclose(served.pvalues, 2 * stdtr(35, -abs(here.params / here.bse)), rtol=1e-5)
    assert ("cluster sums" in study.released()) != masked
