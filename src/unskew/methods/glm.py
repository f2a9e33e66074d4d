from collections.abc import Sequence
from functools import partial
from typing import Any, ClassVar, Literal

from pydantic import NonNegativeFloat

from unskew.core.errors import InputError, listed
from unskew.core.notes import Note, NoteKind
from unskew.core.tree import Tree
from unskew.federation.server import Federation
from unskew.federation.site import Site, Task, task
from unskew.learners.census import find_rarities
from unskew.learners.glm import fit
from unskew.learners.glm.fit import MOST_COEFFICIENTS, GlmState
from unskew.learners.glm.missing import complete_rows
from unskew.learners.glm.model import GlmLearner, LinearModel
from unskew.learners.glm.sums import GlmSite
from unskew.learners.samples import Ask, Sample
from unskew.methods.from_sums import (
    FromSums,
    has_enough_people,
    note_unnamed_levels,
    rows_of,
    samples_of,
)

NEWTON_STEPS, WARM_STEPS = 6, 3  # that a fit usually takes from zero, and from the last penalty


class _WithSiteIntercepts:
    """True of a `Glm` that has them, and false of the class."""

    def __get__(self, method: "Glm | None", kind: type) -> bool:
        return method is not None and method.site_intercepts


class Glm(FromSums):
    """A linear, logistic, multinomial or Cox model with intervals, equal to the pooled fit."""

    paper = "Wu et al., 2012, doi:10.1136/amiajnl-2012-000862"
    learner_name = GlmLearner.name
    personal: ClassVar[Any] = _WithSiteIntercepts()
    sum_only = True
    single_reply_params = ("site_intercepts",)
    sends = (
        "sums over its rows: counts by class and category and of missing values, which of these are "
        "rare, the usual value of a nearly constant column, the training and validation losses, the "
        "gradient and Hessian and, with --group, the products of the groups' gradients"
    )

    l2: NonNegativeFloat | None = None
    """The ridge penalty; 0 for none. Default: chosen on validation rows, or 1 without any."""
    site_intercepts: bool = False
    """Give each site an intercept of its own, and so a model of its own."""
    cases: Literal["complete"] | None = None
    """`complete` fits only the rows that have a value in every column. Default: all rows."""

    @property
    def uses_validation(self) -> bool:
        return self.l2 is None

    def exchanges(self, rounds: int, sites: int, by_files: bool) -> int:
        turns = len(fit.PATH) if self.l2 is None and not by_files else 1
        return 3 + turns * (NEWTON_STEPS if turns == 1 else WARM_STEPS) + (self.l2 is None) * turns

    def check(self, fed: Federation) -> None:
        if self.site_intercepts and fed.secure:
            raise InputError(
                "The sums for a site's own intercept come from that site alone, so masks would not "
                "hide them. Drop --param site_intercepts or --secure-aggregation."
            )
        if self.site_intercepts and fed.outcome.kind == "survival":
            raise InputError(
                "A Cox model gives each site its own baseline hazard already. Drop "
                "--param site_intercepts."
            )
        count = fit.coefficient_count(fed.schema, len(fed.sites) if self.site_intercepts else 1)
        if count > MOST_COEFFICIENTS:
            raise InputError(
                f"glm would have {count:,} coefficients, and its limit is {MOST_COEFFICIENTS:,}. "
                "Use --method boost or a net, or --drop columns with many categories."
            )

    def start_at(self, fed: Federation, sites: Sequence[int]) -> GlmState:
        is_large = has_complete_cases if self.cases else has_enough_people
        with_intercept = _large_sites(fed, sites, is_large) if self.site_intercepts else ()
        ask = self._asking(fed, with_intercept or sites)
        rarities = find_rarities(ask, fed.schema, fed.min_cell, fed.exposes_sites, numbers=True)
        if self.cases:
            _report_complete_cases(fed, rarities.counts.train, sum(fed.sizes[n] for n in sites))
        note_unnamed_levels(fed, rarities.counts)
        state = fit.start(ask, fed.schema, rarities, self.l2, with_intercept)
        for note in state.notes:  # before a fit that may fail
            fed.note(note)
        return state

    def advance(self, state: GlmState, fed: Federation, sites: Sequence[int]) -> GlmState:
        ask = self._asking(fed, state.design.sites or sites)
        return fit.advance(ask, fed.schema, state, fed.names, fed.by_files)

    def finish(self, state: GlmState, fed: Federation) -> GlmState:
        ask = self._asking(fed, state.design.sites or fed.sites)
        state = fit.conclude(ask, fed.schema, state, fed.names)
        for note in state.notes:
            fed.note(note)
        if self.site_intercepts:
            biases = [state.model_at(site).bias for site in fed.sites]
            fed.sum(self.keep_own, fed.sites, state.model, biases)
        return state

    def chosen_params(self, state: GlmState) -> dict[str, float]:
        return {"l2": state.best.l2} if self.l2 is None and state.best else {}

    def tables(self, state: GlmState) -> dict[str, list[dict[str, Any]]]:
        return {"coefficients": state.coefficients} if state.coefficients else {}

    def _asking(self, fed: Federation, sites: Sequence[int]) -> Ask:
        return partial(fed.sum, complete_case_sums if self.cases else glm_sums, sites)

    @task
    def keep_own(self, site: Site, model: LinearModel, biases: list[Any]) -> int:
        site.model = LinearModel(model.weight, biases[site.index])  # type: ignore[assignment]
        return 0


@task
def glm_sums(site: Site, request: Tree) -> Tree:
    return site.memo("glm", lambda: GlmSite(rows_of(site), site.index)).answer(request)


@task
def complete_case_sums(site: Site, request: Tree) -> Tree:
    def load() -> GlmSite:
        return GlmSite(rows_of(site, _complete_cases(site)), site.index)

    return site.memo("glm on complete cases", load).answer(request)


@task
def has_complete_cases(site: Site) -> bool:
    """Whether an intercept may rest on this site's complete training rows alone."""
    return _complete_cases(site)[0].people >= max(site.min_cell, 1)


def _complete_cases(site: Site) -> list[Sample]:
    """Its complete training rows, and its complete validation rows."""
    fewest = site.min_cell if site.is_exposed else 0
    return [complete_rows(site.schema, rows, fewest) for rows in samples_of(site)]


def _report_complete_cases(fed: Federation, complete: int, rows: int) -> None:
    if complete < max(fed.min_cell, 1):
        raise InputError(
            "Too few training rows have a value in every column. Leave out the emptiest columns "
            "with --drop, or leave out --param cases=complete."
        )
    kept = "nearly all" if 0 < rows - complete < fed.min_cell else f"{complete:,}"
    text = f"glm is fitted to {kept} of the {rows:,} training rows: those that lack no value."
    fed.note(Note(text, NoteKind.LEFT_OUT, "glm's complete cases"))


def _large_sites(fed: Federation, sites: Sequence[int], is_large: Task) -> Sequence[int]:
    """The sites with enough people for an intercept, which would otherwise be their outcome."""
    # A real site that is too small takes no part, but it may have too few complete rows.
    if is_large is has_enough_people and (fed.min_cell < 2 or fed.exposes_sites):
        return sites
    large = [site for site, enough in fed.ask(is_large, sites).items() if enough]
    if small := listed(fed.names[site] for site in sites if site not in large):
        fate = "are left out of the fit and get the mean intercept" if large else "share one"
        fewest = max(fed.min_cell, 1)
        text = f"Sites of fewer than {fewest} people have no intercept, and {fate}: {small}."
        fed.note(Note(text, NoteKind.LEFT_OUT))
    return large
