"""Readers for the known tables. They name the columns and mend each publisher's quirks."""

from pathlib import Path
from typing import Any

import numpy as np

from unskew.data.dataset import Dataset, Rows
from unskew.data.readers.known.entry import KnownTable

HEART_SITES = ("cleveland", "hungary", "switzerland", "va")
HEART_COLUMNS = [
    *("age", "sex", "cp", "trestbps", "chol", "fbs", "restecg", "thalach", "exang", "oldpeak"),
    *("slope", "ca", "thal", "disease"),
]
ADULT_COLUMNS = [
    *("age", "workclass", "fnlwgt", "education", "education-num", "marital-status", "occupation"),
    *("relationship", "race", "sex", "capital-gain", "capital-loss", "hours-per-week"),
    *("native-country", "income"),
]
AREAS = np.array(["Rawah", "Neota", "Comanche Peak", "Cache la Poudre"])
AREA_COLUMNS = [f"Wilderness_Area{number}" for number in range(1, 5)]
COVER_TYPES = np.array(
    [
        *("Spruce/Fir", "Lodgepole Pine", "Ponderosa Pine", "Cottonwood/Willow", "Aspen"),
        *("Douglas-fir", "Krummholz"),
    ]
)
COVTYPE_COLUMNS = [
    *("Elevation", "Aspect", "Slope"),
    *("Horizontal_Distance_To_Hydrology", "Vertical_Distance_To_Hydrology"),
    *("Horizontal_Distance_To_Roadways", "Hillshade_9am", "Hillshade_Noon", "Hillshade_3pm"),
    "Horizontal_Distance_To_Fire_Points",
    *AREA_COLUMNS,
    *(f"Soil_Type{number}" for number in range(1, 41)),
    "Cover_Type",
]


def heart_disease(*paths: Path) -> KnownTable:
    sites = {}
    for site, path in zip(HEART_SITES, paths, strict=True):
        frame = _frame(path, HEART_COLUMNS, dtype=float)
        sites[site] = frame.assign(disease=np.where(frame["disease"] > 0, "present", "absent"))
    coded, not_measured = ("cp", "restecg", "slope", "thal"), ("chol=0", "trestbps=0")
    return KnownTable(sites, None, "disease", categorical=coded, missing=not_measured)


def adult(train: Path, test: Path) -> KnownTable:
    tested = _frame(test, ADULT_COLUMNS, skiprows=1)
    tested["income"] = tested["income"].str.removesuffix(".")
    return KnownTable({"adult": _frame(train, ADULT_COLUMNS)}, tested, "income")


def covtype(path: Path) -> KnownTable:
    frame = _forest_cells(path)
    area = AREAS[frame[AREA_COLUMNS].to_numpy().argmax(1)]
    frame = frame.drop(columns=AREA_COLUMNS).assign(Wilderness_Area=area)
    return KnownTable({"covtype": frame}, None, "Cover_Type", "Wilderness_Area")


def covtype_pair(path: Path) -> KnownTable:
    frame = _forest_cells(path)
    pair = frame[frame["Cover_Type"].isin(COVER_TYPES[:2])].reset_index(drop=True)
    return KnownTable({"covtype-pair": pair}, None, "Cover_Type")


def libsvm_files(*paths: Path, width: int, classes: list[str]) -> Dataset:
    """Two classes, written as −1 and 1 or as 1 and 2. `width` counts features that a file lacks."""
    from unskew.data.readers.tables.libsvm import read_libsvm  # slow to import

    parts = [read_libsvm(path) for path in paths]
    lower = min(y.min() for _, y in parts)
    for x, _ in parts:
        x.resize(x.shape[0], 1 + width)  # indices count from 1
    train, *test = (Rows(x, (y > lower).astype(np.int64)) for x, y in parts)
    return Dataset("", train, test[0] if test else None, classes, [], form="libsvm")


def _forest_cells(path: Path) -> Any:
    frame = _frame(path, COVTYPE_COLUMNS, dtype=np.int16)
    return frame.assign(Cover_Type=COVER_TYPES[frame["Cover_Type"] - 1])


def _frame(path: Path, columns: list[str], **options: Any) -> Any:
    import pandas  # slow to import

    return pandas.read_csv(path, names=columns, na_values="?", skipinitialspace=True, **options)
