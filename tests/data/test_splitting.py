import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from unskew.data.images import STEPS, augment, turn
from unskew.data.loader import BatchLoader
from unskew.data.readers.arrays import from_arrays
from unskew.data.splits.holdout import Holdout
from unskew.data.splits.partitions.spec import parse
from unskew.runs.split import SplitSpec, split_dataset


def numbered(rows=600, classes=3, test_rows=0):
    """Images whose first pixel is their row number."""
    x = np.zeros((rows + test_rows, 1, 4, 4), np.float32)
    x[:, 0, 0, 0] = np.arange(1, len(x) + 1)
    y = np.arange(len(x)) % classes
    test = {"x_test": x[rows:], "y_test": y[rows:]} if test_rows else {}
    return from_arrays({"x": x[:rows], "y": y[:rows], **test}, "t")


def numbers(split, site=None):
    rows = split.rows if site is None else split.of(site)
    return split.x[rows].sum((1, 2, 3)).long().numpy() - 1


@given(
    st.sampled_from(["iid", "dirichlet:0.05", "quantity:0.1", "classes:1"]),
    st.integers(3, 40),
    st.sampled_from([0, 0.3]),
    st.sampled_from([0, 90]),
)
def test_each_row_is_in_exactly_one_part(text, clients, validation, test_rows):
    how = SplitSpec(parse(text), clients, holdout=Holdout(validation_fraction=validation))
    data = split_dataset(numbered(test_rows=test_rows), how)
    seen = np.concatenate([numbers(part) for part in (data.train, data.validation, data.test)])
    assert sorted(seen) == list(range(600 + test_rows))
    assert data.train.sizes.min() >= 1
    if test_rows and not validation:
        assert len(data.train.rows) == 600


def test_held_out_rows_are_stratified_at_each_site():
    data = split_dataset(numbered(3000), SplitSpec(parse("dirichlet:0.5"), 5))
    for site, trained in enumerate(data.label_counts()):
        held = np.bincount(data.test.labels[data.test.of(site)], minlength=3)
        assert np.abs(held - 0.2 * (held + trained)).max() < 1.5


def test_a_common_test_set_follows_each_sites_classes():
    data = split_dataset(numbered(classes=6, test_rows=300), SplitSpec(parse("classes:2"), 6))
    for site, trained in enumerate(data.label_counts()):
        tested = np.bincount(data.test.labels[data.test.of(site)], minlength=6)
        assert np.abs(tested - trained / 2).max() <= 1


def test_swapped_groups_permute_labels_in_training_and_test_rows():
    data = split_dataset(numbered(test_rows=120), SplitSpec(parse("swapped:2"), 4))
    for site, changed in enumerate([False, False, True, True]):
        pairs = {
            pair
            for part in (data.train, data.test)
            for pair in zip(numbers(part, site) % 3, part.labels[part.of(site)], strict=True)
        }
        assert len(pairs) == len({new for _, new in pairs}) == 3
        assert all((old != new) == changed for old, new in pairs)


@pytest.mark.parametrize("text", ["rotated:4", "domains:1+rotated:4"])
def test_each_client_sees_one_rotation(text):
    data = split_dataset(numbered(test_rows=120), SplitSpec(parse(text), 4))
    corners = [
        {int(c) for p in (data.train, data.test) for c in p.x[p.of(site)].flatten(1).argmax(1)}
        for site in range(4)
    ]
    assert sorted(map(tuple, corners)) == [(0,), (3,), (12,), (15,)]


def test_noise_grows_by_client_and_is_redrawn_for_training():
    arrays = {"x": np.zeros((900, 1, 8, 8), np.uint8), "y": np.arange(900) % 2}
    data = split_dataset(from_arrays(arrays, "t"), SplitSpec(parse("noise:0.4"), 3))
    loader = BatchLoader(data, torch.float32)
    for site, sigma in enumerate([0, 0.2, 0.4]):
        first, second = (loader.batch(data.train.of(site), seed)[0] for seed in (1, 2))
        assert first.std() == pytest.approx(sigma, abs=0.015)
        assert loader.plain(data.test, data.test.of(site)).std() == pytest.approx(sigma, abs=0.015)
        assert torch.equal(first, second) == (sigma == 0)


def test_normalize_uses_the_training_rows_alone():
    x = np.random.default_rng(0).normal([5, -3, 7], [2, 0.1, 0], (200, 3))
    arrays = {"x": x, "y": np.arange(200) % 2, "x_test": x + 100, "y_test": np.arange(200) % 2}
    data = split_dataset(from_arrays(arrays, "t"), SplitSpec(parse("iid"), 2, normalize=True))
    scaled = BatchLoader(data, torch.float64).plain(data.train, data.train.rows).numpy()
    np.testing.assert_allclose(scaled.mean(0), 0, atol=1e-9)
    np.testing.assert_allclose(scaled.std(0), [1, 1, 0], atol=1e-9)


def test_crop_and_flip_treat_each_image_on_its_own():
    images = torch.zeros(400, 2, 16, 16)
    images[:, :, 8, 4] = 1
    moved = augment(images, ["crop", "flip"], torch.Generator().manual_seed(0))
    assert torch.equal(moved[:, 0], moved[:, 1]) and moved.sum() == 800
    _, rows, columns = moved[:, 0].nonzero().T
    assert set(rows.tolist()) == set(range(6, 11))
    assert set(columns.tolist()) == {*range(2, 7), *range(9, 14)}


@pytest.mark.parametrize("step", STEPS)
def test_batches_that_are_made_together_equal_those_made_alone(step):
    arrays = {"x": np.random.default_rng(0).random((24, 2, 6, 6)), "y": np.arange(24) % 2}
    data = split_dataset(from_arrays(arrays, "t"), SplitSpec(parse("iid+noise:0.3"), 2, 1))
    loader = BatchLoader(data, torch.float64, [step, "flip"])
    rows, seeds = data.train.rows[:15].reshape(3, 5), [7, 8, 9]
    x, y = loader.batches(rows, seeds)
    for place, seed in enumerate(seeds):
        alone = loader.batch(rows[place], seed)
        torch.testing.assert_close((x[place], y[place]), alone, rtol=0, atol=1e-12)
        assert not torch.equal(x[place], loader.batch(rows[place], seed + 1)[0])


def test_any_angle_turns_the_same_way_as_a_quarter():
    images = torch.rand(2, 1, 6, 6)
    torch.testing.assert_close(turn(images, 90.0001), turn(images, 90), atol=1e-3, rtol=0)
