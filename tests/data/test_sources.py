import numpy as np
import pytest
import torch

from tests.helpers import assert_same_weights, clients
from unskew import InputError
from unskew.data.readers.arrays import from_arrays

X, Y = np.zeros((4, 2)), np.array([0, 1, 0, 1])


def test_arrays_and_torch_data_sets_train_alike(run, tmp_path):
    data = clients([60], shape=(3,))
    x, y = data["x"], data["y"]
    np.savez(tmp_path / "d.npz", x=x, y=y)
    expected = run(data=tmp_path / "d.npz", rounds=2, clients=3)
    tensors = torch.utils.data.TensorDataset(torch.tensor(x), torch.tensor(y))
    for source in ({"data": (x, y)}, {"data": tensors}):
        assert_same_weights(run(**source, rounds=2, clients=3), expected)


def test_a_file_for_each_site_and_a_test_file(run, tmp_path):
    for name, size in (("oslo", 20), ("bergen", 30), ("exam", 12)):
        np.savez(tmp_path / name, x=np.ones((size, 2)), y=np.array(["no", "yes"] * (size // 2)))
    result = run(
        data=[tmp_path / "oslo.npz", tmp_path / "bergen.npz"], test=tmp_path / "exam.npz", rounds=1
    )
    assert {site.name: site.n_train for site in result.sites} == {"oslo": 20, "bergen": 30}
    assert (result.summary.classes, result.test.rows) == (["no", "yes"], 12)


def test_own_test_rows_stay_with_their_sites(run):
    data = clients([10, 10], test_rows=9) | {"client_test": np.array([1] * 7 + [0] * 2)}
    assert [site.n_test for site in run(data=data, rounds=1).sites] == [2, 7]


def test_class_numbers_are_kept_and_other_labels_numbered():
    assert from_arrays({"x": X, "y": [0, 3, 1, 3]}, "t").train.y.tolist() == [0, 3, 1, 3]
    signs = from_arrays({"x": X, "y": [-1.0, 1, 1, -1]}, "t")
    assert (signs.classes, signs.train.y.tolist()) == (["-1", "1"], [0, 1, 1, 0])


@pytest.mark.parametrize("shape", [(4, 9, 8), (4, 9, 8, 1), (4, 1, 9, 8)])
def test_byte_images_get_their_channel_first(shape):
    assert from_arrays({"x": np.zeros(shape, np.uint8), "y": Y}, "t").input_shape == (1, 9, 8)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"x": X}, "lacks the array 'y'"),
        ({"x": X, "y": Y, "clients": Y}, "Did you mean 'client'"),
        ({"x": X, "y": Y[:3]}, "'y' has shape.*4 rows"),
        ({"x": X, "y": np.eye(4)}, "one-hot"),
        ({"x": X, "y": Y + 0.5}, "continuous"),
        ({"x": X, "y": [0, 1, np.nan, 1]}, "missing at index 2"),
        ({"x": X, "y": Y * 0}, "every row has the label"),
        ({"x": np.array([[0], [np.inf], [0], [0]]), "y": Y}, "infinite at index 1"),
        ({"x": X, "y": Y, "x_test": X}, "lacks the array 'y_test'"),
        ({"x": X, "y": Y, "x_test": X[:, :1], "y_test": Y}, "same way"),
        ({"x": X, "y": np.array([{}] * 4)}, "no Python objects"),
    ],
)
def test_bad_files_name_the_cause(arrays, message, run, tmp_path):
    np.savez(tmp_path / "bad.npz", **arrays)
    with pytest.raises(InputError, match=message):
        run(data=tmp_path / "bad.npz", clients=2)
