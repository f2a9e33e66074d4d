"""Twelve real tables, read with no option beyond the site and the outcome, against pandas."""

import numpy as np
import pandas as pd
import pytest

from tests.helpers import REAL_DATA, needed
from tests.tables import features, read
from unskew.core.notes import NoteKind, as_note
from unskew.data.checks.new_values import unfamiliar_values
from unskew.data.splits.holdout import Holdout
from unskew.data.splits.partitions.spec import parse
from unskew.runs.split import SplitSpec, split_dataset

REGRESSION = {"outcome": "regression"}
SURVIVAL = {"label": None, "time": "time", "event": "event"}
OUTCOMES = {
    "gusto": {"label": "died_30d"},
    "impact-tbi": {"label": "died_6m"},
    "eicu-demo": {"label": "died"},
    "chop-covid": {"label": "positive"},
    "ist-outcome": {"label": "outcome_6m"},
    "wvs-poverty": {"label": "poverty"},
    "warfarin": {"label": "sqrt_dose", **REGRESSION},
    "fcon-brain-age": {"label": "age", **REGRESSION},
    "star-maths": {"label": "maths", **REGRESSION},
    "azpro-stay": {"label": "los", **REGRESSION},
    "ist-survival": SURVIVAL,
    "tcga-glioma": SURVIVAL,
}


@pytest.mark.parametrize("name", OUTCOMES)
def test_every_cell_is_read_as_written_and_nothing_is_doubted(name):
    path, options = needed(REAL_DATA / "multisite" / f"{name}.csv"), OUTCOMES[name]
    truth = pd.read_csv(path, keep_default_na=False, na_values=[""], dtype={"site": str})
    dataset = read(path, site="site", **options)
    data = split_dataset(
        dataset, SplitSpec(parse("natural"), len(dataset.sites), 1, False, Holdout())
    )
    table, inputs = dataset.train.x, features(data)
    assert np.array(dataset.sites)[dataset.train.site].tolist() == truth.site.tolist()
    assert set(truth) - set(table.columns) == {"site", *options.values()} & set(truth)
    for header, column in table.columns.items():
        cells = truth[header]
        if pd.api.types.is_numeric_dtype(cells):
            np.testing.assert_allclose(column.numbers, cells, rtol=1e-12, err_msg=header)
            assert inputs[header].kind == "number"
        else:
            names, places = column.as_names()
            assert np.array([*names, ""])[places].tolist() == cells.fillna("").tolist(), header
    assert list(inputs) == list(table.columns)
    assert [note for note in data.notes if as_note(note).kind == NoteKind.DOUBT] == []
    at_prediction = unfamiliar_values(table, data.agreement.schema)
    assert [note for note in at_prediction if "the rare values of training" not in note] == []
