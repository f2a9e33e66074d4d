"""How often `estimate`'s 95% intervals cover a known truth: across sites, and with few clusters."""

import argparse
import itertools
from functools import partial

import numpy as np
import pandas as pd
from scipy.special import expit, stdtrit

from unskew.analyses.estimate.fit import fit_model
from unskew.analyses.one_place import consortium_in_one_place
from unskew.core.errors import InputError
from unskew.data.read_options import Unlabelled
from unskew.data.readers.sources import Source, load_dataset
from unskew.data.variables import Variable
from unskew.privacy.protections import Protections
from unskew.queries.estimate.model import Model
from unskew.queries.selection import Selection

FAMILIES = ("gaussian", "binomial", "poisson", "quasipoisson", "cox")
EFFECT = 0.4
SITES = (5, 12, 30)
# The clusters, the sites that they are nested in, and whether their sizes differ.
CLUSTERS = ((6, 1, False), (6, 2, True), (8, 3, True), (10, 5, False), (12, 3, True), (20, 5, True))


def outcomes(family, eta, rng):
    if family == "gaussian":
        return {"y": eta + rng.normal(size=len(eta))}
    if family == "binomial":
        return {"y": rng.binomial(1, expit(eta - 0.7))}
    if family == "cox":
        times, ends = rng.exponential(np.exp(-eta)), rng.exponential(2, len(eta))
        return {"time": np.minimum(times, ends), "event": 1 * (times < ends)}
    means = np.exp(eta + 0.5)
    # A negative binomial count whose variance is three times its mean.
    return {"y": rng.poisson(means if family == "poisson" else rng.gamma(means / 2, 2))}


def across_sites(family, sites, rng):
    """Sites of 20 rows or more, whose level moves the exposure, the covariate and the outcome."""
    site = np.repeat(np.arange(sites), 20 + rng.lognormal(3.7, 1, sites).astype(int))
    level = rng.normal(0, 0.7, sites)[site]
    exposed, x = rng.binomial(1, expit(level)), rng.normal(level)
    y = outcomes(family, level + EFFECT * (exposed + x), rng)
    return pd.DataFrame({"site": site, "exposed": exposed, "x": x, **y}), EFFECT


def in_clusters(family, clusters, sites, unequal, rng):
    """Half of each site's clusters are exposed. Both x and the outcome have a cluster's part.

    An odds ratio or a hazard ratio within clusters differs from that across them unless it is 1, so
    those two families have no effects.
    """
    sizes = 5 + rng.lognormal(3, 0.8, clusters).astype(int) if unequal else 30
    cluster = np.repeat(np.arange(clusters), sizes)
    site = cluster * sites // clusters
    exposed, x = cluster % 2, rng.normal(rng.normal(0, 0.5, clusters)[cluster])
    effect = EFFECT * (family in ("gaussian", "poisson"))
    level = rng.normal(0, 0.3, sites)[site] + rng.normal(0, 0.5, clusters)[cluster]
    y = outcomes(family, level + effect * (exposed + x), rng)
    return pd.DataFrame({"site": site, "cluster": cluster, "exposed": exposed, "x": x, **y}), effect


def fit(rows, family, site_effect):
    reading = Unlabelled.of({"site": "site"} | ({"group": "cluster"} if "cluster" in rows else {}))
    dataset = load_dataset([Source("rows", rows)], None, reading, None)
    variables = tuple(Variable(name, "number") for name in rows if name not in ("site", "cluster"))
    selection, formula = Selection(variables), "y ~ exposed + x"
    if family == "cox":
        selection, formula = Selection(variables, time="time", event="event"), "~ exposed + x"
    consortium = consortium_in_one_place(dataset, Protections())
    return fit_model(consortium, Model(selection, formula, family, site_effect))


def coverage(draw, family, site_effect, repeats, seed=0):
    """Return the shares of the intervals of `exposed` and `x` that cover, and the refused draws."""
    rng, covers = np.random.default_rng(seed), []
    for _ in range(repeats):
        rows, truth = draw(rng)
        try:
            fitted = fit(rows, family, site_effect)
        except InputError:
            continue
        margins = stdtrit(fitted.freedom, 0.975) * np.sqrt(fitted.covariance.diagonal())
        covers.append((abs(fitted.beta - truth) <= margins)[-2:])
    return *np.mean(covers, 0), repeats - len(covers)


def settings():
    """Yield each setting's family, its description, its way to draw rows and its site effect."""
    for family, sites in itertools.product(FAMILIES, SITES):
        yield family, f"{sites} sites", partial(across_sites, family, sites), "fixed"
    for family, (clusters, sites, unequal) in itertools.product(FAMILIES, CLUSTERS):
        if family != "quasipoisson":  # whose clustered errors are Poisson's
            text = f"{clusters} {'unequal' if unequal else 'equal'} clusters, sites: {sites}"
            draw = partial(in_clusters, family, clusters, sites, unequal)
            yield family, text, draw, "fixed" if sites > 1 or family == "cox" else "none"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=500)
    parser.add_argument("--only", default="", help="a word of the settings to run, such as cox")
    options = parser.parse_args()
    print(f"Monte Carlo error: {np.sqrt(0.95 * 0.05 / options.repeats):.2%}\n")
    print("| Family | Setting | 0/1 exposure | Number | Refused |\n|---|---|--:|--:|--:|")
    for seed, (family, text, draw, site_effect) in enumerate(settings()):
        if options.only in f"{family} {text}":
            exposed, x, refused = coverage(draw, family, site_effect, options.repeats, seed)
            print(f"| {family} | {text} | {exposed:.1%} | {x:.1%} | {refused} |", flush=True)


if __name__ == "__main__":
    main()
