"""The methods paragraph of a paper, which says only what this study did."""

from collections.abc import Iterator

from unskew.analyses.estimate.inference import quasi_poisson
from unskew.analyses.estimate.results import Estimates
from unskew.core.version import VERSION
from unskew.data.formulas.conditions import levels_left
from unskew.data.variables import Variable
from unskew.queries.estimate.model import Model
from unskew.report.studies.model_words import (
    effect_name,
    model_name,
    modelled_text,
    site_phrase,
)
from unskew.report.studies.numbers import counted, in_words
from unskew.report.studies.participants import included_text
from unskew.report.studies.study import Provenance, Study


def methods_paragraph(study: Study) -> str:
    sentences, record = list(_setting(study)), study.record
    if description := study.description:
        sentences.append(f"The description included {included_text(description.flow, record)}.")
        sentences += description.methods
    if study.estimates:
        sentences += _regression(study.estimates, record)
    sentences += [*_small_cells(study), f"The analyses used unskew {VERSION}."]
    return " ".join(dict.fromkeys(sentences))


def _setting(study: Study) -> Iterator[str]:
    record, description = study.record, study.description
    sites = counted(len(record.sites), "site")
    if record.is_simulated:
        origin = f" from {sites}" if len(record.sites) > 1 else ""
        yield f"Individual data{origin} were analysed in one place."
        return
    yield (
        f"The analysis was federated, with {sites}: individual records stayed where they were held, "
        "and only aggregate statistics were sent to a coordinator."
    )
    if not record.rules.masks:
        yield "Secure aggregation was not used, so the coordinator saw each site's aggregates."
        return
    is_by_site = (description and description.missing_by_site) or (
        study.estimates and study.estimates.by_site
    )
    by_site = "; figures reported by site were released separately" if is_by_site else ""
    yield (
        "Sums were combined by secure aggregation, which shows the coordinator only their totals "
        f"over the sites{by_site}."
    )


def _regression(estimates: Estimates, record: Provenance) -> Iterator[str]:
    model, included = estimates.model, included_text(estimates.flow, record)
    yield (
        f"We modelled {modelled_text(estimates)} by {model_name(estimates)} (formula: "
        f"{' '.join(model.formula.split())}){site_phrase(estimates)}."
    )
    if not estimates.imputations and any(
        s.missing and s.removed != 0 for s in estimates.flow.steps
    ):
        yield f"The model was fitted to complete cases, and included {included}."
    else:
        yield f"The model included {included}."
    yield from estimates.fitted.methods
    if quasi_poisson(estimates):
        yield (
            "As the counts were overdispersed, quasi-Poisson intervals and p-values are also given, "
            "with the dispersion estimated from Pearson's χ²."
        )
    is_joint = any(len(places) > 1 for places in estimates.design.terms.values())
    yield (
        f"{effect_name(estimates)}s are given with 95% Wald confidence intervals and two-sided "
        f"p-values{(', and terms with several coefficients were tested jointly' if is_joint else '')}."
    )
    if estimates.by_site:
        yield from estimates.by_site.methods


def _small_cells(study: Study) -> Iterator[str]:
    if (least := study.record.rules.min_cell) < 2:
        yield "No small-cell rule was applied."
        return
    if not study.description:  # whose own methods state the rule
        yield f"To protect privacy, figures resting on fewer than {least} people were withheld."
    if study.estimates and (merged := _merged(study.estimates.model)):
        columns = in_words([f"{variable.name} (with {variable.other})" for variable in merged])
        yield f"In the model, levels with fewer people were merged in {columns}."


def _merged(model: Model) -> list[Variable]:
    """List the variables that lost a level which the inclusion criteria allow."""
    allowed = {v.name: levels_left(model.selection.where, v) for v in model.selection.variables}
    latest = {variable.name: variable for variable in model.merged}
    return [v for v in latest.values() if v.levels != allowed.get(v.name)]
