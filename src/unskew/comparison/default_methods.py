"""The methods that a comparison runs when it is given none."""

import math

from unskew.data import limits
from unskew.learners.glm.fit import MOST_COEFFICIENTS
from unskew.options.compare import SHORT_LIST, CompareConfig
from unskew.options.usual import VALIDATION_FRACTION
from unskew.runs.functions import takes_own_loss
from unskew.runs.inputs import DataOutline, Inputs
from unskew.runs.privacy import coverage


def with_methods(config: CompareConfig, inputs: Inputs) -> CompareConfig:
    if "methods" in config.model_fields_set:
        return config
    names = list(SHORT_LIST)
    if _is_narrow_table(inputs.outline):
        names += ["glm", "boost"]
    if config.validation_fraction != 0:
        names.append("auto")
    if config.loss:
        names = [name for name in names if takes_own_loss(inputs.method(name))]
    if config.engine == "sites":
        names = [name for name in names if inputs.method(name).at_real_sites()]
    if config.epsilon:
        unit = config.privacy_unit or coverage.UNIT
        names = [name for name in names if not coverage.objection(inputs.method(name), unit)]
    usual = {"methods": names, "validation_fraction": VALIDATION_FRACTION}
    return CompareConfig.of(usual | config.given())


def _is_narrow_table(outline: DataOutline) -> bool:
    """Whether neither `glm` nor `boost` would refuse it."""
    inputs, margins = math.prod(outline.input_shape), max(outline.outcome.n_outputs - 1, 1)
    fits = inputs * max(outline.site_sizes, default=0) <= limits.CELLS
    return len(outline.input_shape) == 1 and (inputs + 1) * margins <= MOST_COEFFICIENTS and fits
