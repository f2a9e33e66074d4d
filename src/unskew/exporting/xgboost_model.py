"""Boosted trees in XGBoost's JSON format, with their cuts in the file's units."""

import json
from typing import Any

import numpy as np

from unskew.core.groups import grouped
from unskew.data.schema.schema import Schema
from unskew.exporting.array_inputs import scaling_dtype
from unskew.exporting.made_up_rows import as_written
from unskew.exporting.splits import Node, trees_of
from unskew.learners.boost.cuts import keys_of, values_of
from unskew.learners.boost.model import Forest

FORMAT_VERSION = [2, 1, 0]
LARGEST = np.finfo(np.float32).max
NO_PARENT = 2**31 - 1

RawCuts = dict[tuple[int, float], float]


def xgboost_bytes(schema: Schema, forest: Forest) -> bytes:
    found, margins = list(trees_of(forest, schema)), len(forest.start)
    types = ["c" if feature.kind == "category" else "float" for feature in schema.features]
    types = types or ["float"] * int(np.prod(schema.shape))
    cuts = _raw_cuts(schema, [node for _, nodes in found for node in nodes])
    scale, shift = 1.0, 0.0
    if schema.outcome_kind == "regression":
        scale, shift = schema.label_deviation, schema.label_mean
    trees = []
    for place, (margin, nodes) in enumerate(found):
        start = forest.start[margin] * scale + shift if place < margins else 0
        leaves = [node.value * scale + start for node in nodes]
        trees.append({"id": place, **_tree(nodes, leaves, cuts, len(types))})
    objective, base_score = _objective(schema)
    model = {
        "gbtree_model_param": {"num_parallel_tree": "1", "num_trees": str(len(trees))},
        "iteration_indptr": list(range(0, len(trees) + 1, margins)),
        "tree_info": [margin for margin, _ in found],
        "trees": trees,
    }
    learner = {
        "attributes": {},
        "feature_names": [],  # it refuses some characters in them
        "feature_types": types,
        "gradient_booster": {"name": "gbtree", "model": model},
        "learner_model_param": {
            "base_score": base_score,
            "num_class": str(margins if margins > 1 else 0),
            "num_feature": str(len(types)),
            "num_target": "1",
        },
        "objective": objective,
    }
    return json.dumps({"learner": learner, "version": FORMAT_VERSION}).encode()


def _objective(schema: Schema) -> tuple[dict[str, Any], str]:
    """With the base score that adds nothing to the margin."""
    if schema.outcome_kind == "survival":
        return {"name": "survival:cox"}, "1"
    if len(schema.classes) > 2:
        count = {"num_class": str(len(schema.classes))}
        return {"name": "multi:softprob", "softmax_multiclass_param": count}, "0"
    name, base = ("binary:logistic", "0.5") if schema.classes else ("reg:squarederror", "0")
    return {"name": name, "reg_loss_param": {"scale_pos_weight": "1"}}, base


def _tree(nodes: list[Node], leaves: list[float], cuts: RawCuts, columns: int) -> dict[str, Any]:
    splits = [(place, node) for place, node in enumerate(nodes) if node.left is not None]
    sets = {place: node.right_codes for place, node in splits if node.right_codes is not None}
    conditions = list(map(float, leaves))
    for place, node in splits:
        conditions[place] = cuts.get((node.column, node.cut), 0.0)
    sizes = list(map(len, sets.values()))
    return {
        "left_children": [-1 if node.left is None else node.left for node in nodes],
        "right_children": [-1 if node.left is None else node.left + 1 for node in nodes],
        "parents": [NO_PARENT, *(place for place, _ in splits for _side in range(2))],
        "split_indices": [node.column for node in nodes],
        "split_conditions": conditions,
        "split_type": [int(place in sets) for place in range(len(nodes))],
        "default_left": [int(node.missing_left) for node in nodes],
        "categories": [code for codes in sets.values() for code in codes],
        "categories_nodes": list(sets),
        "categories_segments": np.cumsum([0, *sizes])[:-1].tolist(),
        "categories_sizes": sizes,
        "sum_hessian": [node.cover for node in nodes],
        **dict.fromkeys(("base_weights", "loss_changes"), [0.0] * len(nodes)),
        "tree_param": {
            "num_deleted": "0",
            "num_feature": str(columns),
            "num_nodes": str(len(nodes)),
            "size_leaf_vector": "1",
        },
    }


def _raw_cuts(schema: Schema, nodes: list[Node]) -> RawCuts:
    """For each column and cut, the least single-precision value that reaches it once prepared.

    Scaling the cut back would round, and so send a value that lies on it the other way.
    """
    numeric = (node for node in nodes if node.left is not None and node.right_codes is None)
    raw: RawCuts = {}
    as_scaled = scaling_dtype(schema).type
    for column, own in grouped(numeric, lambda node: node.column).items():
        cuts = np.unique([node.cut for node in own])
        low, high = (
            keys_of(np.full(len(cuts), end)).astype(np.int64) for end in (-LARGEST, LARGEST)
        )
        while (low < high).any():
            middle = (low + high) // 2
            with np.errstate(over="ignore"):
                reaches = _prepared(schema, column, values_of(middle), as_scaled) >= cuts
            low, high = np.where(reaches, low, middle + 1), np.where(reaches, middle, high)
            low = np.minimum(low, high)
        pairs = zip(cuts.tolist(), values_of(high).tolist(), strict=True)
        raw |= {(column, cut): value for cut, value in pairs}
    return raw


def _prepared(schema: Schema, column: int, values: np.ndarray, as_scaled: type) -> np.ndarray:
    if schema.features:
        feature = schema.features[column]
        return ((as_written(values) - feature.mean) / feature.deviation).astype(np.float32)
    values = values.astype(as_scaled) / as_scaled(schema.divisor)
    if schema.mean:
        channel = column * len(schema.mean) // int(np.prod(schema.shape))
        values = (values - as_scaled(schema.mean[channel])) / as_scaled(schema.deviation[channel])
    return values.astype(np.float32)
