"""Results to report, made without any site: by statsmodels, or written out."""

from dataclasses import replace

import numpy as np
import pandas as pd

from unskew.analyses.describe.results import (
    ALL,
    Curve,
    Description,
    Group,
    LogRank,
    MissingValues,
    Row,
    Survival,
    SurvivalPoint,
)
from unskew.analyses.estimate import results
from unskew.analyses.estimate.results import BySite, Estimates, Fitted, MetaAnalysis, SiteEstimate
from unskew.analyses.flow import FlowChart, FlowStep
from unskew.data.variables import Variable
from unskew.federation.cost import Cost
from unskew.privacy.protections import Protections
from unskew.queries.estimate.model import Model
from unskew.queries.selection import Selection
from unskew.report.studies.study import Provenance

SITES = ["north", "south", "west"]
RECORD = Provenance(Cost(900, 400, 4), Protections(min_cell=5, masks=True), True, SITES)
FLOW = FlowChart(330, [FlowStep(["age > 18"], [], 20), FlowStep([], ["age"], 10)], 300, 300)
VARIABLES = (
    *(Variable(name, "number") for name in ("y", "died", "age", "dose")),
    Variable("stage", "category", ("I", "II", "III")),
    Variable("sex", "category", ("F", "M")),
)


def patients():
    random = np.random.default_rng(0)
    numbers = {"age": random.normal(60, 10, 300), "dose": random.normal(size=300)}
    levels = {v.name: random.choice(v.levels, 300) for v in VARIABLES if v.levels}
    frame = pd.DataFrame(numbers | levels)
    frame["y"] = 0.03 * (frame.age - 60) + 0.4 * (frame.stage == "III") + random.normal(size=300)
    return frame.assign(died=(frame.y > 0.3).astype(int))


def estimates_of(formula, beta, se, family="binomial", site_effect="fixed", variables=VARIABLES):
    model = Model(Selection(variables), formula, family, site_effect)
    fitted = Fitted(np.array(beta, float), np.diag(np.square(se)), np.full(len(beta), np.inf), -150)
    return Estimates(model, model.outline(), fitted, FLOW, 120, SITES)


def with_fit(estimates, **changes):
    return replace(estimates, fitted=replace(estimates.fitted, **changes))


def with_sites(estimates, sites):
    names, q = estimates.design.names, results.Test(4.0, len(sites) - 1, 0.135)
    own = [
        SiteEstimate(site, name, 100, beta, 0.1, beta - 0.2, beta + 0.2, 1 / len(sites))
        for name in names
        for site, beta in zip(sites, np.linspace(0.1, 0.5, len(sites)), strict=True)
    ]
    pooled = MetaAnalysis(0.3, 0.1, 0.1, 0.5, 0.003, 0.17, 50.0, q, -0.2, 0.8, len(sites))
    return replace(estimates, sites=sites, by_site=BySite(own, dict.fromkeys(names, pooled)))


def description_of(groups=SITES, column="age", level="III"):
    """The last group's figures are withheld."""
    everybody, rows = [ALL, *groups], []
    for group in everybody:
        figures = {"n": 90, "missing": 10, "mean": -61.234, "sd": 10.26, "step": 0.5}
        figures |= {"median": 61, "q1": 54, "q3": 68.5, "difference": -0.123}
        rows.append(Row(column, "", group, "number", **({} if group == groups[-1] else figures)))
    for name, n in (("-1", 75), (level, 25)):
        for group in everybody:
            figures = {} if group == groups[-1] else {"n": n, "missing": 0, "share": n / 100}
            rows.append(Row("stage", name, group, "category", **figures))
    steps = [SurvivalPoint(0, 100, 1, 1, 1), SurvivalPoint(14.0, 95, 0.9, 0.85, 0.93)]
    steps.append(SurvivalPoint(90.0, None, 0.8, 0.7, 0.87))
    curves = [Curve(group, 100, 20, steps, steps[1:]) for group in everybody[:-1]]
    log_rank, grid = LogRank(2.757, 2, 0.252, True), "The grid has 2 steps."
    return Description(
        FLOW,
        None,
        groups,
        [Group(group, 100) for group in everybody],
        rows,
        [MissingValues(r.group, column, r.missing, r.n and 0.1) for r in rows[1 : len(everybody)]],
        Survival("days", "died", [14.0, 90.0], curves, 0, log_rank, grid),
    )
