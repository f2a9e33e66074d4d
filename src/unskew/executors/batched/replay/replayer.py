"""Deciding which fits are replayed, and keeping their recordings."""

import math
from collections.abc import Hashable
from functools import lru_cache
from types import FunctionType, MethodType

import numpy as np
import torch

from unskew.core.params import Layout
from unskew.core.streams import globals_restored
from unskew.core.tree import leaves_of, outline, tensors_of
from unskew.data.loader import BatchLoader
from unskew.executors.batched.native.compiler import compiled
from unskew.executors.batched.native.conv_pool import Libraries, is_narrow
from unskew.executors.batched.path_check import PathCheck, brief
from unskew.executors.batched.replay.job import ReplayJob, fit_in_place
from unskew.executors.batched.replay.program import Program, record_step
from unskew.executors.batched.replay.steps import Replay
from unskew.executors.batched.replay.tape import NotReplayable
from unskew.executors.batched.stack_plan import TINY_STEP, alike
from unskew.executors.jobs import FitCounters, FitSpec
from unskew.federation.context import RunContext
from unskew.federation.method import Method
from unskew.training.requests import Fit
from unskew.training.rules import Bound
from unskew.training.runner import ModelRunner

FEWEST_STEPS = 48  # in a round; with fewer, recording them would seldom be repaid
STEPS_PER_RECORDING = 100  # that repay one which serves only once
MOST_ROWS = 256  # in a batch; with more, PyTorch's overhead hardly counts
KEPT_RULES = 16
INPUTS_AT_ONCE, PRODUCTS_AT_ONCE, MOST_STEPS_AT_ONCE = 2**20, 2**29, 1024

Programs = dict[int, Program]  # by the size of the batch


