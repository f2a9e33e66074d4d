"""What passes before and after training. All of it is data: no code, and no path."""

from typing import Any

from torch import Tensor

from unskew.core.tree import record
from unskew.data.holding import Holdout
from unskew.data.reading import Reading
from unskew.data.schema.messages import Question
from unskew.data.schema.schema import Agreement, Schema
from unskew.study.options.run import PER_METHOD, RunConfig
from unskew.study.staging import holdout_of
from unskew.wire.sealing import Offer

DIAGNOSE = "diagnose"
OWN = "own:"  # before the name of a model or method that a site's operator must supply

# The only options that a site takes from the coordinator, besides those of a `Cut`.
SHARED_OPTIONS = (
    *PER_METHOD,
    *("param", "norm", "dropout", "seed", "per_round", "lr_halvings", "precision"),
    *("normalize", "augment", "augmentation"),
)


@record
class Cut:
    """How rows are read and held out. `dealing` matters only to a rehearsal's simulated sites."""

    reading: Reading
    holdout: Holdout
    normalize: bool
    dealing: tuple[str | None, int | None, int]

    @staticmethod
    def of(config: RunConfig) -> "Cut":
        return Cut(
            Reading.of(config.model_dump()),
            holdout_of(config),
            config.normalize,
            (config.partition, config.clients, config.min_size),
        )


@record
class SchemaRequest:
    cut: Cut
    question: Question


@record
class FactsRequest:
    cut: Cut
    agreement: Agreement | None


@record
class SiteFacts:
    schema: Schema
    train: int
    validation: int
    test: int
    label_counts: list[int]
    whole_numbers: bool
    test_origin: str
    augmentation: str
    digest: str


@record
class OfferRequest:
    """For the key under which the sites' secret will reach this site."""


@record
class SealRequest:
    names: list[str]
    offers: list[Offer]


@record
class Sealed:
    dealer: Offer
    envelopes: list[bytes]


@record
class Briefing:
    """All that a site needs for one run. `run` names its folder at the site."""

    run: str
    method: str
    model: str
    options: dict[str, Any]
    data: FactsRequest
    digests: list[str]  # of each site's rows when they were surveyed
    names: list[str]
    sizes: list[int]
    weights: dict[str, Tensor]
    secret: Sealed
