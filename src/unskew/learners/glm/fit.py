"""The server's half of a linear model: its terms, its penalty, and the fit for each penalty."""

import math
import re
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from unskew.core.errors import InputError, listed, quoted
from unskew.core.lockstep import in_lockstep
from unskew.core.notes import Note, NoteKind
from unskew.core.tree import record
from unskew.data.schema.schema import Schema
from unskew.learners.base import CannotFit
from unskew.learners.census import Rarities
from unskew.learners.glm.coefficients import coefficient_rows, covariance_of
from unskew.learners.glm.collinear import LEAST_PIVOT, dependent_terms
from unskew.learners.glm.missing import missing_notes, with_missing_marked
from unskew.learners.glm.model import LinearModel
from unskew.learners.glm.newton import RUNAWAY, NoMinimum, minimise
from unskew.learners.glm.sums import (
    CROWDED,
    MOST_CELLS_AT_ONCE,
    Design,
    GlmRequest,
    GlmSums,
    MergedDesign,
    TooFewPeople,
)
from unskew.learners.glm.terms import Term, merge_notes, terms_of
from unskew.learners.samples import Ask, RowCounts

PATH = (1000.0, 300.0, 100.0, 30.0, 10.0, 3.0, 1.0, 0.1, 0.01)
UNTUNED = 1.0
MOST_COEFFICIENTS = 2000
ABSENT_CLASS = 1e-6  # the intercepts' penalty, where a class without rows would send one to −∞


@record(tag="unskew:GlmFit")
class GlmFit:
    """The coefficients for one penalty, with the sums there and the validation loss."""

    l2: float
    beta: np.ndarray
    sums: GlmSums
    validation_loss: float = math.inf


@record(tag="unskew:GlmState")
class GlmState:
    """A fit under way: `tried` of the `penalties` are done. `coefficients` come after the last."""

    counts: RowCounts
    terms: tuple[Term, ...]
    design: Design
    penalties: tuple[float, ...]
    latest: GlmFit
    best: GlmFit
    notes: tuple[str, ...] = ()
    tried: int = 0
    coefficients: list[dict[str, Any]] | None = None

    @property
    def done(self) -> float:
        return self.tried / len(self.penalties)

    @property
    def model(self) -> LinearModel:
        """With site intercepts, it has their mean."""
        return self.model_at(None)

    def model_at(self, site: int | None) -> LinearModel:
        beta, design = self.best.beta, self.design
        weight = np.zeros((len(beta), len(self.counts.nonzero)))
        weight[:, design.inputs] = beta[:, design.intercepts :]
        bias = beta[:, : design.intercepts].sum(1) / max(design.intercepts, 1)
        if site in design.sites:
            bias = beta[:, design.sites.index(site)].copy()
        if design.merges is None or design.classes is None:
            return LinearModel(weight, bias)
        # A merged class follows the class that it joined, and is as likely as half a row of that.
        joined = design.merges.classes
        rows = design.classes.searchsorted(joined)
        weight, bias = np.pad(weight, ((1, 0), (0, 0)))[rows], np.pad(bias, (1, 0))[rows]
        is_merged = joined != np.arange(len(joined))
        bias[is_merged] -= np.log(2 * self.counts.classes[rows[is_merged]])
        return LinearModel(weight[1:] - weight[0], bias[1:] - bias[0])


def coefficient_count(schema: Schema, intercepts: int = 1) -> int:
    references = sum(feature.kind == "category" for feature in schema.features)
    return _margins(schema) * (math.prod(schema.shape) - references + intercepts)


