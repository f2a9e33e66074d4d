"""A regression's table: ratios or differences with their intervals, beside the reference levels."""

import math
from collections.abc import Iterator, Sequence
from itertools import combinations

from unskew.analyses.estimate import inference
from unskew.analyses.estimate.results import Estimates, Fitted
from unskew.report.studies.effects import curved_terms, reference_of
from unskew.report.studies.journal import Line, table_of
from unskew.report.studies.model_words import effect_name, has_ratios, model_title, size_sentence
from unskew.report.studies.numbers import (
    chi2_phrase,
    counted,
    effect_text,
    fixed,
    in_words,
    p_text,
    significant,
)
from unskew.report.studies.splines import SplineTerm, spline_terms
from unskew.report.studies.study import Provenance
from unskew.report.tables import TextTable, capitalised

UPPER_QUARTILE = 0.6744897501960817  # of the standard normal distribution


def coefficients_table(estimates: Estimates, record: Provenance) -> TextTable:
    fitted, widened = estimates.fitted, inference.quasi_poisson(estimates)
    headers = ["Term", f"{effect_name(estimates)} (95% CI)", "p"]
    lines = list(_lines(estimates, fitted))
    if widened:
        headers[1:] = [
            "Poisson\nrate ratio (95% CI)",
            "p",
            "Quasi-Poisson\nrate ratio (95% CI)",
            "p",
        ]
        lines = [
            Line(line.label, [*line.cells, *other.cells], line.indented)
            for line, other in zip(lines, _lines(estimates, widened), strict=True)
        ]
    if fitted.missing_information is not None:
        headers.append("FMI")
    if variation := list(_site_variation(estimates)):
        lines.append(Line("Variation between sites"))
        lines += [Line(label, [figure], indented=True) for label, figure in variation]
    notes = [size_sentence(estimates, record), *_reading_notes(estimates), *_fit_notes(estimates)]
    return table_of(model_title(estimates), headers, lines, notes)


def _lines(estimates: Estimates, fitted: Fitted) -> Iterator[Line]:
    design, as_ratio, curved = estimates.design, has_ratios(estimates), curved_terms(estimates)
    ends, p_values = inference.intervals(fitted), inference.p_values(fitted)
    joint, splines = inference.term_tests(fitted, design.terms), spline_terms(estimates)

    def cells(place: int) -> list[str]:
        found = effect_text(fitted.beta[place], *ends[place], as_ratio=as_ratio)
        lost = fitted.missing_information
        return [found, p_text(p_values[place]), *([] if lost is None else [fixed(lost[place], 2)])]

    for term in sorted(joint, key=lambda term: not design.term_factors[term]):
        places = design.terms[term]
        words, level = design.labels[places[0]]
        together = p_text(joint[term].p) if len(places) > 1 or term in curved else ""
        if not design.term_factors[term]:
            found, _, *rest = cells(places[0])
            yield Line(
                words + (f" (baseline {_baseline(estimates)})" if as_ratio else ""),
                [found, "", *rest],
            )
        elif term in splines:
            yield Line(words, ["", together])
            yield from _spline_lines(splines[term], fitted, as_ratio)
        elif term in curved:
            yield Line(words, [counted(len(places), "coefficient"), together])
        elif not level:
            yield Line(words, cells(places[0]))
        else:
            yield Line(words, ["", together])
            if (reference := reference_of(estimates, term)) is not None:
                yield Line(reference, _reference_cells(as_ratio), indented=True)
            yield from (Line(design.labels[p].level, cells(p), indented=True) for p in places)


def _spline_lines(term: SplineTerm, fitted: Fitted, as_ratio: bool) -> Iterator[Line]:
    for value, found in zip(term.landmarks, term.effects(fitted, term.landmarks), strict=True):
        cells = [effect_text(*found, as_ratio=as_ratio), ""]
        cells = _reference_cells(as_ratio) if value == term.reference else cells
        yield Line(f"at {term.value_text(value)}", cells, indented=True)


def _reference_cells(as_ratio: bool) -> list[str]:
    return [f"{int(as_ratio)} (reference)", ""]


def _baseline(estimates: Estimates) -> str:
    return "odds" if estimates.model.family == "binomial" else "rate"


