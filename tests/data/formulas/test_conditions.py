"""Inclusion criteria, against pandas."""

import numpy as np
import pytest

from tests.data.formulas.frames import frame_of, patients, without_rows
from unskew.data.formulas.conditions import holds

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
    "admitted in ['2020-02-29']": T.admitted == "2020-02-29",
}


@pytest.mark.parametrize("text", SAME_ROWS)
def test_a_condition_marks_the_rows_that_pandas_does(text: str) -> None:
    np.testing.assert_array_equal(holds(text, FRAME), SAME_ROWS[text])
    assert holds(text, without_rows(FRAME)).shape == (0,)
