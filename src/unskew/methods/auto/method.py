"""The server's half of `auto`: FedACG's rounds, and then every other model that it blends."""

from collections.abc import Generator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from unskew.core.errors import InputError
from unskew.core.tree import Tree, record
from unskew.core.weights import Weights
from unskew.federation.method import SavePoint
from unskew.federation.server import Federation
from unskew.learners.base import CannotFit
from unskew.learners.blend import NET, Blend, BlendLearner, Member
from unskew.learners.glm.fit import MOST_COEFFICIENTS, coefficient_count
from unskew.methods import boost, from_sums, glm
from unskew.methods.auto import groups, shares, site_blend
from unskew.methods.boost import Boost
from unskew.methods.fedacg import FedACG, FedAcgState
from unskew.methods.from_sums import FromSums
from unskew.methods.glm import Glm

FOR_TABLES: dict[str, FromSums] = {"glm": Glm(), "boost": Boost()}


@record(tag="unskew:AutoState")
class AutoState:
    """What follows the rounds. Models are by kind, for all the sites and then for each group."""

    counts: np.ndarray  # of the training rows, by class
    groups: list[list[int]]
    models: list[dict[str, Tree]]
    left_out: dict[str, str]  # why, by kind
    under_way: Tree = None
    groups_judged: bool = False
    blend: Blend | None = None
    losses: dict[str, float] | None = None  # of the shared models, on the validation rows


Steps = Generator[SavePoint, None, AutoState]


class Auto(FedACG):
    """Fits the shared models that suit the data. Each site blends them with models of its own."""

    paper = ""
    learner_name = BlendLearner.name
    personal = True
    needs_validation = True
    tolerates_absence = False
    sum_only = True
    task_modules = (groups, shares, site_blend, from_sums, glm, boost)
    sends = (
        "model updates, counts by class, validation losses and, without masks, its own net after "
        f"one more round; for tables also what glm sends ({Glm.sends}) and what boost sends "
        f"({Boost.sends})"
    )

    find_groups: bool = True
    """Look for groups of sites that contradict each other. Never under secure aggregation."""

    def exchanges(self, rounds: int, sites: int, by_files: bool) -> int:
        shared = sum(method.exchanges(1, sites, by_files) for method in FOR_TABLES.values())
        return rounds + shared + 3

    def round(self, state: Any, fed: Federation) -> Any:
        return state if isinstance(state, AutoState) else super().round(state, fed)

    def finish(self, state: FedAcgState | AutoState, fed: Federation) -> Steps:
        if isinstance(state, FedAcgState):
            state = self._begin(state.model, fed)
        if not state.groups_judged:
            state = yield from self._group_nets(state, fed)
        for kind, method in FOR_TABLES.items():
            for place, sites in enumerate([fed.sites, *state.groups]):
                if kind not in state.left_out and kind not in state.models[place]:
                    state = yield from _fitted(state, fed, method, kind, place, sites)
        shared, *of_groups = state.models
        by_kind, losses = shares.weigh(fed, list(fed.sites), shared)
        for sites, models in zip(state.groups, of_groups, strict=True):
            own = shares.weigh(fed, sites, models)[0]
            fed.ask(site_blend.blend, sites, models, "group", own, state.counts)
        if not state.groups:
            fed.ask(site_blend.blend, fed.sites, shared, "shared", by_kind, state.counts)
        members = {
            f"shared {kind}": Member(shared[kind], share, np.zeros(1))
            for kind, share in by_kind.items()
            if share
        }
        return replace(state, blend=Blend(members), losses=losses)

    def global_model(self, state: FedAcgState | AutoState) -> Any:
        if isinstance(state, FedAcgState):
            return Blend.of(f"shared {NET}", state.model)
        return state.blend or Blend.of(f"shared {NET}", state.models[0][NET])

    def chosen(self, state: Any, names: Sequence[str]) -> dict[str, Any] | None:
        if not isinstance(state, AutoState) or state.blend is None:
            return None
        return {
            "shared": state.blend.shares,
            "validation_loss": state.losses,
            "groups": [[names[site] for site in sites] for sites in state.groups],
            "left_out": state.left_out,
            "why": _why(state),
        }

    def _begin(self, net: Weights, fed: Federation) -> AutoState:
        counts = fed.sum(shares.class_counts, fed.sites) if fed.classes else np.zeros(0)
        left_out = {
            kind: why for kind, method in FOR_TABLES.items() if (why := _unsuited(method, fed))
        }
        found: list[list[int]] = []
        if fed.secure:
            left_out["groups"] = "Finding them needs each site's own update."
        elif self.find_groups:
            found = groups.by_updates(fed, net, counts)
        return AutoState(counts, found, [{NET: net}, *({} for _ in found)], left_out)

    def _group_nets(self, state: AutoState, fed: Federation) -> Steps:
        """Give each group a net, and keep the groups only if those clearly beat the shared one."""
        fit = state.under_way or groups.start(fed, state.models[0][NET], state.groups, state.counts)
        while not fit.has_ended:
            fit = groups.advance(self, fed, fit, state.counts)
            yield SavePoint(replace(state, under_way=fit), 1)
        nets = fit.best if fit.is_worthwhile else []
        return replace(
            state,
            groups=state.groups if nets else [],
            models=[state.models[0], *({NET: net} for net in nets)],
            under_way=None,
            groups_judged=True,
        )


def _why(state: AutoState) -> str:
    losses = ", ".join(f"{kind} {loss:.3f}" for kind, loss in (state.losses or {}).items())
    groups = f" The sites fall into {len(state.groups)} groups, which one net serves far worse."
    return (
        f"The shares are those that fit the validation rows best, where the shared models' losses "
        f"are: {losses}.{groups * bool(state.groups)}"
    )


def _fitted(
    state: AutoState, fed: Federation, method: FromSums, kind: str, place: int, sites: Sequence[int]
) -> Steps:
    try:
        fit = state.under_way or method.start_at(fed, sites)
        while fit.done < 1:
            fit = method.advance(fit, fed, sites)
            yield SavePoint(replace(state, under_way=fit), 1)
    except CannotFit as error:
        fed.note(f"auto goes on without {kind}. {_cause(error)}")
        models = [{k: m for k, m in own.items() if k != kind} for own in state.models]
        left_out = state.left_out | {kind: _cause(error)}
        return replace(state, models=models, left_out=left_out, under_way=None)
    models = list(state.models)
    models[place] = models[place] | {kind: fit.model}
    return replace(state, models=models, under_way=None)


def _has_columns(fed: Federation) -> bool:
    """Whether the data is a table, or an array narrow enough to be taken for one."""
    schema = fed.schema
    narrow = len(schema.shape) == 1 and coefficient_count(schema) <= MOST_COEFFICIENTS
    return bool(schema.features) or narrow


def _unsuited(method: FromSums, fed: Federation) -> str:
    """Why this shared model is left out, if it is."""
    if not _has_columns(fed):
        return "It is for tables."
    try:
        method.check(fed)
    except InputError as error:
        return _cause(error)
    return ""


def _cause(error: InputError) -> str:
    """Without the fix, whose parameters are another method's."""
    return str(error).partition(". ")[0] + "."
