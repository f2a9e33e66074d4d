import bz2
import tracemalloc

import numpy as np
import pytest
import scipy.sparse
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import unskew
from tests.helpers import assert_same_weights, clients
from tests.tables import prepared, read
from unskew import InputError
from unskew.data import sparse
from unskew.data.loader import BatchLoader
from unskew.data.sparse import SparseRows


@settings(max_examples=25)
@given(st.integers(0, 99), st.sampled_from(["\n", " \r\n"]), st.sampled_from([bytes, bz2.compress]))
def test_libsvm_files_give_their_matrix(tmp_path_factory, seed, line_end, pack):
    rng = np.random.default_rng(seed)
    x = (rng.normal(size=(12, 9)) * (rng.random((12, 9)) < 0.4)).astype(np.float32)
    x[0, -1], y = 1, np.arange(12) % 2
    lines = [
        " ".join([f"{2 * label - 1:+}", *(f"{i + 1}:{row[i]}" for i in np.flatnonzero(row))])
        for row, label in zip(x, y, strict=True)
    ]
    path = tmp_path_factory.getbasetemp() / ("rows" if pack is bytes else "rows.bz2")
    path.write_bytes(pack(line_end.join(lines).encode()))
    data = prepared(path, label=None)
    assert (data.classes, data.train.y.tolist()) == (["-1", "1"], y.tolist())
    np.testing.assert_array_equal(data.train.x, x)


@given(st.lists(st.integers(0, 19), max_size=30))
def test_any_rows_come_out_as_in_the_dense_matrix(rows):
    matrix = scipy.sparse.random(20, 15, 0.1, "csr", np.float32, random_state=0)
    index = np.array(rows, np.int64)
    np.testing.assert_array_equal(SparseRows.of(matrix)[index], matrix.toarray()[index])


@pytest.mark.parametrize("options", [{}, {"normalize": True, "partition": "noise:0.1"}])
def test_sparse_rows_train_and_predict_as_dense_ones_do(run, monkeypatch, options):
    monkeypatch.setattr(sparse, "DENSE_BYTES", 0)
    data = clients([60], shape=(30,))
    x = data["x"] * (np.abs(data["x"]) > 2)
    matrix = scipy.sparse.csr_matrix(x)
    assert sparse.compact(matrix) is matrix
    dense, kept = (
        run(data=(rows, data["y"]), rounds=2, clients=3, **options) for rows in (x, matrix)
    )
    assert_same_weights(kept, dense, 1e-6)
    model = unskew.load(kept.folder)
    np.testing.assert_allclose(model.predict_proba(matrix), model.predict_proba(x), atol=1e-6)


def test_wide_rows_are_never_made_dense_as_a_whole(tmp_path):
    lines = [f"{n % 2} {n + 1}:1 47236:0.5\n" for n in range(5000)]  # 945 MB if dense
    (tmp_path / "wide.svm").write_text("".join(lines))
    prepared(tmp_path / "wide.svm", label=None)  # so that imports are not counted
    tracemalloc.start()
    data = prepared(tmp_path / "wide.svm", label=None)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (
        peak < 50e6 and isinstance(data.train.x, SparseRows) and isinstance(data.test.x, SparseRows)
    )
    x, _ = BatchLoader(data, torch.float32).batch(np.array([7, 2]), 0)
    assert x.nonzero().tolist() == [[0, 7], [0, 47235], [1, 2], [1, 47235]]


@pytest.mark.parametrize("line", ["1 3:1 2:1", "1 2:x", "yes 2:1", "1 2:nan"])
def test_a_bad_libsvm_line_is_named(tmp_path, line):
    (tmp_path / "a.svm").write_text("0 1:1 2:1\n" * 6 + line + "\n1 1:1\n")
    with pytest.raises(InputError, match="Line 7 of .*a.svm"):
        read(tmp_path / "a.svm", label=None)
