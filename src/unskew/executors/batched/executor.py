"""The default executor: a cohort's fits run together, stacked or on threads."""

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from unskew.core.notes import Note, NoteKind
from unskew.core.params import Params
from unskew.core.streams import globals_restored
from unskew.core.weights import Update, Weights
from unskew.data.federated import Split
from unskew.executors.allocator import freed_memory_kept
from unskew.executors.base import Executor, ModelRows
from unskew.executors.batched.fused import fused_gradients
from unskew.executors.batched.native.conv_pool import UNCOMPILED, Libraries, libraries_for
from unskew.executors.batched.native.winograd import WinogradKernels
from unskew.executors.batched.path_check import (
    PLAIN,
    REPLAYED,
    STACKED,
    TRIAL_ROWS,
    brief,
    fastest_path,
)
from unskew.executors.batched.replay.replayer import Replayer
from unskew.executors.batched.runner import KernelRunner
from unskew.executors.batched.stack import StackJob
from unskew.executors.batched.stack_plan import (
    UNCOMPILED_CLIENTS,
    alike,
    balanced,
    name_of,
    shape_for,
    worth_splitting,
)
from unskew.executors.batched.threads import WorkerThreads
from unskew.executors.blas import blas_threads_for
from unskew.executors.hardware import (
    exact_floats,
    old_objects_unscanned,
    set_threads,
    threads_restored,
)
from unskew.executors.jobs import FitCounters, FitResult, FitSpec, Job, JointPart, SingleJob
from unskew.executors.journal import JournalEntry
from unskew.federation.cost import Cost
from unskew.training.requests import Fit
from unskew.training.runner import ModelRunner
from unskew.training.step import Rule, Step, supervised

CPU_WAVE_BYTES, GPU_WAVE_BYTES = 2**29, 2**30
COPIES_PER_SITE = 8  # weights, moments, the update, and a method's own vectors
MOST_SITES_AT_ONCE = 1024


