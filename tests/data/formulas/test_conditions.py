"""Inclusion criteria, against pandas."""

import numpy as np
import pandas as pd
import pytest

from tests.data.formulas.frames import frame_of, patients, without_rows
from unskew.core.errors import InputError
from unskew.data.formulas.conditions import columns_in, comparisons_in, conditions_of, holds

T = patients()
FRAME = frame_of(T)
ADULT_MEN = (T.age >= 40) & (T.sex == "M")
SAME_ROWS = {
    "age >= 40 and sex == 'M'": ADULT_MEN,
    'age>=40 & sex=="m"': ADULT_MEN,
    "AGE ≥ 40 AND Sex = ‘M’": ADULT_MEN,
    "!(age < 40 || sex <> 'M')": ADULT_MEN,
    "~(age < 40) & ~(sex == 'F')": ADULT_MEN,
    "40 <= age < 65": (T.age >= 40) & (T.age < 65),
    "age < 30 or age > 80 and sex == 'F'": (T.age < 30) | ((T.age > 80) & (T.sex == "F")),
    "pupil in ['None', 'one']": T.pupil != "Both",
    "pupil %in% c('None', 'One')": T.pupil != "Both",
    "pupil not in ('Both')": T.pupil != "Both",
    "stage in {1, '2'}": T.stage <= 2,
    "grade == 10 or '01' == grade": T.grade != "2",
    "grade >= 2": T.grade != "1",
    "died": T.died == "yes",
    "died == 0": T.died == "no",
    "died == TRUE": T.died == "yes",
    "stage == 'yes'": T.stage == 1,
    "`weight (kg)` / age^2 > 1/40": T["weight (kg)"] / T.age**2 > 1 / 40,
    "log(crp) > -0.5": np.log(T.crp) > -0.5,
    "admitted >= '2020-01-01'": T.admitted >= "2020-01-01",
    "admitted >= 2020-01-01": T.admitted >= "2020-01-01",
    "admitted + 30 < '2020-03-01 12:00'": T.admitted <= "2020-01-31",
    "'2020-03-01' - admitted > 30": T.admitted < "2020-01-31",
    "admitted - '2020-01-01' >= 0": T.admitted >= "2020-01-01",
    "admitted in ['2020-02-29']": T.admitted == "2020-02-29",
}


@pytest.mark.parametrize("text", SAME_ROWS)
def test_a_condition_marks_the_rows_that_pandas_does(text: str) -> None:
    np.testing.assert_array_equal(holds(text, FRAME), SAME_ROWS[text])
    assert holds(text, without_rows(FRAME)).shape == (0,)


@pytest.mark.parametrize(
    ("text", "kept"),
    [
        ("a > 0", "TTT------"),
        ("not a > 0", "---TTT---"),
        ("a not in [1]", "---TTT---"),
        ("a > 0 or b == 'y'", "TTTT--T--"),
        ("not (a > 0 and b == 'y')", "-T-TTT-T-"),
        ("not (a > 0 or b == 'y')", "----T----"),
        ("missing(a) or a > 0", "TTT---TTT"),
        ("!is.na(b)", "TT-TT-TT-"),
        ("log(a - 0.5) < 9", "TTT------"),
        ("b != c", "-T-T---T-"),
    ],
)
def test_a_row_whose_condition_is_unknown_is_left_out(text: str, kept: str) -> None:
    table = pd.DataFrame(
        {
            "a": np.repeat([1, 0, np.nan], 3),
            "b": pd.Categorical(["y", "n", None] * 3, ["n", "y"]),
            "c": pd.Categorical(list("yyynnnyyy"), ["y", "n"]),
        }
    )
    assert "".join("-T"[int(row)] for row in holds(text, frame_of(table))) == kept


def test_criteria_are_split_at_each_outer_and() -> None:
    text = " 18 <= age < 65 & (a == 1 or `b c` == 'x and y') and (not (d and e) AND f>1)"
    parts = ["18 <= age < 65", "a == 1 or `b c` == 'x and y'", "not (d and e)", "f>1"]
    assert conditions_of(text) == parts
    assert columns_in(text) == ("age", "a", "b c", "d", "e", "f")
    assert conditions_of("a or b and c") == ["a or b and c"]
    assert conditions_of(" ") == [] and columns_in("") == ()


def test_each_part_of_a_condition_can_be_counted() -> None:
    parts = comparisons_in("age == 94 or sex == 'M'", FRAME)
    assert list(parts) == ["age == 94", "sex == 'M'", "age == 94 or sex == 'M'"]
    np.testing.assert_array_equal(parts["age == 94"], T.age == 94)


@pytest.mark.parametrize(
    "name", ["class", "blood.pressure", "µg", "30day", "größe", "NA", "c", "_0"]
)
def test_a_name_needs_no_backticks_for_pythons_sake(name: str) -> None:
    assert holds(f"{name} > 1", frame_of(pd.DataFrame({name: [1.0, 2.0]}))).tolist() == [0, 1]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("pupil == 'Two'", "no level 'Two'. Choose from these, in quotes: Both, None, One"),
        ("pupil == None", "Write 'None' in quotes"),
        ("sex == M", "no column 'M'.*in quotes if it is a level"),
        ("agee > 1", "The nearest is 'age'"),
        ("pupil > 'One'", "no size or order"),
        ("sex == 'M' or 'F'", "no condition"),
        ("age", "as in age == 1"),
        ("age == 'old'", "Compare it with a number"),
        ("admitted > 2020", "is a date"),
        ("admitted > '01/02/2020'", "is no date"),
        ("admitted > '2020-02-30'", "is no date"),
        ("admitted > 2020-1-1", "is a date"),
        ("age in crp", "no list of values"),
        ("1 < 2", "names no column"),
        ("age.between(1, 2)", "Write 18 <= x <= 80"),
        ("scale(age) > 1", "belongs in a formula"),
        ("sex == 'M", "never closed"),
        ("(age > 1", "is missing"),
        ("age > ", "not a complete expression"),
        ("age > 1; crp > 1", "has no meaning"),
        ("(age > 1) + (crp > 1) > 1", "cannot be part of arithmetic"),
        ("age > 9**9**9", "a number must be"),
        ("age > 1e999", "a number must be"),
        ("(" * 13 + "age > 1" + ")" * 13, "12 deep"),
        ("not " * 900 + "died", "Simplify it|not a complete"),
        ("age" + "+1" * 1900 + " > 1", "Simplify it|not a complete"),
        (" or ".join(["age > 1"] * 51), "over 50 comparisons"),
        ("age > 1" + " " * 4000, "may have 4,000 characters"),
    ],
    ids=lambda text: text[:30],
)
def test_a_faulty_condition_is_refused_without_any_rows(text: str, message: str) -> None:
    with pytest.raises(InputError, match=message):
        holds(text, without_rows(FRAME))