class Replayer:
    """No choice here depends on what is already recorded, so a resumed run makes the same."""

    def __init__(
        self, context: RunContext, loader: BatchLoader, runner: ModelRunner, kernels: Libraries
    ) -> None:
        self._context, self._loader, self._runner, self._kernels = context, loader, runner, kernels
        self._kept = lru_cache(KEPT_RULES)(_no_programs)
        self.fits_in_place = True
        self.library = lru_cache(lambda: compiled("replay"))

    def forget(self) -> None:
        """Drop the recordings, in which all that a step read from Python is a constant."""
        self._kept.cache_clear()

    def suits(self, spec: FitSpec) -> bool:
        """Whether a run is of a size to gain from it. The model must be one that is stacked."""
        context = self._context
        steps = context.per_round * spec.training.steps_for(int(np.median(context.sizes)))
        return (
            self._runner.device.type == "cpu"
            and self._runner.precision == "fp32"
            and spec.fit.start.params.flat.dtype == torch.float32
            and max(steps, len(spec.batches)) >= FEWEST_STEPS
            and self._takes(len(spec.batches[0]))
        )

    def fault(self, spec: FitSpec) -> str:
        """Why this fit's rule cannot be replayed, if it cannot."""
        rows = spec.batches[0]
        if isinstance(reason := self.library(), str):
            return reason
        if self._context.architecture.unreached:  # the optimiser must pass over them
            return "some parameters get no gradient"
        first = self._recorded(spec, rows, self._programs_of(spec.fit))
        if isinstance(first, str):
            return first
        return (
            ""
            if self._repeats(first, spec, rows[::-1].copy())
            else "it does something else each time"
        )

    def jobs(self, piles: list[list[FitSpec]]) -> list[ReplayJob] | str:
        """One for each pile of fits that are alike, or the reason why there are none."""
        if isinstance(replay := self._replay_of([spec for pile in piles for spec in pile]), str):
            return replay
        try:
            return [ReplayJob(pile, replay) for pile in piles]
        except NotReplayable as error:
            return str(error)

    def fit_in_place(self, specs: list[FitSpec]) -> list[tuple[float, FitCounters]] | None:
        """As `Executor.fit_in_place`. Its bits are those of `jobs`, so one refusal can be final."""
        first, replay = specs[0].fit, self._replay_of(specs)
        if (
            isinstance(replay, str)
            or any(program.reads_start for program in replay.programs.values())
            or any(tensor.dtype != torch.float32 for tensor in tensors_of(first.start))
            or leaves_of((first.given, first.carry))
            or len(alike(specs)) > 1
        ):
            self.fits_in_place = False
            return None
        return fit_in_place(specs, replay)

    def _replay_of(self, specs: list[FitSpec]) -> Replay | str:
        samples = {len(rows): rows for spec in specs for rows in spec.batches}
        steps = sum(len(spec.batches) for spec in specs)
        if isinstance(reason := self.library(), str):
            return reason
        if not samples or not self._takes(max(samples)):
            return "some batches are too large to gain from it"
        if not recurs(specs[0].fit) and steps < STEPS_PER_RECORDING * len(samples):
            return "its rule or its numbers may be new for each fit"
        known, programs = self._programs_of(specs[0].fit), {}
        for size, rows in samples.items():
            if isinstance(program := self._recorded(specs[0], rows, known), str):
                return program
            programs[size] = program
        return self._replay(programs)

    def _takes(self, rows: int) -> bool:
        """Convolutions without a compiled kernel are quicker here only for a few images."""
        model = self._context.architecture
        has_kernels = all(s and self._kernels.get(s) and is_narrow(s) for s in model.convolutions)
        if model.widest_convolution and not (model.convolutions and has_kernels):
            return rows * model.products_per_row <= TINY_STEP
        return rows <= MOST_ROWS

    def _programs_of(self, fit: Fit) -> dict[int, Program | str]:
        """The recordings to reuse, by the size of the batch."""
        if (rule := lasting_key(fit.rule)) is None:
            return {}
        return self._kept((rule, outline((fit.start, fit.given, fit.carry))))

    def _repeats(self, program: Program, spec: FitSpec, rows: np.ndarray) -> bool:
        """Tell whether other rows give the same recording, so that it holds none of their values."""
        try:
            return program.same_as(self._record(spec, rows))
        except NotReplayable:
            return False

    def _recorded(
        self, spec: FitSpec, rows: np.ndarray, known: dict[int, Program | str]
    ) -> Program | str:
        """Each recording is tried against the plain path before it is used."""
        if len(rows) not in known:
            try:
                program = self._record(spec, rows)
                with globals_restored(self._runner.device):
                    check = PathCheck(spec, rows, self._loader, self._runner)
                    job = ReplayJob([check.spec], self._replay({len(rows): program}))
                    known[len(rows)] = check.fault_of(job, self._runner) or program
            except NotReplayable as error:
                known[len(rows)] = str(error)
        return known[len(rows)]

    def _record(self, spec: FitSpec, rows: np.ndarray) -> Program:
        try:
            with globals_restored(self._runner.device):
                return record_step(spec.fit, rows, self._loader, self._runner, self._kernels)
        except NotReplayable:
            raise
        except Exception as error:  # if it is the rule's own, the slower path will raise it
            raise NotReplayable(brief(error)) from error

    def _replay(self, programs: Programs) -> Replay:
        context, rows, library = self._context, max(programs), self.library()
        assert not isinstance(library, str)
        at_once = min(
            INPUTS_AT_ONCE // (rows * math.prod(context.input_shape)),
            PRODUCTS_AT_ONCE // (rows * context.architecture.products_per_row + 1),
            MOST_STEPS_AT_ONCE,
        )
        return Replay(programs, library, self._loader, max(at_once, 1))


def _no_programs(key: Hashable) -> dict[int, Program | str]:
    return {}


def lasting_key(rule: object) -> Hashable:
    """Equal for rules that do the same in every round. None for one that holds state of its own."""
    if isinstance(rule, FunctionType):
        return None if "<" in rule.__qualname__ else rule
    if isinstance(rule, MethodType) and isinstance(method := rule.__self__, Method):
        settings = repr(method.__dict__)  # which would round and shorten a tensor or an array
        is_exact = "tensor(" not in settings and "array(" not in settings
        return (rule.__func__, type(method), settings) if is_exact else None
    if isinstance(rule, Bound | tuple):
        keys = tuple(map(lasting_key, rule.call if isinstance(rule, Bound) else rule))
        return None if None in keys else keys
    if isinstance(rule, Layout | str):  # among a `Bound`'s arguments
        return rule
    return None


def recurs(fit: Fit) -> bool:
    """Python's numbers are part of a recording, so one that is given any may not serve again."""
    leaves = leaves_of((fit.given, fit.carry))
    return lasting_key(fit.rule) is not None and all(isinstance(x, torch.Tensor) for x in leaves)
