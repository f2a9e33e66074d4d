"""Cells that are quoted by accident: in an option that a message asked for, or as a header."""

import re
import shlex

import numpy as np
import pandas as pd
import pytest

import unskew
from tests.privacy.in_process import Study
from unskew.core.errors import InputError

GLM = {"method": "glm", "param": {"l2": 1}, "label": "ill"}


def patients(seed=0, count=80):
    rng = np.random.default_rng(seed)
    pressure = rng.normal(135, 18, count).round()
    table = {
        "name": [f"Zqname {chr(65 + n // 26)}{chr(97 + n % 26)}" for n in range(count)],
        "pressure": pressure,
        "ward": rng.choice(["east", "west"], count),
        "ill": np.where(pressure + rng.normal(0, 15, count) > 135, "yes", "no"),
    }
    return pd.DataFrame(table).astype(object)


def with_cell(table, column, value, row=3):
    return table.assign(**{column: table[column].mask(table.index == row, value)})


def shared_bytes(result):
    """The model's file, its export and the card."""
    unskew.load(result.folder).export(result.folder / "model.onnx")
    return b"".join(file.read_bytes() for file in result.folder.glob("model.*")).lower()


@pytest.mark.parametrize("comment", ["refused by Mrs Zqname", "refused, says Zqname"])
def test_following_the_message_about_a_comment_keeps_it_out_of_the_model(comment, run):
    table = with_cell(patients(), "pressure", comment)
    with pytest.raises(InputError) as refusal:
        run(data=table, clients=2, **GLM)
    flag, entry = shlex.split(re.search(r"give (--\w+ '.*?')", str(refusal.value))[1])
    result = run(data=table, clients=2, **GLM, **{flag[2:]: [entry]})
    assert b"zqname" not in shared_bytes(result)
    model, blank = unskew.load(result.folder / "model.safetensors"), table.replace(comment, None)
    np.testing.assert_array_equal(model.predict_proba(table), model.predict_proba(blank))


@pytest.mark.parametrize(
    ("option", "meant"),
    [
        ({"recode": ["ill:Yes - ask Zqname=yes"]}, "yes"),
        ({"missing": ["ill=yes - ask Zqname"]}, None),
    ],
)
def test_a_comment_among_the_labels_is_hidden_and_still_read(option, meant, run, tmp_path):
    table = with_cell(patients(), "ill", "yes - ask Zqname")
    result = run(data=table, clients=2, **GLM, **option)
    assert b"zqname" not in shared_bytes(result)
    scored, expected = (
        unskew.evaluate(result.folder, rows, out=tmp_path / name).summary
        for name, rows in {"typed": table, "clean": with_cell(table, "ill", meant)}.items()
    )
    assert (scored.n, scored.test.loss) == (expected.n, expected.test.loss)


def test_only_the_recodes_of_columns_in_use_are_saved(run):
    recode = ["name:Zqname Aa=Zqname Ab", "ward:eastern=east"]
    result = run(data=patients(), clients=2, recode=recode, drop="name", **GLM)
    saved = shared_bytes(result)
    assert b"zqname" not in saved and b"ward:eastern=east" in saved


def study_of(folder, change, header=True, **joining):
    files = [folder / f"{name}.csv" for name in "abc"]
    for seed, file in enumerate(files):
        change(patients(seed)).to_csv(file, index=False, header=header)
    return Study(folder, None, files=files, **joining)


@pytest.mark.parametrize(
    "change",
    [
        lambda table: with_cell(table, "pressure", "not taken", row=0),
        lambda table: with_cell(table.assign(pressure=table.ward), "pressure", "x", row=0).pipe(
            with_cell, "ward", "north", row=0
        ),
    ],
    ids=["a word among numbers", "only words"],
)
def test_a_first_patient_does_not_pass_for_the_header(change, tmp_path):
    study = study_of(tmp_path, change, header=False)
    with pytest.raises(InputError, match="The site a stopped"):
        study.serve(**GLM | {"label": "4"})
    assert any("--header none" in text for text in study.said_at["a"] + study.said)
    assert not any(b"Zqname" in entry.raw for entry in study.log)


def test_a_sites_model_remembers_its_own_code_for_a_missing_value(tmp_path):
    study = study_of(tmp_path, lambda t: with_cell(t, "pressure", -9), missing=["pressure=-9"])
    study.serve(**GLM)
    model, table = unskew.load(study.state("a")), patients()
    coded, blank = (with_cell(table, "pressure", value) for value in (-9, None))
    np.testing.assert_array_equal(model.predict_proba(coded), model.predict_proba(blank))
