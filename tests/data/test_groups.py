import numpy as np
import pandas as pd
import pytest

from tests.tables import prepared, read
from unskew.core.errors import InputError
from unskew.data.readers.arrays import from_arrays
from unskew.data.splits.holdout import Holdout, split_site
from unskew.data.splits.partitions.spec import parse
from unskew.runs.split import SplitSpec, split_dataset


def visits(patients=60, seed=0, noise=0.05):
    """One to six visits a patient, and a label that only the patient's identity predicts."""
    rng = np.random.default_rng(seed)
    patient = rng.permutation(np.repeat(np.arange(patients), rng.integers(1, 7, patients)))
    x = rng.normal(size=(patients, 6))[patient] + noise * rng.normal(size=(len(patient), 6))
    frame = pd.DataFrame(x, columns=list("uvwxyz"))
    return frame.assign(patient=patient, disease=(rng.random(patients) < 0.3)[patient].astype(int))


def holders(data):
    """The groups in each part of each site."""
    parts = map(data.part, ("train", "validation", "test"))
    return [set(p.groups[p.of(site)]) for p in parts for site in range(len(data.names))]


@pytest.mark.parametrize("spec", ["iid", "dirichlet:0.5", "classes:1", "quantity:1"])
@pytest.mark.parametrize("folds", [None, 3])
def test_no_group_is_parted(spec, folds):
    table = visits()
    how = SplitSpec(parse(spec), 3, holdout=Holdout(validation_fraction=0.2, folds=folds))
    data = split_dataset(read(table, group="patient"), how)
    assert sum(map(len, holders(data))) == len(set().union(*holders(data))) == 60
    assert sum(len(data.part(p).rows) for p in ("train", "validation", "test")) == len(table)
    assert "patient" not in data.columns


def test_folds_test_each_group_once_and_share_out_the_rare_class():
    table = visits()
    dataset = read(table, group="patient")
    tests = [split_site(dataset, "a", Holdout(folds=5, fold=k)).test for k in range(5)]
    assert sorted(np.concatenate(tests)) == list(range(len(table)))
    cases = [table.iloc[rows].query("disease == 1").patient.nunique() for rows in tests]
    assert max(cases) - min(cases) <= 1


def test_a_real_site_splits_its_groups_as_a_simulated_one_does():
    a, b = visits(seed=1), visits(seed=2)
    data = prepared(a, b, group="patient")
    alone = split_site(read(b, group="patient"), "b", Holdout())
    assert (data.train.of(1) - len(a)).tolist() == alone.train.tolist()
    assert len(set().union(*holders(data))) == 120  # one id at two sites is two patients


def test_rows_without_an_id_are_left_out_and_count_as_nobody():
    table = visits().astype({"patient": object})
    table.loc[:4, "patient"] = [None, "NA", "", None, "NA"]
    dataset = read(table, group="patient")
    assert len(dataset.train) == len(table) - 5
    assert len(set(dataset.train.group)) == table.patient[5:].nunique()
    assert any("no group in 'patient': 5 of the rows" in note for note in dataset.notes)
    with pytest.raises(InputError, match="the group 'patient' is empty"):
        read(table.assign(patient=None), group="patient")


def test_arrays_name_their_groups():
    table = visits()
    arrays = {"x": table[["u"]], "y": table.disease, "group": table.patient}
    data = split_dataset(from_arrays(arrays, "arrays"), SplitSpec(parse("iid"), 2))
    assert sum(map(len, holders(data))) == 60


def test_a_test_file_that_shares_groups_is_doubted():
    table = visits()
    shared = prepared(table[:150], test=table[150:], group="patient")
    apart = prepared(
        table.query("patient < 40"), test=table.query("patient >= 40"), group="patient"
    )
    assert any("test scores flatter" in note for note in shared.notes)
    assert not apart.notes


@pytest.mark.parametrize(
    "group, message", [("disease", "same column"), ("ward", "one group"), ("patent", "patient")]
)
def test_a_wrong_group_column_is_refused(group, message):
    with pytest.raises(InputError, match=message):
        prepared(visits().assign(ward="a"), group=group)


def about_groups(*tables, **options):
    return [note for note in prepared(*tables, **options).notes if "--group" in note]


@pytest.mark.parametrize("name", ["patient", "Subject ID", "id", "recordId", "MRN"])
@pytest.mark.parametrize("text", [False, True])
def test_an_id_that_repeats_brings_advice_to_group_and_not_to_drop(name, text, tmp_path):
    table = visits(noise=3)
    table[name] = table.pop("patient").map("P{:03}".format if text else int)
    (note,) = [note for note in prepared(table, table).notes if f"'{name}'" in note]
    assert f"--group '{name}'" in note and "--drop" not in note
    table.to_csv(file := tmp_path / "visits.csv", index=False)
    assert about_groups(file, drop=[name]) and not about_groups(table, group=name)


def test_ids_without_repeats_and_codes_with_many_are_not_taken_for_groups():
    table = visits(300, noise=3).drop(columns="patient")
    row = np.arange(len(table))
    table = table.assign(id=row // 2, hospital=row % 2, ward_id=row % 15, patient_age=row % 70)
    assert not about_groups(table, site="hospital")


@pytest.mark.parametrize("noise", [0, 0.1])
def test_rows_that_nearly_repeat_are_noticed_without_an_id(noise):
    table = visits(noise=noise)
    assert "nearly repeat" in about_groups(table.drop(columns="patient"))[0]
    assert not about_groups(table, group="patient")


@pytest.mark.parametrize("columns", [1, 2, 5, 12, 40])
@pytest.mark.parametrize("rows", [100, 2000])
def test_independent_rows_are_not_taken_for_repeats(rows, columns):
    rng = np.random.default_rng(columns)
    x = rng.normal(size=(rows, columns)) + rng.normal(size=(rows, 1))
    for values in (x, x.round(), (x > 0).astype(int), np.exp(2 * x)):
        table = pd.DataFrame(values).add_prefix("c").assign(disease=rng.integers(2, size=rows))
        assert not about_groups(table)