class BatchedExecutor(Executor):
    may_stack = True  # not at a real site, which has one fit at a time
    shares_python_state = True

    @contextmanager
    def running(self) -> Iterator[None]:
        with self.tuned_process(), old_objects_unscanned(), closing(self._workers):
            yield

    @contextmanager
    def tuned_process(self) -> Iterator[None]:
        blas_threads = blas_threads_for(self.context, self._workers.most_threads)
        with blas_threads, threads_restored(), exact_floats(), freed_memory_kept():
            yield

    def begin_segment(self, round_index: int, part: int) -> None:
        set_threads(1)  # so that the server's sums do not depend on whether the run was resumed
        super().begin_segment(round_index, part)

    def forget_recordings(self) -> None:
        if "_replayer" in vars(self):  # making it would compile kernels
            self._replayer.forget()

    @cached_property
    def sites_at_once(self) -> int:  # type: ignore[override]
        room = CPU_WAVE_BYTES if self.device.type == "cpu" else GPU_WAVE_BYTES
        fitting = room // max(COPIES_PER_SITE * self.context.initial.params.flat.nbytes, 1)
        return max(min(fitting, MOST_SITES_AT_ONCE), self._workers.most_threads)

    def fit(self, specs: list[FitSpec]) -> dict[int, FitResult]:
        shared: list[JournalEntry] = []
        alone: list[JournalEntry] = []
        for group in alike(specs):
            path = self.path_for(group[0])
            (alone if path == PLAIN else shared).extend(
                map(self.journal.enter, self._jobs(group, path))
            )
        rows = sum(len(spec.batches[0]) for spec in specs)
        split = worth_splitting(self.context, rows)
        self._workers.run(shared, lambda entry: entry.job.remaining, self.journal.run_slice, split)
        for entry in alone:
            set_threads(self._workers.cores)
            self.run_plainly(entry)
        return {site: end for entry in shared + alone for site, end in entry.job.results().items()}

    def run_unstacked(self, entries: list[JournalEntry], rows: int) -> None:
        split, run_slice = worth_splitting(self.context, rows), self.journal.run_slice
        with globals_restored(self.device):
            self._workers.run(entries, lambda entry: entry.job.remaining, run_slice, split)

    def may_fit_in_place(self, rule: Rule) -> bool:
        return self.runtime.plans.get(name_of(rule)) == REPLAYED and self._replayer.fits_in_place

    def fit_in_place(self, specs: list[FitSpec]) -> list[tuple[float, FitCounters]] | None:
        return self._replayer.fit_in_place(specs)

    def joint_gradients(self, parts: list[JointPart], cost: Cost) -> list[tuple[Update, float]]:
        self.count_exchanges(len(parts), cost)
        path = self.path_for(self._sample_spec(supervised))
        rows = sum(len(part.request.rows) for part in parts)
        set_threads(self._workers.cores if worth_splitting(self.context, rows) else 1)
        if path != PLAIN:
            return fused_gradients(parts, self.loader, self._workers.runner())
        with globals_restored(self.device):
            return fused_gradients(parts, self.loader, self.plain_runner())

    def loss_gradient(self, weights: Weights, split: Split, rows: np.ndarray) -> Params:
        if PLAIN in (self._scoring_path, self.path_for(self._sample_spec(supervised))):
            return super().loss_gradient(weights, split, rows)
        set_threads(self._workers.cores if worth_splitting(self.context, len(rows)) else 1)
        return self.loss_gradient_by(self._workers.runner(), weights, split, rows)

    def predict(self, split: Split, batches: list[ModelRows]) -> list[Tensor]:
        if self._scoring_path == PLAIN:
            set_threads(self._workers.cores)
            return self.predict_plainly(split, batches)
        outputs: dict[int, Tensor] = {}

        def score(number: int, runner: ModelRunner) -> None:
            self.journal.check_stop()
            weights, rows = batches[number]
            runner.begin_step([0])
            outputs[number] = runner.predict(weights, self.loader.plain(split, rows))

        numbers = range(len(batches))
        split_operations = worth_splitting(self.context, sum(len(rows) for _, rows in batches))
        self._workers.run(numbers, lambda number: number not in outputs, score, split_operations)
        return [outputs[number] for number in numbers]

    @cached_property
    def _workers(self) -> WorkerThreads:
        setup, cores = self.setup, self.setup.workers
        winograd = WinogradKernels(self._built_winograd)
        return WorkerThreads(
            cores,
            cores if self.device.type == "cpu" else 1,
            lambda: KernelRunner(
                self.replica(), self.device, setup.precision, self._libraries, winograd
            ),
        )

    def _built_winograd(self, failure: str | None) -> None:
        if failure:
            self._slower(UNCOMPILED, failure)
        else:
            self.runtime.plans["wide convolutions"] = "Winograd"

    @cached_property
    def _libraries(self) -> Libraries:
        in_floats = self.context.initial.params.flat.dtype == torch.float32
        shapes = self.context.architecture.convolutions
        found = (
            libraries_for(shapes, self._slower) if self.device.type == "cpu" and in_floats else {}
        )
        if any(found.values()):
            self.runtime.plans["pooled convolutions"] = "compiled"
        return found

    @cached_property
    def _replayer(self) -> Replayer:
        return Replayer(self.context, self.loader, self.plain_runner(), self._libraries)

    def _jobs(self, group: list[FitSpec], path: str) -> Sequence[Job]:
        shape = shape_for(self.context, group[0].training.batch_size, self.device)
        stacks = self._workers.most_threads
        if path == REPLAYED:
            jobs = self._replayer.jobs(
                balanced(group, stacks if shape.overhead_bound else len(group))
            )
            if not isinstance(jobs, str):
                return jobs
            path = self._not_replayed(group[0], jobs)
            if isinstance(self._replayer.library(), str):  # the run began on another machine
                self.journal.forget_all()
        if path != STACKED:
            return [SingleJob(spec, self.loader) for spec in group]
        if shape.overhead_bound:
            stacks = min(stacks, -(-len(group) // shape.width))
        width = shape.width
        if None in self._libraries.values():
            width = min(width, UNCOMPILED_CLIENTS)
        return [
            StackJob(pile, self.loader, width, shape.overhead_bound, self._unstacked)
            if len(pile) > 1
            else SingleJob(pile[0], self.loader)
            for pile in balanced(group, stacks)
        ]

    def path_for(self, spec: FitSpec) -> str:
        name = name_of(spec.fit.rule)
        if name not in self.runtime.plans:
            stackable = shape_for(self.context, spec.training.batch_size, self.device).width > 1
            self.runtime.plans[name] = self._check_paths(spec, stackable and self.may_stack, name)
        return self.runtime.plans[name]

    def _replays(self, spec: FitSpec, otherwise: str) -> bool:
        may_replay = self.setup.may_replay and not self.has_large_numbers  # it has only float32
        if otherwise == PLAIN or not may_replay or not self._replayer.suits(spec):
            return False
        if fault := self._replayer.fault(spec):
            self._not_replayed(spec, fault)
        elif otherwise != STACKED:
            self.runtime.plans[f"{name_of(spec.fit.rule)} unless replayed"] = otherwise
        return not fault

    def _not_replayed(self, spec: FitSpec, reason: str) -> str:
        """Keep the reason, and return the path to take instead."""
        name = name_of(spec.fit.rule)
        self.runtime.plans.setdefault(f"{name} is not replayed", reason)
        return self.runtime.plans.get(f"{name} unless replayed", STACKED)

    @cached_property
    def _scoring_path(self) -> str:
        def scoring(step: Step) -> Params:
            step.carry = step.predict(step.start)
            return step.params.zeros()

        return self._check_paths(self._sample_spec(scoring), False, None)

    def _sample_spec(self, rule: Rule) -> FitSpec:
        rows = self.data.train.rows[:TRIAL_ROWS]
        return FitSpec(0, Fit(self.context.initial, rule), self.context.training, [rows], 0)

    def _check_paths(self, spec: FitSpec, stackable: bool, rule: str | None) -> str:
        plain, tuned = self.plain_runner(), self._workers.runner()
        with globals_restored(self.device):
            path, reason = fastest_path(spec, self.loader, plain, tuned, stackable)
        if stackable and self._replays(spec, path):
            return REPLAYED
        if reason:
            how = "one site at a time" if path == PLAIN else "without stacking sites"
            self._slower(f"{'Training with ' + rule if rule else 'Scoring'} runs {how}", reason)
        return path

    def _unstacked(self, error: RuntimeError) -> None:
        self._slower("Some steps ran without stacking sites", brief(error))

    def _slower(self, what: str, reason: str) -> None:
        self.runtime.note(Note(f"{what}, which is slower: {reason}.", NoteKind.SLOW_PATH, what))
