"""Which columns are taken for identifiers, and which honest ones are not."""

import numpy as np
import pytest

from tests.tables import patients, read
from unskew import InputError
from unskew.data.splits.partitions.spec import parse
from unskew.runs.split import SplitSpec, split_dataset

ROWS = 240
RNG = np.random.default_rng(0)
PERSON = np.arange(ROWS) // 6
SHUFFLED = RNG.permutation(PERSON)
ONE_FREQUENT = np.maximum(np.arange(ROWS) - 60, 0)  # one person has a quarter of the rows
NAMES = np.array(
    [
        f"{first} {last}"
        for first in ("Ann", "Émile", "Li", "Omar", "Eve")
        for last in ["Berg", "Cruz", "Diaz", "Kay", "Moss", "Ng", "Roy", "Wu"]
    ]
)


def prepared(reading=None, **columns):
    dataset = read(patients(ROWS).assign(**columns), **reading or {})
    return split_dataset(dataset, SplitSpec(parse("iid"), 2, min_cell=5))


@pytest.mark.parametrize(
    ("header", "values"),
    [
        ("Surname", NAMES[PERSON % 4]),
        ("who", NAMES[SHUFFLED]),
        ("who", [f"Ann {chr(65 + n % 26)}{'a' * (1 + n // 26)}" for n in ONE_FREQUENT]),
        ("code", [f"P{n:03}" for n in PERSON]),
        ("remark", [f"seen on day {n}" if n > 9 else "none given" for n in range(ROWS)]),
        ("MRN", RNG.choice(10**7, ROWS, replace=False)),
        ("caseID", PERSON),
        ("key", 4_100_000 + 7 * RNG.permutation(ROWS)),
    ],
)
def test_an_identifier_is_left_out_with_a_note(header, values):
    data = prepared(**{header: values})
    assert header not in data.columns
    assert any(note.startswith(f"Column '{header}' looks like an id") for note in data.notes)


@pytest.mark.parametrize(
    ("header", "values"),
    [
        ("ward_id", SHUFFLED % 4),
        ("patient", np.where(SHUFFLED % 2, "in", "out")),
        ("diagnosis", [f"I{n}" for n in RNG.zipf(1.6, ROWS) % 40]),
        ("county", [f"c{n}" for n in SHUFFLED % 20]),
        ("year", 1780 + np.arange(ROWS)),
        ("income", RNG.choice(90_000, ROWS, replace=False) + 10_000),
    ],
)
def test_a_category_or_a_measurement_is_kept(header, values):
    data = prepared(**{header: values})
    assert header in data.columns
    assert not any("id that repeats" in note for note in data.notes)


def test_the_files_owner_can_say_that_it_is_a_category():
    assert "who" in prepared({"categorical": ["who"]}, who=NAMES[SHUFFLED % 20]).columns


def test_a_column_that_goes_with_another_is_a_repeating_identifier_whatever_its_header():
    columns = {"x1": [f"k{n}" for n in SHUFFLED], "x2": 150.5 + SHUFFLED}
    assert any("'x1' looks like an id that repeats" in n for n in prepared(**columns).notes)
    assert "x1" not in prepared(**columns).columns
    assert not any("id that repeats" in n for n in prepared({"group": "x1"}, **columns).notes)


def test_a_label_of_many_whole_numbers_is_sent_to_regression_before_its_rare_values_are_refused():
    with pytest.raises(InputError, match="add --outcome regression"):
        prepared(disease=20 + np.arange(ROWS) % 70)
