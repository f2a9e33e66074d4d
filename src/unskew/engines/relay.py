"""Many visits of one travelling model as a single run of steps, with no copy between them."""

from collections.abc import Sequence

from torch import Tensor

from unskew.core.errors import InputError
from unskew.core.streams import fit_seed
from unskew.core.tree import Tree, map_tensors
from unskew.executors.base import Executor
from unskew.executors.jobs import FitCounters, FitSpec
from unskew.federation.site import Site, SiteContext, Task
from unskew.training.optimizers import OptimizerState, new_optimizer_state
from unskew.training.requests import Fitted

MOST_STEPS = 2**13  # after which the run may be saved or stopped


class Relay:
    """Each task is answered at once with working copies, which the fits then change in place."""

    def __init__(self, executor: Executor, sites: SiteContext, part: int, carried: Tree) -> None:
        self._executor, self._site_context, self._part = executor, sites, part
        self.carried = carried
        self._owned: set[OptimizerState] = set()

    def run(
        self, task: Task, visits: Sequence[tuple[int, Tree]]
    ) -> list[tuple[float, FitCounters]] | None:
        """The summed loss and counters of each visit made. With None, no site's state changed."""
        context, sites, steps = self._site_context, {}, 0
        specs: list[FitSpec] = []
        for part, (index, own) in enumerate(visits, self._part):
            if index not in sites:
                sites[index] = Site(index, context)
            work = task(sites[index], *self.carried, own)
            fit = next(work)
            if not specs:
                if not self._executor.may_fit_in_place(fit.rule):
                    return None
                weights = map_tensors(Tensor.clone, fit.start)
            training = fit.training or context.training
            if fit.moments not in self._owned:
                moments = map_tensors(Tensor.clone, fit.moments)
                fit.moments = moments or new_optimizer_state(training, weights.params.flat)
                self._owned.add(fit.moments)
            seed = fit_seed(context.context.seed, context.round, part, index, 1)
            fit.start = weights
            specs.append(FitSpec(index, fit, training, fit.batches, seed))
            try:
                work.send(Fitted(weights, len(fit.batches), fit.carry, fit.moments))
            except StopIteration as done:
                self.carried = done.value
            else:
                raise InputError(f"{task.__qualname__} is relayed, and may yield only one Fit.")
            steps += len(fit.batches)
            if steps >= MOST_STEPS:
                break
        ends = self._executor.fit_in_place(specs)
        for site in sites.values() if ends else ():
            site.close()
        return ends
