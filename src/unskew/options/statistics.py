"""The options of `unskew statistics`."""

from collections.abc import Mapping
from typing import Any

from unskew.core.errors import InputError
from unskew.options.compare import CompareConfig
from unskew.options.data import DataOptions
from unskew.options.fields import PRIVACY, Scope, option
from unskew.options.privacy import PrivacyOptions
from unskew.options.run import RunConfig
from unskew.options.sites import SiteOptions

UNUSED = {*RunConfig.within(Scope.NO_STATISTICS)}


class StatisticsConfig(PrivacyOptions, SiteOptions, DataOptions):
    epsilon: float | None = option(None, PRIVACY, "E", ge=1e-3, le=1e6)
    """What each site spends on these statistics."""
    schema: str | None = option(None, PRIVACY, "FILE")  # type: ignore[assignment]
    """Public classes and categories, and each number's low and high."""


def statistics_config(values: Mapping[str, Any]) -> StatisticsConfig:
    """The options may come from the file of a run or a comparison. What only training needs is left."""
    for_training = {*RunConfig.model_fields, *CompareConfig.model_fields}
    unused = {*UNUSED, "statistics"} | (for_training - StatisticsConfig.model_fields.keys())
    config = StatisticsConfig.of({k: v for k, v in values.items() if k not in unused})
    if config.schema is None:
        raise InputError(
            "Give --schema a file with the classes, the categories, and each number's public "
            "bounds, as in age = {low = 18, high = 100} under [columns]."
        )
    return config
