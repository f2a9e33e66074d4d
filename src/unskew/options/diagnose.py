"""The options of a diagnosis."""

from collections.abc import Mapping
from typing import Any

from unskew.core.errors import InputError
from unskew.options.compare import CompareConfig
from unskew.options.fields import METHOD, Names, Scope, option
from unskew.options.privacy import NO_DIAGNOSIS
from unskew.options.run import RunConfig

USED = {*RunConfig.within(Scope.DIAGNOSE)}
UNUSED = {*RunConfig.model_fields, *CompareConfig.model_fields} - USED


class DiagnoseConfig(RunConfig):
    """The data and the split are those of a run. The model matters to trained measures alone."""

    measures: Names = option([], METHOD, "A,B")
    """Trained measures to add: fedcollab, pfedgraph, pfedsv, ce, or all. Default: only the cheap
    ones, which are pfedjs, pfedjs-features and race."""


def diagnose_config(values: Mapping[str, Any]) -> DiagnoseConfig:
    """The options may come from the file of a run or a comparison. What only training needs is left."""
    if values.get("secure_aggregation"):
        raise InputError(NO_DIAGNOSIS)
    kept = {key: value for key, value in values.items() if key not in UNUSED}
    if "seeds" in values:
        kept.setdefault("seed", CompareConfig.of({"seeds": values["seeds"]}).seeds[0])
    for key in ("partition", *RunConfig.within(Scope.PER_METHOD | Scope.CONDITION)):
        if not isinstance(listed := kept.get(key), list):
            continue
        if key == "partition" and len(listed) > 1:
            raise InputError("A diagnosis is of one partition. Choose it with --partition.")
        kept[key] = next(iter(listed), None)
    return DiagnoseConfig.of(kept)
