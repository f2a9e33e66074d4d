"""Made-up sites that differ by a random intercept, and a model of them."""

import numpy as np
import pandas as pd
from scipy.special import expit

from tests.analyses.consortia import consortium_of
from unskew.queries.estimate.model import Model
from unskew.queries.selection import Selection


def site_rows(family, sizes=(30, 45, 60, 80, 120, 200), sd=0.7, seed=0):
    """`x` and `treated` vary by row, and `teaching` by site. Each has a coefficient of 0.4."""
    rng = np.random.default_rng(seed)
    site = np.repeat(np.arange(len(sizes)), sizes)
    x, treated, teaching = rng.normal(size=len(site)), rng.binomial(1, 0.5, len(site)), site % 2
    eta = rng.normal(0, sd, len(sizes))[site] + 0.4 * (x + treated + teaching) - 0.5
    if family == "gaussian":
        y = rng.normal(eta)
    elif family == "binomial":
        y = rng.binomial(1, expit(eta))
    else:
        y = rng.poisson(np.exp(eta) if family == "poisson" else rng.gamma(np.exp(eta) / 2, 2))
    columns = {"x": x, "treated": treated, "teaching": teaching, "y": y}
    return pd.DataFrame({"site": [f"s{number:02}" for number in site], **columns})


def sites_and_model(rows, formula, family, site_effect="random", where="", **options):
    consortium, variables = consortium_of(rows, **options)
    survival = {"time": "time", "event": "event"} if family == "cox" else {}
    return consortium, Model(
        Selection(tuple(variables), where, **survival), formula, family, site_effect
    )
