"""The tables that qualify a regression's estimates: proportional hazards, and heterogeneity."""

from unskew.analyses.estimate.results import Estimates, MetaAnalysis
from unskew.outcomes.base import MISSING
from unskew.report.studies.effects import effects_of
from unskew.report.studies.journal import Line, table_of
from unskew.report.studies.model_words import effect_name, has_ratios
from unskew.report.studies.numbers import effect_text, effect_texts, fixed, p_text, significant
from unskew.report.tables import TextTable


def hazards_table(estimates: Estimates) -> list[TextTable]:
    """Return the table of a Cox model's tests, or none."""
    design = estimates.design
    lines = [
        Line(
            design.labels[design.terms[term][0]].term if term in design.terms else "All terms",
            [fixed(test.statistic, 2), fixed(test.freedom, 0), p_text(test.p)],
        )
        for term, test in estimates.fitted.proportional_hazards.items()
    ]
    note = (
        "Schoenfeld residuals against log time. A small p-value suggests that the hazard ratio "
        "changes over the follow-up."
    )
    statistic = "χ²"
    if any(test.denominator_freedom for test in estimates.fitted.proportional_hazards.values()):
        statistic = "F"
        note += " F combines the imputations' χ² tests by the D2 rule, and df is its numerator's."
    title, headers = "Tests of proportional hazards", ["Term", statistic, "df", "p"]
    return [table_of(title, headers, lines, [note])] if lines else []


def heterogeneity_table(estimates: Estimates) -> list[TextTable]:
    """Return the table of the meta-analyses of the sites' own estimates, or none."""
    pooled = estimates.by_site.heterogeneity if estimates.by_site else {}
    effects = [effect for effect in effects_of(estimates) if effect.name in pooled]
    as_ratio, name = has_ratios(estimates), effect_name(estimates).lower()
    lines = [Line(e.title, _cells(pooled[e.name], as_ratio, e.is_readable)) for e in effects]
    headers = ["Term", "Sites", f"Pooled {name}\n(95% CI)", "95% prediction\ninterval"]
    scale = f"log {name}" if as_ratio else name
    notes = [
        "A random-effects meta-analysis of the sites' own estimates. I², the share of their "
        "variation that is beyond chance; τ, the standard deviation between sites of the "
        f"{scale}. The prediction interval is for the {name} at a new site, and "
        "needs three sites."
    ]
    headers += ["I², %", "τ", "p for\nheterogeneity"]
    return [table_of("Heterogeneity between sites", headers, lines, notes)] if lines else []


def _cells(pooled: MetaAnalysis, as_ratio: bool, is_readable: bool) -> list[str]:
    mean = effect_text(pooled.estimate, pooled.low, pooled.high, as_ratio=as_ratio)
    predicted = MISSING
    if pooled.prediction_low is not None and pooled.prediction_high is not None:
        ends = (pooled.prediction_low, pooled.prediction_high)
        predicted = " to ".join(effect_texts(ends, (pooled.low, pooled.high), as_ratio=as_ratio))
    spread = [fixed(pooled.i2, 0), significant(pooled.tau, 2), p_text(pooled.q.p)]
    return [f"{pooled.sites:,}", *([mean, predicted] if is_readable else ["", ""]), *spread]