def start(
    ask: Ask, schema: Schema, rarities: Rarities, l2: float | None, sites: Sequence[int] = ()
) -> GlmState:
    """The state at β = 0. Each of `sites` gets its own intercept."""
    if rarities.is_crowded:
        raise TooFewPeople(CROWDED)
    counts, terms = rarities.counts, terms_of(schema, rarities)
    inputs = np.array([term.input for term in terms if term.is_fitted], np.int64)
    intercepts = len(sites) or int(schema.outcome_kind != "survival")
    design = Design(intercepts, tuple(sites), inputs)
    if rarities.merges is not None:
        design = MergedDesign(intercepts, tuple(sites), inputs, rarities.merges)
    if design.classes is not None:
        schema = design.fitted(schema)
        counts = replace(counts, classes=counts.classes[design.classes])
    notes = (*rarities.notes, *merge_notes(terms, rarities))
    beta = np.zeros((_margins(schema), design.size))
    fit = GlmFit(0.0, beta, ask(GlmRequest("derivatives", design, beta)))
    if fit.sums.overflows:
        raise CannotFit("The inputs are too large to square and add up. Scale them down.")
    penalties = (l2,) if l2 is not None else PATH if counts.validation else (UNTUNED,)
    state = GlmState(counts, terms, design, penalties, fit, fit, notes)
    if l2 != 0:
        return state
    if absent := [name for name, n in zip(schema.classes, counts.classes, strict=False) if not n]:
        who = "Too few people for --min-cell have" if rarities.notes else "No training row has"
        raise InputError(
            f"{who} the class '{absent[0]}', so it has no finite estimate. Give --param l2=1."
        )
    return _without_collinear(state)


def advance(
    ask: Ask,
    schema: Schema,
    state: GlmState,
    site_names: Sequence[str] = (),
    by_files: bool = False,
) -> GlmState:
    """Fit the next penalty, starting from the last. `by_files`, several share their exchanges."""
    at_once = MOST_CELLS_AT_ONCE // max(state.latest.sums.hessian.size, 1) if by_files else 1
    penalties = state.penalties[state.tried :][: max(at_once, 1)]
    works = [partial(_fit_with, l2, schema, state, site_names) for l2 in penalties]
    fits = in_lockstep(works, lambda asked: ask(tuple(asked))) if works[1:] else [works[0](ask)]
    for fit in fits:
        is_best = state.tried == 0 or fit.validation_loss < state.best.validation_loss
        state = replace(
            state, latest=fit, best=fit if is_best else state.best, tried=state.tried + 1
        )
    return state


def _fit_with(
    l2: float, schema: Schema, state: GlmState, site_names: Sequence[str], ask: Ask
) -> GlmFit:
    design, shape = state.design, state.latest.beta.shape

    def sums_at(beta: np.ndarray) -> GlmSums:
        return ask(GlmRequest("derivatives", design, beta.reshape(shape)))

    penalty, latest = _penalty(design.fitted(schema), state, l2), state.latest
    try:
        # Cox's Hessian is a difference, whose rounding error would pass for curvature.
        may_leap = schema.outcome_kind != "survival"
        beta, sums = minimise(sums_at, latest.beta.ravel(), latest.sums, penalty, l2 == 0, may_leap)
    except NoMinimum as failure:
        raise _no_estimate(state, failure, l2, site_names) from None
    fit = GlmFit(l2, beta.reshape(shape), sums)
    if len(state.penalties) == 1:
        return fit
    return replace(fit, validation_loss=ask(GlmRequest("validation", design, fit.beta)))


def conclude(ask: Ask, schema: Schema, state: GlmState, site_names: Sequence[str]) -> GlmState:
    """Add the table of coefficients, and say what it rests on."""
    best, design, notes = state.best, state.design, state.notes
    schema, groups = design.fitted(schema), ask(GlmRequest("groups", design, best.beta))
    linear_rows = state.counts.train if schema.outcome_kind == "regression" else None
    penalty = _penalty(schema, state, best.l2)
    covariance, freedom = covariance_of(best.sums, penalty, groups, linear_rows)
    terms = with_missing_marked(schema, state.counts, state.terms)
    rows = coefficient_rows(schema, terms, design, site_names, best.beta, covariance, freedom)
    notes += tuple(missing_notes(schema, state.counts, terms))
    if best.l2:
        chosen = ", chosen on validation rows" * (len(state.penalties) > 1)
        notes += (
            Note(
                f"glm has the ridge penalty l2={best.l2:g}{chosen}, so its estimates are shrunk "
                "towards 0 and its intervals approximate. That suits prediction. For odds ratios, "
                "hazard ratios or p-values, use unskew estimate.",
                topic="glm's penalty",
            ),
        )
    return replace(state, coefficients=rows, notes=notes)


