"""Trees to bytes and back, without pickle: a safetensors file whose `tree` entry is JSON."""

import json
from functools import cache
from typing import Any

import numpy as np
import safetensors.torch
import torch
from torch import Tensor

from unskew.core.errors import InputError
from unskew.core.notes import Note
from unskew.core.params import Params, layout_of
from unskew.core.tree import FIELDS, RECORDS, TAGS, Tree, not_plain

FORMAT = 1
MOST_LEVELS = 100
JSON_TYPES = frozenset([type(None), bool, int, float, str])


class CodecError(InputError):
    """The bytes are not a tree that this version can read."""


def encode(tree: Tree) -> bytes:
    tensors: dict[str, Tensor | np.ndarray] = {}  # dense, and alive until they are written

    def keep(tensor: Tensor | np.ndarray) -> str:
        tensors[name := str(len(tensors))] = tensor
        return name

    def describe(node: Tree) -> Any:
        if (kind := type(node)) in JSON_TYPES:
            return node
        if isinstance(node, np.generic):
            return describe(node.item())
        if kind is Note:
            return ["note", str(node), node.kind, node.topic]
        if isinstance(node, int | float | str):
            return node
        if isinstance(node, Tensor):
            return ["tensor", keep(_dense(node))]
        if isinstance(node, np.ndarray) and node.dtype.kind in "biuf":
            return ["array", keep(np.asarray(node, node.dtype.newbyteorder("<"), order="C"))]
        if kind is bytes:
            return ["bytes", keep(np.frombuffer(node, np.uint8))]
        if kind is Params:
            return ["params", keep(_dense(node.flat)), node.layout.names, node.layout.shapes]
        if kind in FIELDS:
            fields = {name: describe(getattr(node, name)) for name in FIELDS[kind]}
            return ["record", TAGS[kind], fields]
        if isinstance(node, dict):
            return ["dict", [[describe(key), describe(value)] for key, value in node.items()]]
        if kind is list or kind is tuple:
            return [kind.__name__, [describe(item) for item in node]]
        raise not_plain(node)

    header = json.dumps({"format": FORMAT, "root": describe(tree)}, separators=(",", ":"))
    tensors["tree"] = np.frombuffer(header.encode(), np.uint8)
    # `safetensors.torch.save` takes longer over a small message than sending it does.
    return safetensors.serialize({name: _spec(tensor) for name, tensor in tensors.items()})


def decode(blob: bytes, device: torch.device | str = "cpu") -> Tree:
    """The tree in `blob`, with its tensors on `device`. Only @record classes are ever built."""
    try:
        tensors = safetensors.torch.load(blob)
        header = json.loads(tensors["tree"].numpy().tobytes())
        if header["format"] != FORMAT:
            raise CodecError(
                f"Saved data has format {header['format']}. Upgrade unskew to read it."
            )
        return _rebuild(header["root"], tensors, device, MOST_LEVELS)
    except (CodecError, MemoryError):
        raise
    except RecursionError:
        raise CodecError(
            f"Saved or received data is nested too deeply: the limit is {MOST_LEVELS} levels."
        ) from None
    except Exception as error:
        raise CodecError(f"Saved or received data is damaged ({error!r}).") from error


def _rebuild(
    node: Any, tensors: dict[str, Tensor], device: torch.device | str, levels_left: int
) -> Tree:
    if not levels_left:
        raise RecursionError

    def child(value: Any) -> Tree:
        if type(value) in JSON_TYPES:
            return value
        return _rebuild(value, tensors, device, levels_left - 1)

    def tensor(name: str) -> Tensor:
        # A copy restores torch's own alignment, on which the last bit of some sums depends.
        return tensors[name].to(device, copy=True)

    match node:
        case None | bool() | int() | float() | str():
            return node
        case ["note", str(text), kind, str(topic)]:
            return Note(text, kind, topic)
        case ["tensor", name]:
            return tensor(name)
        case ["array", name]:
            return tensors[name].numpy()
        case ["bytes", name]:
            return tensors[name].numpy().tobytes()
        case ["params", name, names, shapes]:
            layout = layout_of(tuple(names), tuple(map(tuple, shapes)))
            if tensors[name].shape[-1] != layout.size:
                raise ValueError("a vector does not fit its shapes")
            return Params(tensor(name), layout)
        case ["record", name, fields]:
            if name not in RECORDS:
                raise CodecError(f"The data holds a '{name}', which no loaded method defines.")
            return RECORDS[name](**{key: child(value) for key, value in fields.items()})
        case ["dict", pairs]:
            return {child(key): child(value) for key, value in pairs}
        case ["list", items]:
            return [child(item) for item in items]
        case ["tuple", items]:
            return tuple(child(item) for item in items)
    raise ValueError("unknown kind of node")


def _dense(tensor: Tensor) -> Tensor:
    return tensor.detach().to("cpu", memory_format=torch.contiguous_format, copy=True)


def _spec(values: Tensor | np.ndarray) -> safetensors.TensorSpec:
    held = values if values.nbytes else np.empty(1)  # an empty tensor's address is null
    start = held.data_ptr() if isinstance(held, Tensor) else held.ctypes.data
    dtype = _type_name(values.dtype)
    return safetensors.TensorSpec(
        dtype=dtype, shape=values.shape, data_ptr=start, data_len=values.nbytes
    )


@cache
def _type_name(dtype: torch.dtype | np.dtype) -> str:
    return str(dtype).removeprefix("torch.")
