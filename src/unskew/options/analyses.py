"""The options of `describe` and `estimate`."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, NonNegativeFloat, NonNegativeInt, PositiveInt, field_validator

from unskew.core.errors import InputError
from unskew.options.compare import CompareConfig
from unskew.options.data import DataOptions
from unskew.options.fields import ANALYSIS, DATA, PRIVACY, OptionSet, Repeated, option, split_commas
from unskew.options.privacy import MIN_CELL
from unskew.options.run import RunConfig
from unskew.options.sites import SiteOptions

MOST_IMPUTATIONS = 200
MOST_TIMES = 50
DESCRIBE_ONLY = {"describe", "by", "times"}
ESTIMATE_ONLY = {"formula", "family", "site_effect", "by_site", "impute"}
# Options of the data and the sites that mean something only to training.
UNUSED = {"data_dir", "test", "outcome", "domain", "legacy_values", "normalize", "image_size"}


class AnalysisOptions(OptionSet):
    """What is to be described or estimated."""

    describe: bool = option(False, ANALYSIS, "")
    """Make Table 1 and, with --time and --event, Kaplan-Meier curves."""
    where: str | None = option(None, ANALYSIS, "EXPRESSION")
    """Inclusion criteria, as in "age >= 18 and subtype != 'OTH'"."""
    by: str | None = option(None, ANALYSIS, "COL")
    """The column whose values make the groups of Table 1 and the curves. Default: the site."""
    times: Annotated[list[NonNegativeFloat], BeforeValidator(split_commas)] = option(
        [], ANALYSIS, "T,T", max_length=MOST_TIMES
    )
    """The times at which to report survival. Default: a few round ones."""
    formula: str | None = option(None, ANALYSIS, "FORMULA")
    """The regression, as in "died ~ age + sex". For Cox, give --time and --event, and no left side."""
    family: Literal["gaussian", "binomial", "poisson", "quasipoisson"] | None = option(
        None, ANALYSIS, "gaussian|binomial|poisson|quasipoisson"
    )
    """The outcome's distribution. Default: binomial for 0 and 1, and otherwise gaussian."""
    site_effect: Literal["fixed", "random", "none"] = option("fixed", ANALYSIS, "fixed|random|none")
    """An intercept for each site, a random intercept, or one for all. Cox is stratified by site."""
    by_site: bool = option(False, ANALYSIS, "")
    """Also give each site's own estimates, with a forest plot and a meta-analysis."""
    impute: int | None = option(None, ANALYSIS, "N", ge=2, le=MOST_IMPUTATIONS)
    """Fill in missing values N times by chained equations. Default: use complete cases."""

    @field_validator("family", "site_effect", mode="before")
    @classmethod
    def _in_any_case(cls, value: Any) -> Any:
        return "".join(value.lower().replace("-", "").split()) if isinstance(value, str) else value


class AnalysisConfig(AnalysisOptions, SiteOptions, DataOptions):
    """All the options of a plan that describes, estimates, or does both."""

    data: Repeated = option([], DATA, "PATH")
    """A table (CSV, xlsx, Parquet, Stata, SPSS or SAS). Repeat it for one file a site."""
    label: str | None = option(None, DATA, "COL")
    """The column whose categories are the classes of --schema, if Table 1 is to have it."""
    time: str | None = option(None, DATA, "COL")
    """For survival: the time to the event or to censoring."""
    group: str | None = option(None, DATA, "COL")
    """The column that names the patient or the cluster. Standard errors are clustered by it, and the
    small-cell rule counts its values as people."""
    min_category: PositiveInt = option(5, DATA, "N")
    """A site names no category that fewer of its people have. A lower --min-cell lowers the default."""
    seed: NonNegativeInt = option(0, ANALYSIS, "N")
    """The seed of --impute."""
    min_cell: NonNegativeInt = option(MIN_CELL, PRIVACY, "N")
    """The fewest people behind any name, count, mean or coefficient. 0 turns the rule off; a real
    site keeps its own."""
    schema: str | None = option(None, PRIVACY, "FILE")  # type: ignore[assignment]
    """A codebook with the columns and their categories, the reference first."""
    secure_aggregation: bool | None = option(None, PRIVACY, "")
    """Mask the sites' sums. Default: at three or more real sites."""
    results_by_site: bool | None = option(None, PRIVACY, "")
    """Beside the sums, ask for each site's own figures. Default: yes, unless --secure-aggregation
    is given."""

    @property
    def is_cox(self) -> bool:
        """Whether a formula has no outcome of its own, so that the time and the event are that."""
        return self.time is not None and not (self.formula or "").rpartition("~")[0].strip()


def analysis_config(values: Mapping[str, Any]) -> AnalysisConfig:
    """The options may come from the file of a run or a comparison. What only training needs is left."""
    if values.get("epsilon") is not None:
        raise InputError(
            "describe and estimate give exact figures, so --epsilon cannot cover them. Drop it, or "
            "use `unskew statistics` for means and counts with differential privacy."
        )
    if values.get("min_sites") is not None:
        raise InputError("describe and estimate need every site in every sum. Drop --min-sites.")
    for_training = {*RunConfig.model_fields, *CompareConfig.model_fields}
    unused = UNUSED | (for_training - AnalysisConfig.model_fields.keys())
    config = AnalysisConfig.of({key: value for key, value in values.items() if key not in unused})
    _check(config)
    return config


def _check(config: AnalysisConfig) -> None:
    given = {key for key, value in config.given().items() if value}
    if not config.describe and (odd := sorted(given & DESCRIBE_ONLY)):
        raise InputError(f"--{odd[0]} belongs to describe. Add --describe, or drop it.")
    if config.formula is None and (odd := sorted(given & ESTIMATE_ONLY)):
        raise InputError(f"--{odd[0].replace('_', '-')} belongs to a regression. Give --formula.")
    if (config.time is None) != (config.event is None):
        raise InputError("For survival, give both --time and --event.")
    if config.times and config.time is None:
        raise InputError("--times are those of survival curves. Give --time and --event too.")
    if config.label_above is not None and config.formula is not None:
        raise InputError(
            f'Write the outcome in the formula, as in "I({config.label or "y"} > '
            f'{config.label_above:g}) ~ age", and drop --label-above.'
        )
    if config.formula is None or not config.is_cox:
        return
    if config.family is not None:
        raise InputError(
            f"A formula without a left side makes a Cox model, which has no family. Drop --family "
            f"{config.family}, or name the outcome before ~."
        )
    if config.site_effect == "random":
        raise InputError(
            "A Cox model is stratified by site, and has no random effect. Drop --site-effect, and "
            "add --by-site to see how the sites' hazard ratios differ."
        )
