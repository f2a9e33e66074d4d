import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st

from unskew.training.batches import plan_batches
from unskew.training.config import TrainConfig
from unskew.training.runner import KeyedDropout


def plan(rows, avoid_lone_rows=False, **options):
    rng = np.random.default_rng(0)
    return plan_batches(np.arange(rows), TrainConfig(**options), rng, avoid_lone_rows)


@given(st.integers(1, 70), st.integers(1, 40), st.integers(1, 3), st.booleans())
def test_an_epoch_uses_every_row_once(rows, size, epochs, avoid):
    for epoch in np.concatenate(plan(rows, avoid, batch_size=size, epochs=epochs)).reshape(
        epochs, rows
    ):
        assert sorted(epoch) == list(range(rows))


@given(st.integers(1, 70), st.integers(1, 40), st.integers(1, 9))
def test_counted_steps_are_full_batches_without_repeats(rows, size, steps):
    assert [len(set(b)) for b in plan(rows, batch_size=size, steps=steps)] == [
        min(rows, size)
    ] * steps


def test_a_lone_last_row_joins_its_neighbours_only_for_batch_norm():
    assert list(map(len, plan(65))) == [32, 32, 1]
    assert list(map(len, plan(65, avoid_lone_rows=True))) == [32, 33]


def test_epochs_are_reshuffled():
    first, second = plan(30, epochs=2)
    assert first.tolist() != second.tolist()


def test_keyed_dropout_is_torchs_dropout():
    layers = torch.nn.Sequential(torch.nn.Dropout(0.3), torch.nn.Dropout2d(0.5))
    torch.manual_seed(7)
    expected = layers(torch.ones(4, 5, 3, 3))
    with KeyedDropout([7]):
        torch.testing.assert_close(layers(torch.ones(4, 5, 3, 3)), expected)
