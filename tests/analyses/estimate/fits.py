"""Made-up patients, and `fit_model` on a data frame, for the tests of the solver."""

import numpy as np
import pandas as pd
import statsmodels.api as sm
from scipy.special import expit

from tests.analyses.consortia import consortium_of
from unskew.analyses.estimate.fit import fit_model
from unskew.data.formulas.formula import parse_formula
from unskew.queries.estimate.model import Model
from unskew.queries.selection import Selection

SIZES = (40, 90, 170)


def patients(family, seed=0, sizes=SIZES):
    """The site's level moves the exposure and the outcome. Times are tied."""
    rng = np.random.default_rng(seed)
    site = np.repeat(np.arange(len(sizes)), sizes)
    level = np.linspace(-0.6, 0.6, len(sizes))[site]
    exposed, x = rng.binomial(1, expit(level)), rng.normal(size=len(site))
    rows = pd.DataFrame({"site": site, "exposed": exposed, "x": x, "o": rng.random(len(site))})
    eta = level + 0.5 * exposed + 0.4 * x
    if family == "cox":
        times = np.ceil(10 * rng.exponential(np.exp(-eta)))
        return rows.assign(time=times, event=rng.binomial(1, 0.7, len(site)))
    if family == "gaussian":
        return rows.assign(y=rng.normal(eta))
    return rows.assign(
        y=rng.binomial(1, expit(eta)) if family == "binomial" else rng.poisson(np.exp(eta))
    )


def prepared(rows, formula, family, site_effect="fixed", **reading):
    """Return the sites and the model, for the complete rows."""
    consortium, variables = consortium_of(rows, **reading)
    survival = {"time": "time", "event": "event"} if family == "cox" else {}
    used = (*parse_formula(formula).columns, *survival)
    selection = Selection(tuple(v for v in variables if v.name in used), complete=used, **survival)
    return consortium, Model(selection, formula, family, site_effect)


def fit(rows, terms, family, site_effect="fixed", **reading):
    formula = f"~ {terms}" if family == "cox" else f"y ~ {terms}"
    return fit_model(*prepared(rows, formula, family, site_effect, **reading))


def errors(fitted):
    return np.sqrt(fitted.covariance.diagonal())


def pooled_model(rows, family, site_effect="fixed", columns=("exposed", "x"), offset=None):
    """Return statsmodels' model. Its first coefficients are ours, and any site dummies follow."""
    x = rows[list(columns)].to_numpy(float)
    if family == "cox":
        return sm.PHReg(rows.time, x, rows.event, strata=rows.site, ties="efron", offset=offset)
    dummies = pd.get_dummies(rows.site).to_numpy(float)
    x = np.hstack([x, dummies]) if site_effect == "fixed" else sm.add_constant(x)
    y = rows.y.to_numpy(float)
    if family == "gaussian":
        return sm.OLS(y if offset is None else y - offset, x)
    kind = sm.families.Binomial() if family == "binomial" else sm.families.Poisson()
    return sm.GLM(y, x, kind, offset=offset)


def pooled_fit(model, **options):
    return model.fit(**options | ({"tol": 1e-13} if isinstance(model, sm.GLM) else {}))
