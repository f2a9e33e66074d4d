"""Tasks in a private run. They get only what is listed here, and anything else is refused."""

from collections import Counter
from collections.abc import Generator
from functools import cached_property, wraps
from typing import Any

from unskew.core.notes import Note, NoteKind
from unskew.core.streams import globals_restored
from unskew.core.tree import Tree
from unskew.core.weights import Update
from unskew.engines.noised_mean import is_composed
from unskew.executors.base import Executor
from unskew.executors.private import PrivateFit
from unskew.federation.privacy import mechanism_at, steps_per_round
from unskew.federation.site import Site, Task, Work
from unskew.methods.finetune import FineTune
from unskew.training.private import clipping
from unskew.training.private.layerwise import clip_factors, row_norms
from unskew.training.private.step import not_covered
from unskew.training.requests import Fit

PUBLIC = (
    "index",
    "name",
    "round",
    "training",
    "size",
    "classes",
    "schema",
    "outcome",
    "initial",
    "architecture",
)
# A site's state holds only what came of noised steps, since its task has seen nothing else.
WITHOUT_ROWS = (*PUBLIC, "rng", "secret", "memo", "state")
# Sampling hides a site only if nothing links its rounds.
WITHOUT_MEMORY = (
    *(*PUBLIC, "rng", "secret", "memo", "rows", "labels", "groups", "inputs", "label_counts"),
    *("validation", "validation_labels", "outputs"),
)


def keeps_its_model(task: Task) -> bool:
    """Whether the task trains without noise, as its weights never leave the site."""
    return getattr(task, "__func__", None) is FineTune.tune


class RestrictedSite:
    def __init__(self, site: Site, allowed: tuple[str, ...]) -> None:
        vars(self).update(_site=site, _allowed=allowed)

    def __getattr__(self, name: str) -> Any:
        if name not in self._allowed and hasattr(Site, name):
            not_covered(f"uses site.{name}")
        return getattr(self._site, name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self._site, name, value)


class PrivateTasks:
    def __init__(self, executor: Executor) -> None:
        assert executor.context.guarantee is not None
        self._executor, self._context = executor, executor.context
        self._guarantee = executor.context.guarantee
        self._round = -1
        self._steps: Counter[int] = Counter()  # by site, in this round
        self.steps_taken = 0

    def guarded(self, task: Task) -> Task:
        if keeps_its_model(task):
            return task
        guard = self._clipped if self._context.hides_sites else self._noised

        @wraps(task)
        def run(site: Site, *arguments: Tree) -> Work[Tree]:
            return guard(task, site, arguments)

        return run

    def _clipped(self, task: Task, site: Site, arguments: tuple[Tree, ...]) -> Work[Tree]:
        work = task(RestrictedSite(site, WITHOUT_MEMORY), *arguments)
        reply = (yield from work) if isinstance(work, Generator) else work
        if reply is None:
            return None
        update, *rest = reply if isinstance(reply, tuple) else [reply]
        if not isinstance(update, Update) or rest != [{}] * is_composed(task):
            not_covered("has its sites send more than an update")
        flat = update.params.flat
        factor = clip_factors(row_norms(flat[None]), self._guarantee.clip, flat)
        params = update.params.like(flat.nan_to_num(0, 0, 0) * factor)
        clipped = Update(params, self._context.initial.buffers)
        return (clipped, {}) if rest else clipped

    def _noised(self, task: Task, site: Site, arguments: tuple[Tree, ...]) -> Work[Tree]:
        work, answer = task(RestrictedSite(site, WITHOUT_ROWS), *arguments), None
        while isinstance(work, Generator):
            try:
                request = work.send(answer)
            except StopIteration as done:
                return done.value
            answer = yield self._private_fit(site, request)
        return work

    def _private_fit(self, site: Site, fit: Any) -> PrivateFit:
        if type(fit) is not Fit:
            not_covered(f"yields a {type(fit).__name__}")
        training = fit.training or site.training
        if fit.batches is not None or training.batch_size != site.training.batch_size:
            not_covered("chooses its own batches")
        if site.round != self._round:
            self._round, self._steps = site.round, Counter()
        steps = training.steps_for(site.size)
        self._steps[site.index] += steps
        in_a_round = 0 <= site.round < self._context.rounds
        if self._steps[site.index] > in_a_round * steps_per_round(self._context, site.index):
            not_covered("takes more steps than --rounds and --epochs or --steps give it")
        self.steps_taken += steps
        mechanism = mechanism_at(self._context, site.index)._replace(steps=steps)
        rows = site.rows, site.groups
        return PrivateFit(
            site.index, fit, training, *rows, mechanism, self._guarantee.clip, self._path
        )

    @cached_property
    def _path(self) -> str:
        executor, grouped = self._executor, self._guarantee.unit == "group"
        with globals_restored(executor.device):
            x, y = executor.loader.batch(executor.data.train.rows[:2], 0)
            net = executor.setup.model.net
            path = clipping.path_for(net, self._context.initial, x, y, grouped)
        executor.runtime.plans["private gradients"] = path
        if path == clipping.ROW_BY_ROW:
            text = (
                "Private gradients are taken row by row, which is slower: the model fails in vmap."
            )
            executor.runtime.note(Note(text, NoteKind.SLOW_PATH, "private gradients"))
        return path
