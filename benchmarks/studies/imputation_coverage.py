"""Bias and coverage of `estimate --impute` against a known truth, beside the complete cases.

A confounder raises the chance of a 0/1 exposure and the outcome. The 3 to 10 sites differ in size
(40 to 400 people), in the confounder's mean and in baseline risk. Each repeat has 5 to 20
imputations. The completed rows come from the product. To save time, each completed data set is
fitted here by Newton's method on the sites' own likelihoods, which `--through-queries` replaces by
the product's exchanges.

    python benchmarks/studies/imputation_coverage.py --repeats 200
"""

import argparse
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np
import pandas as pd
from scipy.special import expit, stdtrit

from unskew.analyses.consortium import Consortium
from unskew.analyses.estimate.fit import fit_model
from unskew.analyses.estimate.imputation import imputed_models, pool_fits
from unskew.analyses.estimate.results import Fitted
from unskew.analyses.one_place import consortium_in_one_place
from unskew.core.streams import stream
from unskew.data.read_options import Unlabelled
from unskew.data.readers.sources import Source, load_dataset
from unskew.data.variables import Variable
from unskew.learners.glm.likelihood import Likelihood
from unskew.privacy.protections import Protections
from unskew.queries.estimate.imputation_chain import SiteChains
from unskew.queries.estimate.imputation_gaps import Gaps
from unskew.queries.estimate.model import Model
from unskew.queries.selection import Selection, selected

FAMILIES = ("gaussian", "binomial", "cox")
CONFOUNDERS = ("continuous", "binary", "three levels")
MECHANISMS = ("completely at random", "at random", "one site")
EXPOSURE, MISSING_SHARE = 0.5, 0.4
EFFECTS = {"continuous": [0.6], "binary": [1.0], "three levels": [0.6, 1.2]}
SITE_SIZES = (40, 400)
LEVELS = ("a", "b", "c")


