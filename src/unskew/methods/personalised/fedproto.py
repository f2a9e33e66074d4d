from dataclasses import replace
from typing import Annotated

import numpy as np
import torch
from pydantic import NonNegativeFloat
from torch import Tensor

from unskew.core.errors import listed
from unskew.core.params import Params
from unskew.core.subsets import put
from unskew.core.tree import record
from unskew.federation.server import Federation
from unskew.federation.site import Site, Work, task
from unskew.federation.tuned import Tuned
from unskew.methods.features import RewritesHead
from unskew.skew.withholding import countable_labels
from unskew.training.requests import Fit
from unskew.training.rules import plain_steps
from unskew.training.step import Output, Step

NEVER = -1e9  # the logit of a class without a prototype


@record(tag="methods.Prototypes")
class Prototypes:
    means: Tensor  # of the features, a row for each class
    known: Tensor


class FedProto(RewritesHead):
    """Sites share only each class's mean features, and predict the class of the nearest mean."""

    paper = "Tan et al., 2022, arXiv:2105.00243"
    fills = ("whole",)
    personal = True
    sum_only = True
    sends = "for each class, its number of rows and their mean features"

    lam: Annotated[NonNegativeFloat, Tuned(0.1, 3.0)] = 1.0
    """Strength of the pull on a row's features, towards its class's mean."""

    def start(self, fed: Federation) -> Prototypes:
        means = torch.zeros_like(fed.initial.params[self.head_names(fed.architecture)[0]])
        return Prototypes(means, means.new_zeros(len(means), dtype=torch.bool))

    def round(self, state: Prototypes, fed: Federation) -> Prototypes:
        sums, counts = fed.sum(self.train, fed.cohort(), state, fed.weighting == "samples")
        means = torch.where(counts[:, None] > 0, sums / counts[:, None], state.means)
        return Prototypes(means, state.known | (counts > 0))

    @task
    def train(self, site: Site, state: Prototypes, by_rows: bool) -> Work[tuple[Tensor, Tensor]]:  # type: ignore[override]
        end = yield Fit(site.state.get("fedproto", site.initial), self.direction, given=state)
        site.state["fedproto"] = end.weights
        one_pass = replace(plain_steps(site.training), epochs=1, steps=None)
        end = yield Fit(end.weights, self.add_features, None, 0 * state.means, one_pass)
        rows = site.label_counts()
        min_cell = 0 if np.array_equal(site.reportable(rows), rows) else site.min_cell
        reported = np.bincount(site.labels[countable_labels(site, min_cell)], minlength=len(rows))
        counts, weights = (torch.from_numpy(part).to(end.carry) for part in (rows, reported))
        weights = weights if by_rows else weights.sign()
        return end.carry * (weights / counts.clamp(min=1))[:, None], weights

    def direction(self, step: Step) -> Params:
        means, known = step.given.means[step.y], step.given.known[step.y]

        def loss(out: Output) -> Tensor:
            distance = ((out.features - means).square() * known[:, None]).mean()
            return step.outcome.loss(out.logits, step.y) + self.lam * distance

        return step.gradient(loss, watch=self.layer(step.architecture))

    def add_features(self, step: Step) -> Params:
        features = step.features(step.start, self.layer(step.architecture))
        labels = step.y == torch.arange(len(step.carry), device=step.y.device)[:, None]
        step.carry = step.carry + labels.to(features.dtype) @ features
        return step.params.zeros()

    def before_scoring(self, state: Prototypes, fed: Federation) -> None:
        unknown = [name for name, known in zip(fed.classes, state.known, strict=True) if not known]
        if unknown and fed.min_cell > 1 and (fed.exposes_sites or fed.secure):
            fed.note(
                f"fedproto predicts no class until a site with {fed.min_cell} people of it "
                f"(--min-cell) has sent its mean features. None has yet for: {listed(unknown)}."
            )
        fed.ask(self.receive, fed.sites, state)

    @task
    def receive(self, site: Site, state: Prototypes) -> None:
        """The nearest mean, as a linear head: −‖h − P‖² less the ‖h‖² that all classes share."""
        own, width = site.state.get("fedproto", site.initial), state.means.shape[1]
        bias = torch.where(state.known, -state.means.square().sum(1) / width, NEVER)
        names = self.head_names(site.architecture)
        head = Params.of(dict(zip(names, (2 * state.means / width, bias), strict=True)))
        site.model = own.with_params(put(own.params, head))

    def global_model(self, state: Prototypes) -> None:
        return None
