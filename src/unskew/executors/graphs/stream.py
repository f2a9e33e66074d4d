"""One CUDA stream's share of a rule's work: a static step, and a graph of it for each batch size."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from unskew.core.tree import tensors_of
from unskew.data.loader import BatchLoader
from unskew.executors.batched.path_check import brief
from unskew.executors.graphs.capture import capture
from unskew.executors.graphs.capture_check import NotCapturable, check_capturable
from unskew.executors.graphs.inputs import Batch, Masks, ResidentLoader
from unskew.executors.graphs.static_step import StaticStep, write
from unskew.executors.jobs import FitSpec
from unskew.training.runner import ModelRunner

TOLERANCE = 0.01  # of each tensor's change in a step; the kernels are the same, but some race


@dataclass
class SizedStep:
    """The inputs of the step for one batch size, its graph if it has one, and what it counts."""

    order: Tensor  # for each lane: whether it takes the step, then its row numbers
    batch: Batch | None  # unless the step gathers it by `order`
    masks: Masks
    graph: torch.cuda.CUDAGraph | None = None
    has_loss: bool = False
    gradients: int = 0


class StreamGraphs:
    """Its graphs run one after another, so they share their working memory."""

    def __init__(
        self,
        spec: FitSpec,
        lanes: int,
        runner: ModelRunner,
        loader: BatchLoader,
        stream: torch.cuda.Stream,
    ) -> None:
        self.stream, self.device = stream, runner.device
        self.sized: dict[int, SizedStep] = {}
        self.loader = loader
        self._pool: torch.cuda._POOL_HANDLE | None = None
        with self.alone():
            self.step = StaticStep(spec, lanes, runner)

    @contextmanager
    def alone(self) -> Iterator[None]:
        """Work on this stream, after all that the caller has queued and before what it queues next."""
        caller = torch.cuda.current_stream()
        self.stream.wait_stream(caller)
        try:
            with torch.cuda.stream(self.stream):
                yield
        finally:
            caller.wait_stream(self.stream)

    def prepare(
        self, spec: FitSpec, rows: np.ndarray, on_failure: Callable[[str], None] | None
    ) -> None:
        """Get ready for batches like `rows`. It leaves the static step's state undefined.

        If CUDA cannot capture a step that passed the check, `on_failure` is told and the step runs
        without a graph. It raises if there is no `on_failure`.
        """
        if len(rows) in self.sized:
            return
        lanes = self.step.lanes
        with self.alone():
            table, batch = np.tile(np.r_[1, rows], (lanes, 1)), None
            if not isinstance(self.loader, ResidentLoader):
                batch = self.loader.batches(np.tile(rows, (lanes, 1)), [spec.seed] * lanes)
            order = torch.from_numpy(table).to(self.device)
            sized = SizedStep(order, batch, Masks(lanes, self.device))
            self.step.load([spec])
            sized.has_loss, sized.gradients = self._run(sized)  # libraries set themselves up
            # A lone fit's short batches are many in kind and rarely seen again.
            if lanes > 1 or len(rows) == spec.training.batch_size:
                check_capturable(lambda: self._run(sized), self.device)
                try:
                    sized.graph = self._captured(sized, spec)
                except (RuntimeError, NotCapturable) as error:
                    if on_failure is None:
                        raise
                    on_failure(brief(error))
        self.sized[len(rows)] = sized

    def launch(
        self, order: Tensor, batch: Batch | None, lanes: Sequence[int], seeds: Sequence[int]
    ) -> None:
        """Queue one step. It needs a `batch` unless it gathers its own rows by `order`."""
        sized = self.sized[order.shape[1] - 1]
        sized.order.copy_(order)
        if batch is not None:
            write(sized.batch, batch)
        sized.masks.draw(lanes, seeds)
        if sized.graph is None:
            self._run(sized)
        else:
            sized.graph.replay()

    def _run(self, sized: SizedStep) -> tuple[bool, int]:
        x, y = sized.batch or self.loader.batches(sized.order[:, 1:], ())  # type: ignore[arg-type]
        return self.step(x, y, sized.order[:, 0] > 0, sized.masks)

    def _captured(self, sized: SizedStep, spec: FitSpec) -> torch.cuda.CUDAGraph:
        pool, self._pool = self._pool, None  # which stays so if the capture fails
        graph = capture(lambda: self._run(sized), self.stream, pool)
        ends = []
        for run in (lambda: None, lambda: self._run(sized), graph.replay):
            self.step.load([spec])
            run()
            ends.append(
                [tensor.to(torch.float64, copy=True) for tensor in tensors_of(self.step.state)]
            )
        if not all(map(_agrees, *ends)):
            raise NotCapturable("its graph gave another result")
        self._pool = graph.pool()
        return graph


def _agrees(before: Tensor, expected: Tensor, found: Tensor) -> bool:
    """What is not finite is left to the run's own check."""
    error, change = ((t - expected).nan_to_num(0, 0, 0).norm() for t in (found, before))
    same_gaps = torch.equal(found.isfinite(), expected.isfinite())
    return same_gaps and bool(error <= TOLERANCE * change)