def _margins(schema: Schema) -> int:
    return max(schema.outcome.n_outputs - 1, 1)


def _penalty(schema: Schema, state: GlmState, l2: float) -> np.ndarray:
    first, margins = state.design.intercepts, _margins(schema)
    by_term = l2 * np.eye(state.design.size)
    by_term[:first, :first] = min(l2, 1) * (np.eye(first) - 1 / max(first, 1))
    if schema.classes and not state.counts.classes.all():
        by_term[:first, :first] += ABSENT_CLASS * np.eye(first)
    # As if every class had coefficients, so that the fit does not depend on which is the first.
    by_class = np.eye(margins) - (margins > 1) / (margins + 1)
    return np.kron(by_class, by_term)


def _fitted_terms(state: GlmState) -> list[Term]:
    by_input = {term.input: term for term in state.terms}
    return [by_input[number] for number in state.design.inputs.tolist()]


def _without_collinear(state: GlmState) -> GlmState:
    design, fit, terms = state.design, state.latest, _fitted_terms(state)
    first, gram = design.intercepts, fit.sums.hessian[: design.size, : design.size]
    sizes = gram.diagonal()[first:]
    if not first:  # in Cox's Hessian, a term that is constant within sites leaves only rounding
        sizes = np.maximum(sizes, state.counts.nonzero[design.inputs])
    floors = np.concatenate([np.zeros(first), LEAST_PIVOT * sizes])
    kept, notes = np.ones(design.size, bool), list(state.notes)
    for place, sources in dependent_terms(gram, floors):
        kept[place] = False
        others = [f"'{terms[source - first].name}'" for source in sources if source >= first]
        by_site = first != 1 and state.counts.nonzero[terms[place - first].input]
        cause = "is constant within each site" if by_site else "is constant"
        cause = f"follows from {listed(others)}" if others else cause
        text = f"'{terms[place - first].name}' {cause} and was left out."
        notes.append(Note(text, NoteKind.LEFT_OUT))
    flat = np.tile(kept, len(fit.beta))
    sums = GlmSums(fit.sums.loss, fit.sums.gradient[flat], fit.sums.hessian[np.ix_(flat, flat)])
    fit = GlmFit(0.0, fit.beta[:, kept], sums)
    design = replace(design, inputs=design.inputs[kept[first:]])
    return replace(state, design=design, latest=fit, best=fit, notes=tuple(notes))


def _no_estimate(
    state: GlmState, failure: NoMinimum, l2: float, names: Sequence[str]
) -> InputError:
    lengths, first = (
        np.abs(failure.step).reshape(state.latest.beta.shape).max(0),
        state.design.intercepts,
    )
    at_fault = lengths >= min(RUNAWAY, lengths.max())
    terms = [
        term for term, runs in zip(_fitted_terms(state), at_fault[first:], strict=True) if runs
    ]
    if l2:
        return CannotFit(
            f"glm does not converge with l2={l2:g}. Raise --param l2, or scale the inputs down."
        )
    if not terms:
        sites = [
            names[site] for site, runs in zip(state.design.sites, at_fault, strict=False) if runs
        ]
        return InputError(
            f"A class has no training row at {listed(sites)}, so the intercept there has no finite "
            "estimate. Give --param l2=1, or leave out site_intercepts."
        )
    named = listed(f"'{term.name}'" for term in terms)
    columns = ",".join(dict.fromkeys(re.sub("[,']", "*", term.column) for term in terms))
    if failure.has_huge_values:
        return InputError(
            f"A few values of {named} are so large that they alone decide the estimate. Correct "
            "them, name them in --missing if they are codes, or use the logarithm."
        )
    verb, lacks = ("predicts", "it has") if len(terms) == 1 else ("predict", "they have")
    text = (
        f"{named} {verb} the outcome perfectly for some rows, so {lacks} no finite estimate. Give "
        f"--param l2=1, or --drop {quoted(columns)}."
    )
    if not first and any(term.kind == "number" for term in terms):
        text += (
            " In a Cox model a few huge values can look the same: correct any, or use --missing."
        )
    return InputError(text)
