"""A logistic `estimate` over ten sites: its time beside statsmodels' on the pooled rows."""

import argparse
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import statsmodels.api as sm
from scipy.special import expit

import unskew

SITES = 10


def patients(rows, terms):
    """Half of the columns are numbers and half are 0 or 1. The sites differ in both and in risk."""
    rng = np.random.default_rng(0)
    site = rng.choice(SITES, rows, p=np.arange(1, SITES + 1) / sum(range(SITES + 1)))
    level = rng.normal(0, 0.5, SITES)[site]
    x = rng.normal(0.5 * level[:, None], size=(rows, terms))
    x[:, ::2] = x[:, ::2] > 0.5
    y = rng.binomial(1, expit(level - 1 + x @ rng.normal(0, 0.2, terms)))
    return pd.DataFrame(x).add_prefix("x").assign(y=y, site=site)


def timed(name, fit):
    """Print the time that `fit` takes, and return it with the result."""
    wall, processor = time.perf_counter(), time.process_time()
    result = fit()
    wall, processor = time.perf_counter() - wall, time.process_time() - processor
    print(f"| {name} | {wall:.2f} | {processor:.2f} |", flush=True)
    return wall, result


def federated(rows, names, **options):
    with tempfile.TemporaryDirectory() as folder:
        options |= {"site": "site", "out": Path(folder) / "estimates", "quiet": True}
        return unskew.estimate(f"y ~ {' + '.join(names)}", data=rows, **options)


def design(rows, names, site_effect):
    """Return statsmodels' matrix. Its time leaves this out, whereas ours starts at the data frame."""
    x = sm.add_constant(rows[names])
    if site_effect == "none":
        return x
    return x.join(pd.get_dummies(rows.site, prefix="site", drop_first=True, dtype=float))


def pooled(y, x, kind):
    if kind == "Logit":
        result = sm.Logit(y, x).fit(disp=False)
    else:
        result = sm.GLM(y, x, sm.families.Binomial()).fit()
    return result.params, result.bse


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--terms", type=int, default=30)
    options = parser.parse_args()
    rows = patients(options.rows, options.terms)
    names, findings = list(rows.columns[: options.terms]), []
    federated(rows[:5000], names)  # so that no import is timed
    print("| Fit | Seconds | Processor seconds |\n|---|--:|--:|")
    for effect in ("fixed", "none"):
        fit = partial(federated, rows, names, site_effect=effect)
        ours, result = timed(f"`estimate`, site effect {effect}", fit)
        x = design(rows, names, effect)
        for kind in ("Logit", "GLM"):
            name = f"statsmodels' {kind}, {'with' if effect == 'fixed' else 'no'} site dummies"
            theirs, (estimates, errors) = timed(name, partial(pooled, rows.y, x, kind))
            gap = (abs(result.params[names] - estimates) / errors).max()
            findings.append(f"{ours / theirs:.2f} times {name}; within {gap:.0e} standard errors")
    print("", *findings, sep="\n")


if __name__ == "__main__":
    main()
