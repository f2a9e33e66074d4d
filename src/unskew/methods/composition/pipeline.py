"""The rounds of a composed method: all its parts' `train` as one task, around one fit."""

from collections.abc import Generator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

from unskew.core.errors import InputError
from unskew.core.subsets import merged, names_of, only
from unskew.core.tree import Tree, record
from unskew.core.weights import Update, Weights
from unskew.federation.method import Method, overrides
from unskew.federation.server import Federation
from unskew.federation.site import Site, Work, task
from unskew.methods.composition.rules import joined
from unskew.methods.composition.servers import ServerRound
from unskew.methods.composition.slots import CLIENT, SERVER, slots_of
from unskew.methods.composition.views import model_in, viewed
from unskew.methods.fedavg import FedAvg
from unskew.methods.personalised.base import Personalised
from unskew.training.requests import Fit, Fitted


@record(tag="methods.PipelineState")
class PipelineState:
    states: dict[str, Tree]  # of the server parts, which know only the tensors that travel
    initial: Weights | None  # with the other tensors, if there are any

    @property
    def model(self) -> Weights:
        return model_in(next(iter(self.states.values())))


class Pipeline(Method):
    parts: dict[str, Any]

    @cached_property
    def slots(self) -> dict[str, tuple[str, ...]]:
        return {name: slots_of(type(part)) for name, part in self.parts.items()}

    @cached_property
    def rule_slots(self) -> dict[str, str]:
        return {name: own[0] for name, own in self.slots.items() if own[0] in CLIENT}

    @cached_property
    def personaliser(self) -> Personalised | None:
        return next((p for p in self.parts.values() if isinstance(p, Personalised)), None)

    @cached_property
    def servers(self) -> dict[str, Any]:
        """The last to act first. One in no server slot scales the aggregate, as scaffold does."""
        places = {}
        for name, part in self.parts.items():
            slots = [SERVER.index(slot) for slot in self.slots[name] if slot in SERVER]
            if slots or overrides(
                type(part), "mean_update" if part is self.personaliser else "round"
            ):
                places[name] = max(slots, default=0.5)
        in_order = sorted(places, key=places.__getitem__, reverse=True)
        return {name: self.parts[name] for name in in_order} or {"fedavg": FedAvg()}

    def start(self, fed: Federation) -> PipelineState:
        seen = self._of_shared(fed)
        states = {name: part.start(seen) for name, part in self.servers.items()}
        splits = names_of(seen.initial) != names_of(fed.initial)
        return PipelineState(states, fed.initial if splits else None)

    def round(self, state: PipelineState, fed: Federation) -> PipelineState:
        states = ServerRound(self.servers, state.states, self.train, self._of_shared(fed)).run()
        return replace(state, states=states)

    def before_scoring(self, state: PipelineState, fed: Federation) -> None:
        if self.personaliser:
            self.personaliser.before_scoring(self._scored(state), fed)

    def global_model(self, state: PipelineState) -> Weights | None:
        model = self._scored(state)
        return self.personaliser.global_model(model) if self.personaliser else model

    def _scored(self, state: PipelineState) -> Weights:
        name, last = next(iter(self.servers.items()))
        model = last.global_model(state.states[name])
        return merged(state.initial, model) if state.initial else model

    def _of_shared(self, fed: Federation) -> Federation:
        if not self.personaliser:
            return fed
        return viewed(fed, initial=self.personaliser.shared(fed.initial, fed))

    @task
    def train(
        self, site: Site, shared: Weights, arguments: Mapping[str, Sequence[Tree]] | None = None
    ) -> Work[tuple[Any, dict[str, Any]]]:
        """The reply of the first server part to act, and what the others add to their updates."""
        own = self.personaliser
        start = (yield from own.begin(site, shared)) if own else shared
        fits, waiting = {}, {}
        for name, part in sorted(self.parts.items(), key=lambda item: self._on_shared(item[0])):
            if own and part is own:
                fits[name] = own.request(site, start)
                continue
            model = shared if self._on_shared(name) else start
            waiting[name] = model, part.train(site, model, *(arguments or {}).get(name, ()))
            fits[name] = yield from _up_to_fit(waiting[name][1], name)
            if fits[name].start is not model:
                start = merged(start, fits[name].start)
        fit = self._one_fit(fits, start)
        end = yield from (own.carry_out(site, fit) if own else _done(fit))
        weights, first, extras = end.weights, list(self.servers)[-1], {}
        replies: dict[str, Any] = {}
        for name, (model, work) in waiting.items():
            carry = end.carry.get(name) if self._has_joined_rule else end.carry
            seen = replace(end, weights=only(weights, names_of(model)), carry=carry)
            replies[name] = reply = yield from _after_fit(work, seen)
            if name == first:
                continue
            update, *rest = reply if isinstance(reply, tuple) else [reply]
            if not isinstance(update, Update) or (rest and name not in self.servers):
                raise InputError(f"To be composed, {name}.train must return an Update. Return one.")
            if rest:
                extras[name] = rest
            if overrides(type(self.parts[name]), "train"):  # it may have changed the update
                weights = merged(weights, model + update)
        return replies.get(first, only(weights, names_of(shared)) - shared), extras

    def _on_shared(self, name: str) -> int:
        """Above 0 for a part that knows only the tensors that travel. The highest replies last."""
        if name in self.servers:
            return 2 + list(self.servers).index(name)
        return "correction" in self.slots[name]

    @cached_property
    def _has_joined_rule(self) -> bool:
        """A lone rule needs no joining, unless it is a correction on part of a personal model."""
        is_personal = self.personaliser is not None
        corrects = any(slot == "correction" for slot in self.rule_slots.values())
        return len(self.rule_slots) > 1 or (is_personal and corrects)

    def _one_fit(self, fits: Mapping[str, Fit], start: Weights) -> Fit:
        if not self._has_joined_rule:
            return replace(fits[next(iter(self.rule_slots or fits))], start=start)
        options = {
            key: value
            for fit in fits.values()
            for key in ("training", "batches", "moments", "seed")
            if (value := getattr(fit, key)) is not None
        }
        return replace(joined(fits, self.rule_slots, start), **options)


def _done(fit: Fit) -> Work[Fitted]:
    return (yield fit)


def _up_to_fit(work: Any, name: str) -> Work[Fit]:
    """Serve a task's other requests, until its first fit."""
    answer = None
    try:
        while isinstance(work, Generator):
            if isinstance(request := work.send(answer), Fit):
                return request
            answer = yield request
    except StopIteration:
        pass
    raise InputError(f"To be composed, {name}.train must yield a Fit in every round. Yield one.")


def _after_fit(work: Work[Any], answer: Any) -> Work[Any]:
    try:
        while True:
            answer = yield work.send(answer)
    except StopIteration as done:
        return done.value