@dataclass(frozen=True)
class Scenario:
    family: str
    confounder: str
    mechanism: str

    def rows(self, rng: np.random.Generator) -> pd.DataFrame:
        sizes = np.exp(rng.uniform(*np.log(SITE_SIZES), rng.integers(3, 11))).astype(int)
        site, size = np.repeat(np.arange(len(sizes)), sizes), sizes.sum()
        level, baseline = rng.normal(0, 0.5, (2, len(sizes)))[:, site]
        if self.confounder == "continuous":
            x = level + rng.normal(size=size)
            effect = EFFECTS["continuous"][0] * x
        else:
            cuts = [0] if self.confounder == "binary" else [-0.8, 0.8]
            x = np.digitize(1.5 * level + rng.logistic(size=size), cuts)
            effect = np.array([0, *EFFECTS[self.confounder]])[x] - 0.5
        exposed = 1.0 * (rng.random(size) < expit(1.5 * effect))
        margin = baseline + effect + EXPOSURE * exposed
        table = pd.DataFrame({"site": [f"s{n}" for n in site], "exposed": exposed})
        if self.family == "gaussian":
            table["y"] = margin + rng.normal(size=size)
        elif self.family == "binomial":
            table["y"] = 1.0 * (rng.random(size) < expit(margin - 0.8))
        else:
            death, censoring = rng.exponential(np.exp(-margin)), rng.uniform(0, 1.5, size)
            table["time"], table["y"] = np.minimum(death, censoring), 1.0 * (death < censoring)
        table["x"] = np.array(LEVELS)[x] if self.confounder == "three levels" else 1.0 * x
        table.loc[self._lacking(table, site, rng), "x"] = None
        if self.mechanism == "two columns":
            table.loc[rng.random(size) < expit(-1.5 + self._risk(table)), "exposed"] = None
        return table

    def model(self, *, complete_cases: bool) -> Model:
        x = Variable("x", "category", LEVELS) if self.confounder == "three levels" else None
        outcome = ("time", "y") if self.family == "cox" else ("y",)
        numbers = (Variable(name, "number") for name in ("exposed", *outcome))
        selection = Selection(
            (*numbers, x or Variable("x", "number")),
            "",
            (*outcome, "exposed", "x") if complete_cases else outcome,
            *(outcome if self.family == "cox" else ()),
        )
        formula = "exposed + x" if self.family == "cox" else "y ~ exposed + x"
        return Model(selection, formula, self.family, "fixed")

    def _lacking(
        self, table: pd.DataFrame, site: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        if self.mechanism == "one site":
            return site == 0
        if self.mechanism == "at random":
            exposed, risk = table["exposed"] - table["exposed"].mean(), self._risk(table)
            return rng.random(len(site)) < expit(-0.5 + 0.6 * risk + exposed + 0.8 * exposed * risk)
        return rng.random(len(site)) < MISSING_SHARE

    def _risk(self, table: pd.DataFrame) -> pd.Series:
        return (table["y"] - table["y"].mean()) / table["y"].std()


def sites_of(table: pd.DataFrame) -> Consortium:
    dataset = load_dataset([Source("rows", table)], None, Unlabelled.of({"site": "site"}), None)
    return consortium_in_one_place(dataset, Protections(min_cell=5))


def fit_directly(consortium: Consortium, models: Sequence[Model]) -> list[Fitted]:
    """Fit each model as `fit_model` does, without its queries and its tests of assumptions."""
    likelihoods: list[list[Likelihood]] = [[] for _ in models]
    for site in consortium._sites._sites.values():
        frame, imputation = selected(site, models[0].selection), models[0].imputation
        chains = imputation and SiteChains(Gaps(site.name, frame, imputation.plan))
        for model, sites in zip(models, likelihoods, strict=True):
            rows = frame
            if chains:
                rows = chains.completed(model.imputation.number, model.imputation.history)
            y = rows.columns["y"]
            if model.family == "cox":
                y = np.column_stack([rows.columns["time"], y])
            sites.append(Likelihood(model.family, model.design(rows).x, y, np.zeros(len(y)), True))
    fits: list[Fitted] = []
    for sites in likelihoods:
        start = fits[0].beta if fits else np.zeros(sites[0].x.shape[1])
        fits.append(_newton([site for site in sites if len(site.y)], start))
    return fits


def _newton(sites: Sequence[Likelihood], beta: np.ndarray) -> Fitted:
    is_linear, decrement = sites[0].family == "gaussian", np.inf
    while decrement > 2:  # a step of that length ends within about 0.03 standard errors
        sums = [site.sums(beta) for site in sites]
        gradient = sum(own.gradient for own in sums)
        covariance = np.linalg.inv(sum(own.hessian for own in sums))
        beta, decrement = beta - covariance @ gradient, gradient @ covariance @ gradient
    freedom = sum(len(site.y) - 1 for site in sites) - len(beta) if is_linear else np.inf
    if is_linear:
        covariance = covariance * (2 * sum(own.loss for own in sums) - decrement) / freedom
    return Fitted(beta, covariance, np.full(len(beta), freedom), None)


def fit_through_queries(consortium: Consortium, models: Sequence[Model]) -> list[Fitted]:
    first = fit_model(consortium, models[0])
    return [first, *(fit_model(consortium, model, first.beta) for model in models[1:])]


def trial(scenario: Scenario, repeat: int, fit) -> np.ndarray:
    """Return, with imputation and for complete cases, two coefficients' errors and intervals."""
    rng = stream("imputation coverage", *vars(scenario).values(), repeat)
    consortium = sites_of(scenario.rows(rng))
    model, imputations = scenario.model(complete_cases=False), int(rng.integers(5, 21))
    models = imputed_models(consortium, model, imputations, repeat).models
    exchanges, results = consortium.cost.round_trips, []
    for own in (models, [scenario.model(complete_cases=True)]):
        fitted = pool_fits(fit(consortium, own))
        errors = fitted.beta[[0, -1]] - [EXPOSURE, EFFECTS[scenario.confounder][-1]]
        reach = (stdtrit(fitted.freedom, 0.975) * np.sqrt(fitted.covariance.diagonal()))[[0, -1]]
        results += [*errors, *(100 * (np.abs(errors) <= reach)), 2 * reach[0]]
    return np.array([*results, exchanges])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--repeats", type=int, default=200)
    parser.add_argument("--families", nargs="+", default=FAMILIES)
    parser.add_argument("--confounders", nargs="+", default=CONFOUNDERS)
    parser.add_argument("--mechanisms", nargs="+", default=MECHANISMS, help="or 'two columns'")
    parser.add_argument("--through-queries", action="store_true")
    options = parser.parse_args()
    fit = fit_through_queries if options.through_queries else fit_directly
    figures = ["bias", "bias of x", "cover", "cover of x", "width"]
    columns = [*figures, *(f"complete: {figure}" for figure in figures), "exchanges"]
    keys = list(product(options.families, options.confounders, options.mechanisms))
    means = []
    for key in keys:
        means.append(np.mean([trial(Scenario(*key), n, fit) for n in range(options.repeats)], 0))
        print(*key, *means[-1].round(3), sep=", ", file=sys.stderr)
    index = pd.MultiIndex.from_tuples(keys, names=["family", "confounder", "missing"])
    table = pd.DataFrame(means, index, columns)
    print(table.round(3).to_string())
    for level in index.names:
        print(table.groupby(level=level, sort=False).mean().round(3).to_string())


if __name__ == "__main__":
    main()
