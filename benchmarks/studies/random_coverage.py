"""How often 95% intervals cover a known truth: with a random intercept, and by meta-analysis."""

import argparse
import itertools

import numpy as np
import pandas as pd
from scipy.special import expit, stdtrit

from unskew.analyses.estimate.by_site import estimates_by_site
from unskew.analyses.estimate.random import fit_random
from unskew.analyses.one_place import consortium_in_one_place
from unskew.core.errors import InputError
from unskew.data.read_options import Unlabelled
from unskew.data.readers.sources import Source, load_dataset
from unskew.data.variables import Variable
from unskew.privacy.protections import Protections
from unskew.queries.estimate.model import Model
from unskew.queries.selection import Selection

FAMILIES = ("gaussian", "binomial", "poisson", "quasipoisson")
TERMS = ("Intercept", "x", "treated", "teaching")
TRUTH = np.array([-0.5, 0.4, 0.4, 0.4])
SITE_SDS = (0.15, 0.35, 0.8)  # of the intercepts. The repeats take these in turn
SLOPE_SDS = (0, 0.15, 0.35)  # likewise, for the meta-analysis


def simulated(family, sites, site_sd, slope_sd, rng):
    """Sites of 20 rows or more, about 100 in the middle. `teaching` is constant within a site."""
    site = np.repeat(np.arange(sites), 20 + rng.lognormal(4.4, 1, sites).astype(int))
    x = rng.normal(rng.normal(0, 0.5, sites)[site])
    design = np.c_[np.ones(len(x)), x, rng.binomial(1, 0.5, len(x)), site % 2]
    coefficients = rng.normal(TRUTH, [site_sd, slope_sd, slope_sd, 0], (sites, 4))
    eta = (design * coefficients[site]).sum(1)
    if family == "gaussian":
        y = rng.normal(eta)
    elif family == "binomial":
        y = rng.binomial(1, expit(eta))
    else:  # for quasi-Poisson, a negative binomial count whose variance is three times its mean
        y = rng.poisson(np.exp(eta) if family == "poisson" else rng.gamma(np.exp(eta) / 2, 2))
    return pd.DataFrame(design[:, 1:], columns=TERMS[1:]).assign(y=y, site=site)


def study(rows, family):
    dataset = load_dataset([Source("rows", rows)], None, Unlabelled.of({"site": "site"}), None)
    selection = Selection(tuple(Variable(name, "number") for name in rows if name != "site"))
    model = Model(selection, "y ~ x + treated + teaching", family, "random")
    return consortium_in_one_place(dataset, Protections(min_cell=5)), model


def random_intercept(family, sites, repeat, rng):
    consortium, model = study(simulated(family, sites, SITE_SDS[repeat % 3], 0, rng), family)
    fitted = fit_random(consortium, model)
    distances = np.abs(fitted.beta - TRUTH) / np.sqrt(fitted.covariance.diagonal())
    return {
        **dict(zip(TERMS, 100 * (distances < stdtrit(fitted.freedom, 0.975)), strict=True)),
        "teaching, by lme4's z": 100 * (distances[-1] < 1.96),
        "false alarms": 100 * any(note.topic == "confounding by site" for note in fitted.notes),
        "exchanges": consortium.cost.round_trips,
    }


def meta_analysis(family, sites, repeat, rng):
    rows = simulated(family, sites, 0.35, SLOPE_SDS[repeat % 3], rng)
    pooled = estimates_by_site(*study(rows, family)).heterogeneity
    return {
        **{term: 100 * (result.low < 0.4 < result.high) for term, result in pooled.items()},
        "sites with 'treated'": pooled["treated"].sites if "treated" in pooled else 0,
    }


def table(trial, families, site_counts, repeats):
    lines = {}
    for family, sites in itertools.product(families, site_counts):
        rng, results = np.random.default_rng([FAMILIES.index(family), sites]), []
        for repeat in range(repeats):
            try:
                results.append(trial(family, sites, repeat, rng) | {"refused": 0})
            except InputError:
                results.append({"refused": 100})
        results = pd.DataFrame(results)
        lines[family, sites] = results.mean()
        if "exchanges" in results:
            lines[family, sites]["most"] = results.exchanges.max()
    return pd.DataFrame(lines).T.round(1).to_string()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=300)
    parser.add_argument("--sites", type=int, nargs="+", default=[5, 10, 30])
    parser.add_argument("--families", nargs="+", choices=FAMILIES, default=FAMILIES)
    parser.add_argument("--only", choices=["random_intercept", "meta_analysis"])
    options = parser.parse_args()
    for trial in (random_intercept, meta_analysis):
        if options.only in (None, trial.__name__):
            print(
                trial.__name__,
                table(trial, options.families, options.sites, options.repeats),
                sep="\n",
            )
