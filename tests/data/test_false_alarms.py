"""Ordinary data brings no warning, and the faults that resemble it still do."""

import numpy as np
import pandas as pd
import pytest

from tests.tables import prepared
from unskew.data.checks.new_values import unfamiliar_values
from unskew.data.read_options import ReadOptions
from unskew.data.readers.tables.files import read_sheet
from unskew.data.schema.schema import Feature, Schema


def is_told_of_repeats(frame):
    notes = prepared(frame, label="y", outcome="regression").notes
    return any("nearly repeat" in note for note in notes)


@pytest.mark.parametrize("levels", [[250], [8, 8, 8], [40, 12]], ids=str)
def test_rows_that_share_rare_categories_are_no_repeats(levels):
    rng = np.random.default_rng(0)
    codes = [rng.integers(count, size=2500) for count in levels]
    frame = pd.DataFrame({f"c{i}": [f"k{code}" for code in own] for i, own in enumerate(codes)})
    effects = sum(rng.normal(size=250)[own] for own in codes)
    frame["a"], frame["y"] = rng.normal(size=2500), effects + 0.05 * rng.normal(size=2500)
    assert not is_told_of_repeats(frame)


def test_patients_that_repeat_are_noticed_beside_a_category_of_many_values():
    rng = np.random.default_rng(0)
    people = pd.DataFrame(rng.normal(size=(300, 5)), columns=list("abcdy"))
    people["ward"] = [f"k{code}" for code in rng.integers(40, size=300)]
    assert is_told_of_repeats(people.sample(1200, replace=True, random_state=0))


def notes_on_new(training, new):
    schema = Schema(
        "table", (), (1,), features=(Feature("a", "number", training.mean(), training.std()),)
    )
    table = read_sheet(pd.DataFrame({"a": new}), "new", ReadOptions()).table
    return list(unfamiliar_values(table, schema))


def test_a_long_tail_is_not_taken_for_another_unit():
    rng = np.random.default_rng(0)
    training = rng.lognormal(0, 1, 10**5)
    assert sum(bool(notes_on_new(training, rng.lognormal(0, 1, 1000))) for _ in range(40)) <= 2


@pytest.mark.parametrize(("spread", "rows", "factor"), [(0.2, 1, 10), (0.5, 20, 18)])
def test_a_few_rows_in_another_unit_are_noticed_among_many(spread, rows, factor):
    training, new = np.random.default_rng(0).lognormal(4, spread, (2, 1000))
    new[:rows] *= factor
    assert "Check the unit" in notes_on_new(training, new)[0]


def test_in_a_column_of_mostly_zeros_only_a_value_far_from_the_others_is_named():
    training, new = (
        np.r_[np.zeros(990), np.linspace(0.3, 1.4, 10)],
        np.r_[np.zeros(980), np.geomspace(0.5, 9, 20)],
    )
    assert not notes_on_new(training, new)
    assert "such as 9999" in notes_on_new(training, np.r_[new, 9999])[0]
