"""What XGBoost cannot do with some trees: tell close values apart, or explain them."""

import numpy as np

from unskew.core.errors import InputError
from unskew.core.groups import grouped
from unskew.data.schema.schema import Feature, Schema
from unskew.exporting.array_inputs import entry_scales, scaling_dtype
from unskew.exporting.splits import trees_of
from unskew.learners.boost.model import Forest

# The step between single-precision numbers, as a share of a column's standard deviation
REFUSED_STEP, NOTABLE_STEP = 1e-3, 1e-4
FIX = "Use --model onnx, which takes double precision, or shift or rescale the column and retrain."
NO_COVERS = (
    "An earlier release stored these trees without the weight of the rows at each node, so their "
    "SHAP values (pred_contribs) are NaN. The predictions are right. Train again to get them."
)


def xgboost_caveats(schema: Schema, forest: Forest) -> list[str]:
    """List what the file's user must know, or refuse if many rows would take the wrong branch."""
    _check_label(schema, len(forest.trees.roots))
    splits = [n for _, nodes in trees_of(forest, schema) for n in nodes if n.left is not None]
    caveats = [NO_COVERS] if forest.trees.cover is None and splits else []
    by_column = grouped((node for node in splits if np.isfinite(node.cut)), lambda n: n.column)
    for place, feature in enumerate(schema.features or _finer_entries(schema)):
        if place not in by_column:
            continue
        cuts = np.array([node.cut for node in by_column[place]]) * feature.deviation + feature.mean
        step = _step(float(np.median(np.abs(cuts))))
        rounding = (
            f"XGBoost rounds values to single precision, in which those of '{feature.name}' move in "
            f"steps of {step:.3g}{' days' if feature.kind == 'date' else ''}"
        )
        if step == np.inf:
            raise InputError(f"The values of '{feature.name}' are too large for XGBoost. {FIX}")
        if step > REFUSED_STEP * feature.deviation:
            raise InputError(
                f"{rounding}. Their standard deviation is only {feature.deviation:.3g}, so it would "
                f"predict wrongly for some rows. {FIX}"
            )
        if step > min(NOTABLE_STEP * feature.deviation, 1):
            caveats.append(
                f"{rounding}. A value within one step of a cut may take the other branch than in "
                "unskew predict. An ONNX file has no such limit."
            )
    return caveats


def _finer_entries(schema: Schema) -> list[Feature]:
    """Describe an array's entries as columns, unless `predict` rounds them just as XGBoost does."""
    if scaling_dtype(schema) == np.float32:
        return []
    scales = enumerate(zip(*entry_scales(schema), strict=True))
    return [Feature(f"x[{index}]", "number", *scale) for index, scale in scales]


def _check_label(schema: Schema, trees: int) -> None:
    """Refuse a label that lies so far from 0 that adding up the trees would lose their leaves."""
    mean, deviation = schema.label_mean, schema.label_deviation
    if _step(abs(mean) + deviation) * np.sqrt(trees) > REFUSED_STEP * deviation:
        raise InputError(
            f"XGBoost adds up its trees in single precision, which is too coarse for a label with "
            f"mean {mean:.6g} and standard deviation {deviation:.3g}. {FIX}"
        )


def _step(size: float) -> float:
    """Give the distance between single-precision numbers of this size."""
    with np.errstate(over="ignore", invalid="ignore"):
        step = float(np.spacing(np.float32(size)))
    return step if np.isfinite(step) else np.inf  # beyond the largest of them
