"""Whole numbers that float32 cannot hold reach a model as they are."""

import numpy as np
import pytest
import scipy.sparse
import torch
from torch import nn

import unskew
from tests.models.plain import FULL_BATCHES, LABELS, ROWS, assert_same_state, seeded, trained
from unskew import InputError
from unskew.data.large_numbers import rounded_rows
from unskew.data.loader import rows_beyond_floats
from unskew.data.readers.arrays import from_arrays
from unskew.data.sparse import resident

# Their remainders by 3 are the labels, and float32 would round them all to one value.
IDS = torch.stack([3 * 10**9 + torch.arange(ROWS), torch.arange(ROWS) % 2], 1)
ONE_SITE = {"partition": "iid", "clients": 1, "min_size": 1, **FULL_BATCHES}


class Net(nn.Module):
    def __init__(self, features):
        super().__init__()
        self.features, self.head = features, nn.Linear(2, 3)

    def forward(self, x):
        return self.head(self.features(x))


def remainders(x):
    return (x.long() % 3).float()


def items(x):
    return torch.utils.data.StackDataset(x, LABELS)


@pytest.mark.parametrize(
    ("features", "x", "form"),
    [
        (remainders, IDS, lambda x: (x.numpy(), LABELS.numpy())),
        (remainders, IDS.double(), lambda x: (x, LABELS)),
        (remainders, IDS, items),
        (lambda x: (x - x.new_tensor([3 * 10**9, 0])).float() / 9, IDS, lambda x: (x, LABELS)),
    ],
    ids=["int64", "float64", "data set", "time since"],
)
def test_it_trains_and_predicts_as_in_plain_pytorch(features, x, form, run):
    build = seeded(lambda: Net(features))
    expected = trained(build(), lambda model: model(x))
    result = run(data=form(x), test=form(x), model=build, **ONE_SITE)
    assert_same_state(result.state_dict(), expected)
    rows = form(x) if form is items else x
    found = unskew.load(result.folder, model=build).predict_proba(rows)
    np.testing.assert_allclose(found, expected(x).softmax(1).detach(), atol=1e-5)


@pytest.mark.parametrize(
    "features",
    [lambda x: x.mean(0) * 0 + x / 1e9, lambda x: (x * torch.tensor(1e-9).to(x)).float()],
    ids=["fails on integers", "means something else with them"],
)
def test_a_model_of_floats_gets_floats(features, run):
    build = seeded(lambda: Net(features))
    result = run(data=(IDS, LABELS), test=(IDS, LABELS), model=build, **ONE_SITE)
    assert_same_state(result.state_dict(), trained(build(), lambda model: model(IDS.float())))


def test_a_model_that_needs_both_the_digits_and_floats_is_refused(run):
    build = seeded(
        lambda: Net(lambda x: remainders(x) + nn.functional.linear(x, torch.zeros(2, 2)))
    )
    with pytest.raises(InputError, match="would round, and the model takes them through long"):
        run(data=(IDS, LABELS), test=(IDS, LABELS), model=build, **ONE_SITE)


def test_they_are_standardised_before_they_are_rounded(run):
    build, x = seeded(lambda: Net(lambda x: x)), IDS.double()
    result = run(data=(IDS, LABELS), test=(IDS, LABELS), model=build, normalize=True, **ONE_SITE)
    scaled = ((x - x.mean(0)) / x.std(0, correction=0)).float()
    assert_same_state(result.state_dict(), trained(build(), lambda model: model(scaled)))


def test_only_whole_numbers_that_would_change_count():
    assert rounded_rows(np.array([[2.0**40, 0.1, 2**24 + 0.5, -(2**24)]])) is None
    assert rounded_rows(np.array([[1, 2], [3, -(2**24) - 1]])).tolist() == [[3, -(2**24) - 1]]


def test_sparse_rows_labels_and_sites_keep_their_digits():
    ids, x = 2**60 + np.arange(4) % 2, scipy.sparse.csr_matrix([[0], [1], [2**24 + 1], [0]])
    arrays = {"x": x, "y": ids, "client": ids, "x_test": x, "y_test": ids.astype(np.uint64)}
    dataset = from_arrays(arrays, "t")
    assert dataset.classes == dataset.sites == [str(2**60), str(2**60 + 1)]
    assert rows_beyond_floats(resident(dataset.train.x)).tolist() == [[2**24 + 1]]
    with pytest.raises(InputError, match="beyond int64"):
        from_arrays({"x": np.full((4, 1), 2**63, np.uint64), "y": ids}, "t")
