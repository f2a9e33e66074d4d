import json
import pickle

import numpy as np
import pytest
import safetensors.torch
import torch
from hypothesis import given
from hypothesis import strategies as st

from unskew.core.codec import CodecError, decode, encode
from unskew.core.errors import InputError
from unskew.core.params import Params
from unskew.core.tree import outline, payload_bytes, record, tensors_of
from unskew.core.weights import Weights


@record
class Pair:
    left: object
    right: object


DTYPES = [torch.float32, torch.float64, torch.bfloat16, torch.int64, torch.uint8, torch.bool]
tensors = st.builds(
    lambda shape, dtype: torch.arange(int(np.prod(shape))).reshape(shape).to(dtype),
    st.lists(st.integers(0, 3), max_size=3),
    st.sampled_from(DTYPES),
)
scalars = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text()
trees = st.recursive(
    scalars | st.binary() | tensors,
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.tuples(inner, inner)
        | st.dictionaries(st.text() | st.integers(), inner, max_size=3)
        | st.builds(Pair, inner, inner)
    ),
    max_leaves=10,
)


@given(trees)
def test_a_tree_survives(tree):
    back = decode(encode(tree))
    assert outline(back) == outline(tree)
    assert all(map(torch.equal, tensors_of(back), tensors_of(tree)))


@given(st.data())
def test_damaged_bytes_give_a_tree_or_one_kind_of_error(data):
    blob = bytearray(encode({"a": Pair(torch.ones(3), [1, "x"])}))
    blob[data.draw(st.integers(0, len(blob) - 1))] = data.draw(st.integers(0, 255))
    try:
        tree = decode(bytes(blob[: data.draw(st.sampled_from([len(blob), 50]))]))
    except CodecError as error:
        assert "damaged" in str(error) or "format" in str(error) or "defines" in str(error)
    else:
        assert isinstance(tree, dict)


def test_weights_arrays_and_shared_memory():
    base = torch.arange(6.0).view(2, 3)
    weights = Weights(Params.of({"w": base, "b": base[0]}), {"n": torch.tensor(4)})
    back, array, view = decode(encode((weights, np.array([[1, 2]]), base.T)))
    assert back.params.layout is weights.params.layout
    assert torch.equal(back.params["w"], base) and torch.equal(view, base.T)
    assert array.tolist() == [[1, 2]]


def test_payload_is_the_values_and_framing_is_small():
    message = {"w": Params.of({"a": torch.zeros(1000)}), "n": 3, "name": "é", "none": None}
    assert payload_bytes(message) == 4000 + 8 + 2
    assert 0 < len(encode(message)) - payload_bytes(message) < 400


@pytest.mark.parametrize("work", [encode, payload_bytes])
def test_objects_are_refused_with_the_fix(work):
    with pytest.raises(InputError, match="Linear.*@unskew.record"):
        work({"model": torch.nn.Linear(1, 1)})


def test_only_registered_records_are_built():
    header = json.dumps({"format": 1, "root": ["record", "pathlib:Path", {}]}).encode()
    with pytest.raises(CodecError, match="no loaded method defines"):
        decode(safetensors.torch.save({"tree": torch.tensor(list(header), dtype=torch.uint8)}))
    with pytest.raises(CodecError):
        decode(pickle.dumps([1]))


@pytest.mark.parametrize("dtype", [torch.bool, torch.int16, torch.bfloat16, torch.float64])
def test_views_of_any_stride_keep_their_values(dtype):
    whole = torch.arange(12).reshape(3, 4).to(dtype)
    views = [whole, whole.T, whole[1], whole[:, 1], whole[1:2, 2], whole[1, 1], whole[:0]]
    arrays = [np.arange(12).reshape(3, 4).astype(">i4")[:, 1::2], np.array(2.5), np.zeros((0, 2))]
    for read, sent in zip(decode(encode(views + arrays)), views + arrays, strict=True):
        assert (read.shape, read.tolist()) == (sent.shape, sent.tolist())
