"""--schema: inputs prepared from a public file, with no statistic of the rows."""

import numpy as np
import pandas as pd
import pytest

import unskew
from tests.privacy.in_process import Study
from unskew.core.errors import InputError
from unskew.data.schema.codebook import read_codebook
from unskew.privacy.ledger import PrivacyLedger
from unskew.queries.schema.outline import LAYOUT

CODEBOOK = """classes = ["no", "yes", "unsure"]
[columns]
age = {low = 20, high = 100}
Sex = {categories = ["f", "m"], blanks = true}
"""
RUN = {"label": "ill", "group": "patient", "model": "logreg", "rounds": 1, "method": "fedavg"}


@pytest.fixture
def files(tmp_path):
    rng = np.random.default_rng(0)
    for name in "abc":
        age = rng.uniform(30, 90, 40)
        columns = {"age": age, "sex": ["f", "m"] * 20, "waist": rng.normal(70, 9, 40)}
        columns |= {"patient": np.arange(40) // 2, "ill": np.where(age > 60, "yes", "no")}
        pd.DataFrame(columns).to_csv(tmp_path / f"{name}.csv", index=False)
    (tmp_path / "public.toml").write_text(CODEBOOK)
    return [tmp_path / f"{name}.csv" for name in "abc"]


@pytest.mark.parametrize("secure", [False, True])
def test_no_statistic_leaves_a_site(tmp_path, files, secure):
    study = Study(tmp_path, None, files=files, min_cell=2, max_epsilon=1)
    options = {"schema": tmp_path / "public.toml", "secure_aggregation": secure, "epsilon": 1}
    result = study.serve(**RUN, **options, batch_size=64)
    inputs = result.summary.inputs
    assert (inputs["classes"], inputs["shape"]) == (["no", "yes", "unsure"], [4])
    assert (inputs["features"][0]["mean"], inputs["features"][0]["deviation"]) == (60, 40)
    assert not any(b"waist" in entry.raw for entry in study.log)  # not even its name
    assert {(at.columns, at.headers, at.classes) for at in study.sent(LAYOUT)} == {
        (("age", "Sex"), (), ())
    }
    assert study.released() - {"replies"} == {"terms", "layout", "sizes", "counters"}
    sums = filter(None, (getattr(entry.answer, "masked", None) for entry in study.log))
    assert {name for masked in sums for name in masked.forms} <= {"replies"}
    assert result.summary.privacy.unit == "group"
    assert [charge.group for charge in PrivacyLedger(study.state("a")).charges] == ["patient"]
    assert "holds only given" not in (result.folder / "privacy.md").read_text()
    assert read_codebook(result.folder / "summary.json").features[0].mean == 60
    assert len(unskew.load(result.folder).predict(files[0])) == 40


@pytest.mark.parametrize(
    ("old", "new", "reason"),
    [
        ('"yes", ', "", "The label has yes"),
        ("age =", "years =", "names years"),
        ("low = 20", "low = 200", "at 'columns.age': low must be below high"),
        ("low = 20", "mean = 20", "either mean and deviation"),
        ("blanks", "blank", "the keys are mean"),
        ('"m"', '"F"', "names a value twice"),
        ('"m"', "“m”", "not valid TOML"),
    ],
)
def test_a_fault_in_the_file_is_named(tmp_path, files, old, new, reason):
    (path := tmp_path / "public.toml").write_text(CODEBOOK.replace(old, new), encoding="utf-8")
    with pytest.raises(InputError, match=reason):
        unskew.run(**RUN, data=files, schema=path, out=tmp_path / "out", quiet=True)
