"""The options of a coordinator of real sites. Nothing here may import torch."""

from pydantic import PositiveFloat, PositiveInt

from unskew.study.fields import SITES, Amount, Names, OptionSet, option

DEFAULT_ADDRESS = "127.0.0.1:7443"
DEFAULT_TIMEOUT = 60


class SiteOptions(OptionSet):
    listen: str | None = option(
        None, SITES, "HOST:PORT", f"Where sites dial in. Default: {DEFAULT_ADDRESS}."
    )
    certs: str | None = option(None, SITES, "DIR", "The server folder that `unskew certs` made.")
    sites: Names | None = option(
        None, SITES, "A,B", "The sites that take part. Default: all that have a certificate."
    )
    min_sites: PositiveInt | None = option(
        None, SITES, "N", "Go on without silent sites once this many have answered. Default: wait."
    )
    timeout: PositiveFloat | None = option(
        None,
        SITES,
        "SECONDS",
        f"How long a site may be silent before it is named. Default: {DEFAULT_TIMEOUT}.",
        ge=2,
    )
    max_message: Amount | None = option(
        None, SITES, "SIZE", "The largest reply to accept. Default: 64MB plus 8 times the model."
    )
