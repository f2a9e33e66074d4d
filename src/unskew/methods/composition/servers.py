"""Several parts' server steps as one round, with one trip to the sites.

Each part's `round` is written as if alone. Where it asks for the mean of its task `train`, it gets
the move of the parts that act before it. Only the first to act sees the sites' replies.
"""

from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import Any

from unskew.core.errors import InputError
from unskew.core.tree import Tree
from unskew.core.weights import Weights
from unskew.federation.aggregators.plain import PlainAggregator
from unskew.federation.server import Federation
from unskew.federation.site import Task
from unskew.methods.composition.views import model_in, viewed, with_model


class ServerRound:
    """`servers` come last to act first. `task` runs every part's `train` at a site."""

    def __init__(
        self, servers: Mapping[str, Any], states: Mapping[str, Tree], task: Task, fed: Federation
    ) -> None:
        self._servers, self._states, self._task, self._fed = servers, dict(states), task, fed
        self._arguments: dict[str, Sequence[Tree]] = {}  # by part, besides the model
        self._extras: Mapping[str, Sequence[Tree]] = {}  # the mean of what follows each update

    def run(self) -> dict[str, Tree]:
        """The parts' new states."""
        self._run(list(self._servers), self._fed.cohort())
        return self._states

    def _run(self, names: list[str], cohort: list[int]) -> None:
        name, seen = names[0], viewed(self._fed, cohort=lambda: cohort)
        vars(seen).update(
            {verb: partial(self._call, verb, names, seen) for verb in ("mean", "ask")}
        )
        self._arguments.pop(name, None)
        self._states[name] = self._servers[name].round(self._states[name], seen)
        if name not in self._arguments:
            raise InputError(
                f"{name}'s round never asks for self.train, so the other parts would do nothing. "
                "Use self.mean_update(model, fed)."
            )

    def _call(
        self,
        verb: str,
        names: list[str],
        seen: Federation,
        task: Task,
        sites: Iterable[int],
        *arguments: Tree,
    ) -> Tree:
        name, *inner = names
        if task != self._servers[name].train:
            reply = getattr(self._fed, verb)(task, sites, *arguments)
        elif inner and verb == "ask":
            raise InputError(f"{name} reads single updates, which {inner[0]} combines. Keep one.")
        else:
            model, *self._arguments[name] = arguments
            reply = (
                self._move(name, inner, sites, model) if inner else self._ask(verb, sites, model)
            )
        seen.answered = self._fed.answered
        return reply

    def _move(self, name: str, inner: list[str], sites: Iterable[int], model: Weights) -> Tree:
        self._states[inner[0]] = with_model(self._states[inner[0]], model)
        self._run(inner, list(sites))
        update = model_in(self._states[inner[0]]) - model
        return (update, *self._extras[name]) if name in self._extras else update

    def _ask(self, verb: str, sites: Iterable[int], model: Weights) -> Tree:
        fed = self._fed
        if verb == "mean":
            reply, self._extras = fed.mean(self._task, sites, model, self._arguments)
            return reply
        replies = fed.ask(self._task, sites, model, self._arguments)
        extras = {site: extra for site, (_, extra) in replies.items()}
        self._extras = PlainAggregator().combine(extras, fed.shares(extras))
        fed.answered = list(extras)
        return {site: reply for site, (reply, _) in replies.items()}
