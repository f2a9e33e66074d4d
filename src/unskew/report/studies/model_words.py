"""A regression in words: its kind, what it models, and what its coefficients are."""

import re

from unskew.analyses.estimate.results import Estimates
from unskew.report.studies.numbers import counted
from unskew.report.studies.participants import analysed_text
from unskew.report.studies.study import Provenance

# By family: the model, and what a coefficient is once any logarithm is undone.
NAMES = {
    "gaussian": ("linear regression", "Difference"),
    "binomial": ("logistic regression", "Odds ratio"),
    "poisson": ("Poisson regression", "Rate ratio"),
    "quasipoisson": ("quasi-Poisson regression", "Rate ratio"),
    "cox": ("Cox regression", "Hazard ratio"),
}


def model_name(estimates: Estimates) -> str:
    is_mixed = estimates.model.site_effect == "random"
    return ("mixed-effects " if is_mixed else "") + NAMES[estimates.model.family][0]


def effect_name(estimates: Estimates) -> str:
    return NAMES[estimates.model.family][1]


def has_ratios(estimates: Estimates) -> bool:
    return estimates.model.family != "gaussian"


def event_text(estimates: Estimates) -> str | None:
    """State the condition under which a row has the event, if the outcome is one."""
    model, design = estimates.model, estimates.design
    if model.family == "cox":
        return f"the event ({model.selection.event} = 1)"
    if model.family != "binomial":
        return None
    if design.event is None:
        return f"{design.outcome_name} = 1"
    return re.sub(r"^([^'\"=]+?) (?:is |== (?=('[^']*'|[\w.]+)$))", r"\1 = ", design.event)


def modelled_text(estimates: Estimates) -> str:
    """Name the quantity that the terms change."""
    family, outcome = estimates.model.family, estimates.design.outcome_name
    if family == "cox":
        return f"the time ({estimates.model.selection.time}) to {event_text(estimates)}"
    if family == "binomial":
        return f"the odds that {event_text(estimates)}"
    return f"the mean of {outcome}" if family == "gaussian" else f"the rate of {outcome}"


def site_phrase(estimates: Estimates) -> str:
    """Say how the model allows for the sites, as the end of a sentence."""
    if len(estimates.sites) == 1:
        return ""
    if estimates.model.family == "cox":
        return ", stratified by site"
    if estimates.model.site_effect == "none":
        return ", without adjustment for site"
    return f", with a {estimates.model.site_effect} intercept for each site"


def model_title(estimates: Estimates) -> str:
    """Name the effects, the event or the outcome, and the model."""
    model, outcome = estimates.model, estimates.design.outcome_name
    effects = f"{effect_name(estimates)}s for {event_text(estimates) or outcome}"
    if model.family == "gaussian":
        effects = f"Differences in mean {outcome}"
    return f"{effects}: {model_name(estimates)}{site_phrase(estimates)}"


def size_sentence(estimates: Estimates, record: Provenance) -> str:
    """Count those analysed. A site of the study may have none of them."""
    events = "" if estimates.events is None else f" and {counted(estimates.events, 'event')}"
    study = f", in a study of {len(estimates.sites):,} sites" if len(estimates.sites) > 1 else ""
    imputed = (
        f", with {counted(estimates.imputations, 'imputation')}" if estimates.imputations else ""
    )
    return f"{analysed_text(estimates.flow, record)}{events}{study}{imputed}."
