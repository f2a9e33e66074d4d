"""What passes before and after training. All of it is data: no code, and no path."""

import hashlib
from typing import Any

from torch import Tensor

from unskew.core.codec import encode
from unskew.core.tree import record
from unskew.data.holdout import Holdout
from unskew.data.read_options import ReadOptions
from unskew.data.schema.messages import Question
from unskew.data.schema.schema import Agreement, Schema
from unskew.deployment.wire.shared_secret import Offer
from unskew.experiment.options.run import PER_METHOD, RunConfig
from unskew.experiment.prepare import holdout_of
from unskew.experiment.statistics.release import Release

DIAGNOSE, STATISTICS = "diagnose", "statistics"
OWN = "own:"  # before the name of a model or method that a site's operator must supply

# The only options that a site takes from the coordinator, besides those of a `DataSpec`.
SHARED_OPTIONS = (
    *PER_METHOD,
    *("param", "norm", "dropout", "seed", "per_round", "lr_halvings", "precision"),
    *("normalize", "augment", "augmentation"),
    *("epsilon", "delta", "clip", "privacy_unit"),
)


@record
class DataSpec:
    """How rows are read and held out. `partition` matters only to a rehearsal's simulated sites."""

    reading: ReadOptions
    holdout: Holdout
    normalize: bool
    partition: tuple[str | None, int | None, int]
    secure: bool = False  # whether the sites' numbers leave only in masked sums

    @staticmethod
    def of(config: RunConfig) -> "DataSpec":
        return DataSpec(
            ReadOptions.of(config.model_dump()),
            holdout_of(config),
            config.normalize,
            (config.partition, config.clients, config.min_size),
            bool(config.secure_aggregation),
        )


@record
class SchemaRequest:
    data_spec: DataSpec
    question: Question


@record
class InfoRequest:
    data_spec: DataSpec
    agreement: Agreement | None
    saved: Schema | None = None  # `--init`'s, for simulated sites, which get no agreement


@record
class SiteInfo:
    schema: Schema
    train: int
    validation: int
    test: int
    label_counts: list[int | None]  # zeros if it keeps them all to itself, None for a small cell
    whole_numbers: bool
    test_origin: str
    has_test_set: bool
    augmentation: str
    digest: str
    min_cell: int = 0
    hides_labels: bool = False
    keeps_scores: bool = False


@record
class StatisticsRequest:
    """`name` is that of its folder at the site."""

    name: str
    data_spec: DataSpec
    release: Release


@record
class OfferRequest:
    """For the key under which the sites' secret will reach this site."""


@record
class SealRequest:
    names: list[str]
    offers: list[Offer]


@record
class Sealed:
    sender: Offer
    envelopes: list[bytes]


@record
class RunSetup:
    """All that a site needs for one run. `run` names its folder at the site."""

    run: str
    method: str
    model: str
    options: dict[str, Any]
    data: InfoRequest
    digests: list[str]  # of each site's rows when they were surveyed
    names: list[str]
    sizes: list[int]
    weights: dict[str, Tensor]  # without the frozen ones, unless they come from --init
    frozen_digest: str
    secret: Sealed


def digest_of(weights: dict[str, Tensor]) -> str:
    return hashlib.sha256(encode({k: v.cpu() for k, v in weights.items()})).hexdigest()