def _site_variation(estimates: Estimates) -> Iterator[tuple[str, str]]:
    fitted = estimates.fitted
    if (spread := fitted.site_sd) is None:
        return
    if fitted.residual_sd is None:
        yield f"SD of the log {_baseline(estimates)}", significant(spread)
        median = math.exp(min(math.sqrt(2) * spread * UPPER_QUARTILE, 700))
        yield f"Median {effect_name(estimates).lower()}", fixed(median, 2)
        return
    yield "SD of the intercepts", significant(spread)
    yield "Intraclass correlation", fixed(spread**2 / (spread**2 + fitted.residual_sd**2), 3)


def _reading_notes(estimates: Estimates) -> Iterator[str]:
    design, effect, curved = (
        estimates.design,
        effect_name(estimates).lower(),
        curved_terms(estimates),
    )
    terms = {term: own for term, own in design.term_factors.items() if own and design.terms[term]}
    sentences = ["CI, confidence interval"]
    sentences += ["FMI, fraction of missing information"] if estimates.imputations else []
    sentences = [f"{'; '.join(sentences)}."]
    sentences += ["Each term is adjusted for the others."] if len(terms) > 1 else []
    if any(not design.is_categorical(term) for term in terms.keys() - curved):
        sentences.append(f"For a number, the {effect} is per unit.")
    if any(len(design.terms[term]) > 1 for term in terms):
        sentences.append("The p-value beside a term's name tests all its coefficients together.")
    yield " ".join(sentences)
    if curved:
        yield (
            f"A single coefficient of a spline or a polynomial is no {effect}, so none is shown. "
            "Their joint test is of any association, linear or not."
        ) + (" A spline's rows compare points on its curve." if spline_terms(estimates) else "")
    yield from _interaction_notes(estimates, [own for own in terms.values() if len(own) > 1])
    is_anchored = estimates.model.has_intercept or estimates.model.site_effect == "fixed"
    if not is_anchored and has_ratios(estimates):
        yield (
            "The model has no intercept, so a level without a reference shows its "
            f"{_baseline(estimates)}, and not a ratio."
        )


def _interaction_notes(
    estimates: Estimates, interactions: Sequence[Sequence[str]]
) -> Iterator[str]:
    if not interactions:
        return
    present = set(map(frozenset, estimates.design.term_factors.values()))
    has_margins = all(
        frozenset(margin) in present
        for own in interactions
        for margin in combinations(own, len(own) - 1)
    )
    meaning = "the coefficients of products"
    if has_margins:
        effect = effect_name(estimates).lower()
        meaning = f"ratios of {effect}s" if has_ratios(estimates) else "differences of differences"
    involved = {factor for own in interactions for factor in own}
    alone = [
        estimates.design.labels[places[0]].term
        for term, places in estimates.design.terms.items()
        if term in involved and places
    ]
    yield f"The rows of an interaction (×) are {meaning}." + (
        f" Those of {in_words(alone)} alone hold where the interaction's other factors are at their "
        "reference, or 0."
        if alone
        else ""
    )


def _fit_notes(estimates: Estimates) -> Iterator[str]:
    fitted, model, sentences = estimates.fitted, estimates.model, []
    if fitted.clusters:
        sentences.append(f"Errors are clustered, in {counted(fitted.clusters, 'group')}.")
    if fitted.site_sd is not None and fitted.residual_sd is None:
        sentences.append(
            f"The median {effect_name(estimates).lower()} compares like participants at two random "
            "sites, the higher with the lower."
        )
    if fitted.residual_sd is not None:
        sentences.append(f"Residual SD {significant(fitted.residual_sd)}.")
    if spread := fitted.overdispersion:
        sentences.append(f"Dispersion {fixed(spread.dispersion, 2)} ({chi2_phrase(spread.test)}).")
    if inference.quasi_poisson(estimates):
        sentences.append("The counts are overdispersed, so report the quasi-Poisson intervals.")
    if fitted.log_likelihood is not None:
        is_restricted = (model.family, model.site_effect) == ("gaussian", "random")
        kind = "partial " if model.family == "cox" else ("restricted " if is_restricted else "")
        sentences.append(
            f"{capitalised(kind + 'log')} likelihood {fixed(fitted.log_likelihood, 1)}."
        )
    if sentences:
        yield " ".join(sentences)
