"""What Stratify's two modes share: the label schedule and the masked census behind it."""

from typing import Literal, Self

import numpy as np
from pydantic import Field, NonNegativeFloat, model_validator

from unskew.core.amounts import amount
from unskew.core.params import Params
from unskew.core.tree import record
from unskew.core.weights import Weights
from unskew.federation.context import UNLIMITED
from unskew.federation.method import Method
from unskew.federation.server import Federation
from unskew.federation.site import Site, task
from unskew.methods.stratify import ckks
from unskew.methods.stratify.labels import (
    LabelCounts,
    Listing,
    label_counts_of,
    own_listing,
    pseudonym,
)
from unskew.methods.stratify.planner import Selection, shuffled_labels
from unskew.training.optimizers import OptimizerState

MOST_ENTRIES = 10**7  # for one label: an epoch is planned in memory
USUAL_ROWS = 1000  # of a site, for a forecast that is made before any has answered


@record(tag="methods.StratifyState")
class StratifyState:
    """`served` counts the steps or hand-offs of the epoch under way."""

    model: Weights
    census: LabelCounts
    moments: OptimizerState | None = None
    served: int = 0


class StratifyBase(Method):
    paper = "Wong, Lim and Chan, 2026, arXiv:2504.13462"
    needs_classes = True
    fixed = {"epochs": 1}  # a round is one schedule
    small_updates = True
    uses_secret = True
    task_modules = (ckks,)

    schedule: Literal["proportional", "capped", "uniform"] = "proportional"
    """How often a label is in an epoch: as often as it occurs, at most cap, or all equally."""
    cap: int | None = Field(None, gt=0, le=MOST_ENTRIES)
    """The most entries for one label, in the capped schedule."""
    frequency: int | None = Field(None, gt=0, le=MOST_ENTRIES)
    """The entries for each label, in the uniform schedule. Default: the rarest label's rows."""
    selection: Selection = "uniform"
    """Draw a label's holders equally (uniform), by rows (weighted) or unused rows (remaining)."""
    clip: NonNegativeFloat = 0
    """A bound on each element of the gradient; 0 for none."""
    masking: Literal["hmac", "ckks", "none"] = "hmac"
    """Keyed pseudonyms, the paper's encrypted protocol, or labels in the clear."""

    @model_validator(mode="after")
    def _fits_the_schedule(self) -> Self:
        if (self.schedule == "capped") != (self.cap is not None):
            raise ValueError("cap and schedule=capped go together. Give both or neither.")
        if self.frequency is not None and self.schedule != "uniform":
            raise ValueError("frequency is for schedule=uniform. Add that, or drop it.")
        return self

    def check(self, fed: Federation) -> None:
        if self.masking == "ckks":
            ckks.libraries()

    def take_census(self, fed: Federation) -> LabelCounts:
        if self.masking == "ckks":
            return label_counts_of(ckks.encrypted_listings(fed))
        return label_counts_of(fed.ask(self.list_labels, fed.sites, fed.rng("run id").bytes(16)))

    @task
    def list_labels(self, site: Site, run_id: bytes) -> Listing:
        named = [(site.classes[label], count) for label, count in own_listing(site)]
        if self.masking == "none":
            return named
        return [(pseudonym(site.secret, run_id, name), count) for name, count in named]

    def epoch_labels(self, census: LabelCounts, rng: np.random.Generator) -> np.ndarray:
        totals = census.counts.sum(0)
        if self.schedule == "uniform":
            totals = np.full_like(totals, self.frequency or totals.min())
        return shuffled_labels(np.minimum(totals, self.cap or totals), rng)

    def clipped(self, gradient: Params) -> Params:
        return gradient.like(gradient.flat.clamp(-self.clip, self.clip)) if self.clip else gradient


def announce(fed: Federation, name: str, epoch_bytes: int, epoch_trips: int) -> None:
    """Say what the run will need, judging by a trial plan."""
    text = f"{name} needs about {amount(epoch_bytes, 'B')} and {epoch_trips:,} round trips an epoch"
    if 1 < fed.rounds < UNLIMITED:
        total = f"{amount(epoch_bytes * fed.rounds, 'B')} and {epoch_trips * fed.rounds:,}"
        text += f": {total} for {fed.rounds} epochs"
    everyone = (
        " It draws on all the sites in every epoch." if fed.per_round < len(fed.sites) else ""
    )
    fed.note(f"{text}.{everyone}")
