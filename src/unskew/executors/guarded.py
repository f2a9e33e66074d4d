"""Using a fast executor only while the Python state that a step could read stands still.

A recording, a CUDA graph, a stack of clients, a thread's copy of the model and a cluster's worker
each run a user's Python less often, in another order or elsewhere than a plain loop would. That
makes no difference if the code changes no state and reads none that changes meanwhile.
"""

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cached_property
from types import FunctionType
from typing import TypeVar

import numpy as np
from torch import Tensor
from torch.nn.modules import module as all_modules

from unskew.core.notes import Note, NoteKind
from unskew.core.params import Params
from unskew.core.python_state import PythonState
from unskew.core.reach import Reach
from unskew.core.streams import globals_restored, torch_generators_state
from unskew.core.weights import Update, Weights
from unskew.data.federated import Split
from unskew.executors.base import Executor, ModelRows
from unskew.executors.batched.fused import fused_gradients
from unskew.executors.batched.path_check import PLAIN, TRIAL_ROWS
from unskew.executors.batched.replay.replayer import lasting_key
from unskew.executors.hardware import exact_floats, set_threads, threads_restored
from unskew.executors.jobs import FitCounters, FitResult, FitSpec, JointPart, SingleJob
from unskew.executors.private import PrivateFit
from unskew.federation.cost import Cost
from unskew.federation.method import Method
from unskew.models.functional import FunctionalModule
from unskew.models.python_ties import python_state
from unskew.training.rules import title_of
from unskew.training.step import Rule

T = TypeVar("T")

EVERY_STEP = "every step"  # in `plans`
KEPT_RULES = 64
CHANGES_STATE = "the model, the loss or the rule changes Python state as it runs"
DRAWS = "it draws from a global random generator"
NOT_SENT = "Python state that a step reads has changed here, and would not on the workers"
SET_BY_TASKS = "a task of the method may change Python state that a step reads"
ON_GRADIENTS = "the model, the loss or the rule has hooks in the backward pass, or asks about it"
FORWARD_HOOKS = all_modules._global_forward_pre_hooks, all_modules._global_forward_hooks
BACKWARD_HOOKS = all_modules._global_backward_pre_hooks, all_modules._global_backward_hooks


