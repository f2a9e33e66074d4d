"""Telling from its options which kind of study is asked of real sites, and validating them."""

from collections.abc import Mapping
from typing import Any

from unskew.core.errors import InputError
from unskew.options.analyses import AnalysisConfig, AnalysisOptions, analysis_config
from unskew.options.compare import CompareConfig
from unskew.options.diagnose import DiagnoseConfig, diagnose_config
from unskew.options.run import RunConfig
from unskew.options.sites import SiteOptions
from unskew.options.statistics import StatisticsConfig, statistics_config

StudyConfig = AnalysisConfig | StatisticsConfig | DiagnoseConfig | RunConfig | CompareConfig
SWITCHES = "describe", "diagnose", "statistics"  # each makes a kind of study


def study_config(values: Mapping[str, Any]) -> StudyConfig:
    """Return the options of analyses, statistics, a diagnosis, a run or else a comparison."""
    values = {k: v for k, v in values.items() if k not in SWITCHES or v is not False}
    if _asks_for_analyses(values):
        return analysis_config(values)
    if values.pop("statistics", None):
        return statistics_config(values)
    values["engine"] = "sites"
    if values.pop("diagnose", None):
        place = {key: values[key] for key in SiteOptions.model_fields if key in values}
        return DiagnoseConfig.of(diagnose_config(values).given() | place)
    if values.get("measures"):
        raise InputError("--measures belongs to a diagnosis. Add --diagnose, or drop it.")
    if "method" in values:
        return _run_config(values)
    if "seed" in values:
        values.setdefault("seeds", values.pop("seed"))
    return CompareConfig.of(values)


def _asks_for_analyses(values: Mapping[str, Any]) -> bool:
    """Tell whether a study describes or estimates. One that does cannot also train."""
    if not ("describe" in values or "formula" in values):
        if odd := [key for key in AnalysisOptions.model_fields if key in values]:
            flag = odd[0].replace("_", "-")
            raise InputError(f"--{flag} belongs to --describe or --formula. Add one, or drop it.")
        return False
    if other := next(filter(values.get, ["diagnose", "statistics", "method", "methods"]), None):
        raise InputError(
            f"--describe and --formula make a study of their own, without --{other}. Serve the two "
            "one after the other."
        )
    return True


def _run_config(values: dict[str, Any]) -> RunConfig:
    if "methods" in values:
        raise InputError("--method trains one, and --methods compares several. Keep one of them.")
    seeds = CompareConfig.of({"seeds": values.pop("seeds", None)}).given().get("seeds", [])
    partitions = values.pop("partition", [])
    partitions = [partitions] if isinstance(partitions, str) else partitions
    if len(seeds) > 1 or len(partitions) > 1:
        raise InputError("Several seeds or partitions make a comparison. Write --methods.")
    one = [{"seed": seed} for seed in seeds] + [{"partition": text} for text in partitions]
    return RunConfig.of(values | {key: value for option in one for key, value in option.items()})
