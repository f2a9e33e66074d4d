"""Writes the demo's two tables. The patients are made up, from the rules below.

python examples/hospitals/make.py
"""

from pathlib import Path

import numpy as np
import pandas as pd

TRAINING_ROWS = {"university": 800, "childrens": 250}
TRAINING_ROWS |= {"city": 100, "coast": 90, "valley": 80, "hills": 80}
TEST_ROWS = 250
# By column: its mean, its deviation, and its effect on the log odds at each deviation.
MEASURES = {
    "stay_days": (7, 2, 0.6),
    "medicines": (9, 3, 0.6),
    "pulse": (82, 12, 0.5),
    "systolic": (128, 16, -0.5),
    "oxygen": (94, 2, -0.6),
    "sodium": (138, 4, -0.5),
    "haemoglobin": (125, 15, -0.6),
    "creatinine": (95, 20, 0.6),
    "albumin": (38, 5, -0.5),
    "glucose": (110, 20, 0),
    "platelets": (250, 55, 0),
}
# Each is present in a third of the patients, and adds or takes away this much.
HISTORY = dict.fromkeys(["diabetes", "copd", "heart_failure", "kidney", "stroke", "cancer"], 1.0)
HISTORY |= dict.fromkeys(["dementia", "depression", "smoker", "falls", "emergency", "icu"], 1.0)
HISTORY |= dict.fromkeys(
    ["partner", "home_care", "follow_up", "rehab", "vaccinated", "active"], -1.0
)
WARDS = {"medical": 0.5, "surgical": -0.5, "cardiac": 0}


def patients(hospital: str, rows: int, rng: np.random.Generator) -> pd.DataFrame:
    """The adults' hospitals share one rule. For children, other things matter."""
    mean, deviation, effect = np.array(list(MEASURES.values())).T
    level = np.random.default_rng(list(TRAINING_ROWS).index(hospital)).normal(0, 0.3, len(mean))
    z, ward = level + rng.normal(size=(rows, len(mean))), rng.choice(list(WARDS), rows)
    odds = z @ effect + [WARDS[name] for name in ward] - 2.8
    history = (rng.random((rows, len(HISTORY))) < 1 / 3).astype(int)
    odds += history @ list(HISTORY.values())
    if hospital == "childrens":
        odds = 1.8 * z[:, -2] + 1.5 * z[:, -1] - 0.8
    values = np.maximum(mean + deviation * z, 1).round().astype(int)
    frame = pd.DataFrame(values, columns=list(MEASURES))
    frame["oxygen"] = frame["oxygen"].clip(upper=100)
    frame[list(HISTORY)] = history
    frame.insert(0, "hospital", hospital)
    return frame.assign(ward=ward, readmitted=(odds + rng.logistic(size=rows) > 0).astype(int))


if __name__ == "__main__":
    rng = np.random.default_rng(0)
    for name, sizes in (
        ("train", TRAINING_ROWS),
        ("test", dict.fromkeys(TRAINING_ROWS, TEST_ROWS)),
    ):
        table = pd.concat(patients(hospital, rows, rng) for hospital, rows in sizes.items())
        table.to_csv(Path(__file__).with_name(f"{name}.csv"), index=False, lineterminator="\n")