class GuardedExecutor(Executor):
    """It compares that state before and after each piece of work.

    After a change between two pieces, as by a callback, `fast` forgets its recordings. After one
    within a piece, the change is undone and the piece is done again by a plain loop, as is all
    later work. So is all work if a change could not be seen.
    """

    def __init__(self, fast: Executor, method: Method | None = None) -> None:
        self._fast, self.setup, self.runtime = fast, fast.setup, fast.runtime
        self.context, self.device = fast.context, fast.device
        self.data, self.loader, self.journal = fast.data, fast.loader, fast.journal
        self._method = method  # in a simulation, where the sites' tasks run side by side
        self.has_large_numbers = fast.has_large_numbers
        self._nets = [self.setup.model.net]  # and then its replicas
        self._of_nets: list[PythonState] = []
        self._of_rules: dict[Hashable, PythonState] = {}
        self._tried: set[Hashable] = set()  # the rules whose step was seen to change nothing
        fast.on_replica = self._add_replica

    @contextmanager
    def running(self) -> Iterator[None]:
        direction = getattr(self._method, "direction", None)
        states = self._states([direction] if direction else [])
        if states and self._method and _tasks_reach(self._method, states):
            self._go_plain(SET_BY_TASKS)
        if self._is_plain:
            with threads_restored(), exact_floats():
                yield
        else:
            with self._fast.running():
                yield

    @property
    def sites_at_once(self) -> int:  # type: ignore[override]
        """With one, each site's task ends before the next begins, as on the serial engine."""
        return 1 if self._is_plain else self._fast.sites_at_once

    def begin_segment(self, round_index: int, part: int) -> None:
        super().begin_segment(round_index, part)
        self._fast.begin_segment(round_index, part)

    def fit(self, specs: list[FitSpec]) -> dict[int, FitResult]:
        return self._guarded(specs, lambda: self._fast.fit(specs), lambda: self.fit_plainly(specs))

    def fit_privately(self, specs: list[PrivateFit]) -> dict[int, FitResult]:
        """No private fit is ever done twice, so a user's own rule takes the plain loop at once."""
        rules = _rules_of(specs)
        states = self._states(rules)
        if states and not any(state.reach.has_users_code for state in states[-len(rules) :]):
            return self._fast.fit_privately(specs)
        set_threads(self.setup.workers)
        return super().fit_privately(specs)

    def may_fit_in_place(self, rule: Rule) -> bool:
        return not self._is_plain and self._fast.may_fit_in_place(rule)

    def fit_in_place(self, specs: list[FitSpec]) -> list[tuple[float, FitCounters]] | None:
        return self._guarded(specs[:1], lambda: self._fast.fit_in_place(specs), lambda: None)

    def predict(self, split: Split, batches: list[ModelRows]) -> list[Tensor]:
        return self._guarded(
            (),
            lambda: self._fast.predict(split, batches),
            lambda: self.predict_plainly(split, batches),
        )

    def loss_gradient(self, weights: Weights, split: Split, rows: np.ndarray) -> Params:
        return self._guarded(
            (),
            lambda: self._fast.loss_gradient(weights, split, rows),
            lambda: self.loss_gradient_by(self.plain_runner(), weights, split, rows),
        )

    def joint_gradients(self, parts: list[JointPart], cost: Cost) -> list[tuple[Update, float]]:
        self.count_exchanges(len(parts), cost)
        return self._guarded(
            (),
            lambda: self._fast.joint_gradients(parts, Cost()),
            lambda: fused_gradients(parts, self.loader, self.plain_runner()),
        )

    @property
    def _is_plain(self) -> bool:
        return EVERY_STEP in self.runtime.plans

    def _guarded(
        self, specs: Sequence[FitSpec], fast: Callable[[], T], plain: Callable[[], T]
    ) -> T:
        states = self._states(_rules_of(specs))
        if states is not None and not any(state.reach.has_users_code for state in states):
            return fast()
        if states is not None and self._pass_trials(specs, states):
            drawn = torch_generators_state(self.device)
            try:
                result = fast()
            except Exception:  # a tensor that the code kept from a stack fails later, for one
                if not self._undo(states):
                    raise
            else:
                if not self._undo(states):
                    if drawn == torch_generators_state(self.device):
                        return result
                    self._go_plain(DRAWS)
            self.journal.forget_all()
        set_threads(self.setup.workers)
        with globals_restored(self.device):
            return plain()

    def _states(self, rules: list[Rule]) -> list[PythonState] | None:
        """Return current snapshots of the loss, the net and `rules`, or None for the plain loop."""
        if reason := self.context.architecture.tied_to_python:
            self._go_plain(reason)
        if self._is_plain:
            return None
        keys = list(map(lasting_key, rules))
        known = [self._of_rules[key] for key in keys if key in self._of_rules]
        if any(state.has_changed() for state in (self._of_loss, *self._watched_nets(), *known)):
            self._forget()
            if not self._fast.shares_python_state:
                self._go_plain(NOT_SENT)
        elif len(self._of_rules) > KEPT_RULES:
            self._forget()
        self._watch_nets()
        states = [self._of_loss, self._of_nets[0], *map(self._of_rule, rules, keys)]
        if hidden := next((state.hidden for state in states if state.hidden), ""):
            self._go_plain(f"a step may use {hidden}, whose state cannot be watched")
        if any(BACKWARD_HOOKS) or any(state.reach.on_gradients for state in states):
            self._go_plain(ON_GRADIENTS)
        return None if self._is_plain else states

    @cached_property
    def _of_loss(self) -> PythonState:
        return PythonState([self.setup.model.outcome, *FORWARD_HOOKS])

    def _of_rule(self, rule: Rule, key: Hashable) -> PythonState:
        if key is None:
            return PythonState([rule])
        if key not in self._of_rules:
            self._of_rules[key] = PythonState([rule])
        return self._of_rules[key]

    def _watch_nets(self) -> None:
        self._of_nets += [python_state(net.module) for net in self._nets[len(self._of_nets) :]]

    def _add_replica(self, net: FunctionalModule) -> None:
        self._nets.append(net)
        self._watch_nets()

    def _watched_nets(self) -> list[PythonState]:
        """Nothing can change a model that is all PyTorch's and that no other code reaches."""
        return [state for state in self._of_nets if state.reach.has_users_code]

    def _forget(self) -> None:
        vars(self).pop("_of_loss", None)
        for known in (self._of_nets, self._of_rules, self._tried):
            known.clear()
        self._fast.forget_recordings()

    def _pass_trials(self, specs: Sequence[FitSpec], states: list[PythonState]) -> bool:
        """Take one step of each new rule, since what several steps change may come full circle."""
        for spec in specs:
            if (title := title_of(spec.fit.rule)) not in self._tried and len(spec.batches):
                self._tried.add(title)
                trial = replace(spec, batches=[spec.batches[0][:TRIAL_ROWS]])
                # If the rule fails on a whole batch too, the fit itself will say so.
                with globals_restored(self.device), suppress(Exception):
                    SingleJob(trial, self.loader).advance(self.plain_runner())
                if self._undo(states):
                    return False
        return True

    def _undo(self, states: list[PythonState]) -> bool:
        """Undo what the latest work changed. If there was anything, no more work is fast."""
        # The replicas' snapshots may be of a later moment, so they go first.
        every = dict.fromkeys([*reversed(self._watched_nets()), *states])
        if undone := [state for state in every if state.restore()]:
            self._go_plain(CHANGES_STATE)
        return bool(undone)

    def _go_plain(self, reason: str) -> None:
        if not self._is_plain:
            self.runtime.plans[EVERY_STEP] = PLAIN
            what = "Training runs one site at a time in this process"
            self.runtime.note(Note(f"{what}, which is slower: {reason}.", NoteKind.SLOW_PATH, what))


def _tasks_reach(method: Method, states: list[PythonState]) -> bool:
    """Tell whether one site's task could change what another's fit is about to read."""
    parts = method.parts.values() if hasattr(method, "kinds") else [method]  # type: ignore[attr-defined]
    members = [
        member for part in parts for base in type(part).__mro__ for member in vars(base).values()
    ]
    tasks = Reach(m for m in members if isinstance(m, FunctionType) and hasattr(m, "is_task"))
    if not tasks.has_users_code:
        return False
    return tasks.sets_variables or any(tasks.shares_data_with(state.reach) for state in states)


def _rules_of(specs: Sequence[FitSpec | PrivateFit]) -> list[Rule]:
    rules = (spec.fit.rule for spec in specs)
    return list({rule if isinstance(rule, Hashable) else id(rule): rule for rule in rules}.values())
