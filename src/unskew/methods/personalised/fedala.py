from dataclasses import replace
from statistics import pstdev
from typing import Annotated

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from unskew.core.params import Params
from unskew.core.subsets import put, taken
from unskew.core.weights import Weights
from unskew.federation.site import Site, Work
from unskew.federation.tuned import Tuned
from unskew.methods.personalised.head import Splitting
from unskew.training.batches import plan_batches
from unskew.training.requests import Fit, Fitted
from unskew.training.rules import plain_steps
from unskew.training.step import Step

SETTLING_PASSES = 10


class FedALA(Splitting):
    """A site starts from a learnt blend, value by value, of the global head and its last one."""

    paper = "Zhang et al., 2023, arXiv:2212.01197"

    ala_lr: Annotated[NonNegativeFloat, Tuned(0.3, 3.0)] = 1.0
    """The rate at which the blend is learnt."""
    sample: float = Field(0.8, gt=0, le=1)
    """The share of a site's rows on which it is learnt."""
    threshold: PositiveFloat = 0.1
    """The first learning ends when the last ten passes' losses have a deviation under this."""
    max_passes: PositiveInt = 50
    """Or after this many passes. Later rounds make one."""

    def begin(self, site: Site, shared: Weights) -> Work[Weights]:
        if (last := site.state.get("fedala head")) is None:
            return shared
        rng, losses = site.rng("fedala"), []
        rows = rng.permutation(site.rows)[: max(int(self.sample * site.size), 1)]
        training = replace(plain_steps(site.training), epochs=1, steps=None)
        batches = plan_batches(rows, training, rng, bool(site.architecture.batch_norms))
        blend = site.state.get("fedala blend")
        passes, blend = (1, blend) if blend else (self.max_passes, last.zeros() + 1)
        for _ in range(passes):
            carry, seed = (blend, last.flat.new_zeros(())), int(rng.integers(2**62))
            end = yield Fit(shared, self.learn_blend, last, carry, training, batches, seed=seed)
            blend, loss = end.carry
            losses.append(float(loss))
            if len(losses) > SETTLING_PASSES and pstdev(losses[-SETTLING_PASSES:]) < self.threshold:
                break
        site.state["fedala blend"] = blend
        return self.own_model(site, shared)

    def learn_blend(self, step: Step) -> Params:
        (blend, _), last = step.carry, step.given
        gap = taken(step.params, last.layout.names) - last
        blended = step.at(Weights(_blended(step.params, last, blend), step.buffers))
        slope = taken(blended.gradient(), last.layout.names) * gap
        step.carry = blend.like(blend.add(slope, -self.ala_lr).flat.clamp(0, 1)), blended.loss
        step.gradients_taken = blended.gradients_taken
        return step.params.zeros()

    def carry_out(self, site: Site, fit: Fit) -> Work[Fitted]:
        end = yield fit
        site.state["fedala head"] = taken(end.weights.params, self.head_of(site.architecture))
        return end

    def own_model(self, site: Site, shared: Weights) -> Weights:
        if (blend := site.state.get("fedala blend")) is None:
            return shared
        return shared.with_params(_blended(shared.params, site.state["fedala head"], blend))


def _blended(shared: Params, last: Params, blend: Params) -> Params:
    head = taken(shared, last.layout.names)
    return put(shared, head + (blend - 1) * (head - last))
