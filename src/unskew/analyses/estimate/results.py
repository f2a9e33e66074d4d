"""What `estimate` finds, as plain data for the Python result, the files and the report."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from unskew.analyses.flow import FlowChart
from unskew.data.formulas.design import Design
from unskew.queries.estimate.model import Model


@dataclass(frozen=True)
class Test:
    """A χ² test or, with `denominator_freedom`, an F test."""

    statistic: float
    freedom: float
    p: float
    denominator_freedom: float | None = None


@dataclass(frozen=True)
class Overdispersion:
    """Of a Poisson fit: Pearson's χ² over its degrees of freedom, and the test that this is 1."""

    dispersion: float
    test: Test


@dataclass(frozen=True)
class Fitted:
    """One fitted model.

    Attributes:
        beta: The coefficients, in the order of the design's names.
        covariance: Theirs.
        freedom: For each, the degrees of freedom of its t distribution. Infinity means normal.
        log_likelihood: Partial for Cox, restricted for REML. None for quasi-Poisson or imputations.
        residual_sd: For a Gaussian outcome.
        site_sd: Of the random intercepts.
        clusters: The number of groups by which the standard errors are clustered.
        overdispersion: For Poisson and quasi-Poisson.
        proportional_hazards: For Cox: by term and, under `GLOBAL`, for all of them together.
        missing_information: With imputations: the fraction for each coefficient.
        methods: Full sentences for a paper's methods, on how it was fitted and its errors found.
        notes: What the user should know.
    """

    beta: np.ndarray
    covariance: np.ndarray
    freedom: np.ndarray
    log_likelihood: float | None
    residual_sd: float | None = None
    site_sd: float | None = None
    clusters: int | None = None
    overdispersion: Overdispersion | None = None
    proportional_hazards: Mapping[str, Test] = field(default_factory=dict)
    missing_information: np.ndarray | None = None
    methods: Sequence[str] = ()
    notes: Sequence[str] = ()


@dataclass(frozen=True)
class MetaAnalysis:
    """The sites' own estimates of one coefficient, pooled with random effects.

    `i2` is in per cent. The prediction interval needs three sites.
    """

    estimate: float
    se: float
    low: float
    high: float
    p: float
    tau: float
    i2: float
    q: Test
    prediction_low: float | None
    prediction_high: float | None
    sites: int


@dataclass(frozen=True)
class SiteEstimate:
    """One site's own estimate of a coefficient. `weight` is its share in the meta-analysis."""

    site: str
    term: str
    n: int
    estimate: float
    se: float
    low: float
    high: float
    weight: float | None


@dataclass(frozen=True)
class BySite:
    """The sites' own estimates, and by coefficient the meta-analysis of two or more of them."""

    estimates: Sequence[SiteEstimate]
    heterogeneity: Mapping[str, MetaAnalysis]
    methods: Sequence[str] = ()
    notes: Sequence[str] = ()


@dataclass(frozen=True)
class Estimates:
    """All that one `estimate` found.

    Attributes:
        model: What was fitted.
        design: Without rows. It names the coefficients, the terms, their levels and the event.
        fitted: With coefficients in the data's own units.
        flow: Who was left out, and the rows that were analysed.
        events: For a binomial outcome or Cox: the rows with the event.
        sites: The names of all that were asked.
        imputations: Their number, or 0 for complete cases.
        by_site: With `--by-site`.
        notes: All of them, those of `fitted` and `by_site` too.
    """

    model: Model
    design: Design
    fitted: Fitted
    flow: FlowChart
    events: int | None
    sites: Sequence[str]
    imputations: int = 0
    by_site: BySite | None = None
    notes: Sequence[str] = ()
