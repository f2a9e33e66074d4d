"""What passes besides queries and answers. All of it is data: no code, and no path."""

import hashlib
from typing import Any

from torch import Tensor

from unskew.certificates.shared_secret import Offer
from unskew.core.codec import encode
from unskew.core.tree import record
from unskew.privacy.protections import Protections
from unskew.queries.setup import Sizes


@record
class Sealed:
    """The sites' secret, in an envelope for each that only it can open."""

    sender: Offer
    envelopes: list[bytes]


@record
class RunSetup:
    """All that a site needs for one run. `run` names its folder at the site."""

    run: str
    method: str
    model: str
    options: dict[str, Any]
    rules: Protections  # of the study
    masked: bool  # whether this run's method allows the study's masks
    compared: bool  # whether the study will ask for the site's gain from this run
    data: Sizes
    digests: list[str]  # of each site's rows when they were surveyed
    names: list[str]
    sizes: list[int]
    weights: dict[str, Tensor]  # without the frozen ones, unless they come from --init
    frozen_digest: str
    secret: Sealed | None  # only for a method that may use it


@record
class Letter:
    """What a file from the coordinator holds: all that a site needs in order to act on it.

    Attributes:
        proposal: The study's.
        replaces: The instances of earlier studies that the coordinator has given up for this one.
        setup: That of the run to which the request belongs, if any.
        message: The request. A closing notice has none.
    """

    proposal: bytes
    replaces: list[str]
    setup: bytes | None
    message: bytes | None


@record
class SiteFailure:
    reason: str
    diverged: bool = False


def digest_of(weights: dict[str, Tensor]) -> str:
    return hashlib.sha256(encode({k: v.cpu() for k, v in weights.items()})).hexdigest()
