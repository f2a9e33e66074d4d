"""Data that is given as `train` and `test` is trained on the one and scored on the other."""

import numpy as np
import pandas as pd
import pytest
import torch

from tests.helpers import assert_same_weights
from unskew import InputError
from unskew.data.read_options import ReadOptions
from unskew.data.readers.sources import Source, by_site, load_dataset
from unskew.deployment.site_process.own_file import OwnFile
from unskew.options.data import DataOptions

X = np.random.default_rng(0).normal(size=(60, 2)).astype(np.float32)
Y = np.arange(60) % 2
TRAIN, VALID, TEST = (X[:30], Y[:30]), (X[30:40], Y[30:40]), (X[40:], Y[40:])


def loaded(data, test=None, **reading):
    sources = [Source(*site) for site in by_site(data).items()]
    return load_dataset(sources, test and Source("test", test), ReadOptions(**reading), None)


def sizes(dataset):
    return len(dataset.train), dataset.test and len(dataset.test), dataset.sites


def items(pair):
    return torch.utils.data.StackDataset(x=torch.tensor(pair[0]), label=pair[1])


def frame(pair):
    return pd.DataFrame(pair[0], columns=["a", "b"]).assign(y=pair[1])


def test_a_run_is_that_of_data_and_test(run):
    options = {"partition": "iid", "clients": 2, "rounds": 1}
    result = run(data={"test": TEST, "validation": VALID, "train": TRAIN}, **options)
    assert_same_weights(result, run(data=TRAIN, test=TEST, **options))
    assert (sum(site.n_train for site in result.sites), result.test.rows) == (30, 20)
    assert any("'validation' is not used" in note for note in result.summary.notes)


@pytest.mark.parametrize(
    "names",
    [
        ("Train", "TEST"),
        ("training", "testing"),
        ("trainset", "held-out"),
        ("adult_train", "adult_test"),
        *(("train", name) for name in ("validation", "valid", "Val", "dev")),
    ],
)
def test_the_usual_names(names):
    assert sizes(loaded(dict(zip(names, (TRAIN, TEST), strict=True)))) == (30, 20, [])


def test_each_kind_of_part(tmp_path):
    files = {"train": tmp_path / "train.csv", "test": tmp_path / "test.csv"}
    frame(TRAIN).to_csv(files["train"], index=False)
    frame(TEST).to_csv(files["test"], index=False)
    for tables in (files, {"train": frame(TRAIN), "test": frame(TEST)}):
        assert sizes(loaded(tables, label="y"))[:2] == (30, 20)
    paths = [Source(str(file), str(file)) for file in files.values()]
    assert sizes(load_dataset(paths, None, ReadOptions(label="y"), None))[:2] == (30, 20)
    for form in (items, lambda pair: dict(zip("xy", pair, strict=True))):
        assert sizes(loaded({"train": form(TRAIN), "test": form(TEST)})) == (30, 20, [])
    assert sizes(loaded({"train": TRAIN, "dev": VALID}, TEST)) == (30, 20, [])
    assert sizes(loaded({"train": TRAIN})) == (30, None, [])


def test_splits_of_sites_and_sites_of_splits():
    by_split = {"train": {"oslo": TRAIN, "val": VALID}, "test": {"val": TEST, "oslo": VALID}}
    by_sites = {"oslo": {"train": TRAIN, "test": VALID}, "val": {"train": VALID, "test": TEST}}
    for dataset in map(loaded, (by_split, by_sites)):
        assert sizes(dataset) == (40, 30, ["oslo", "val"])
        assert np.bincount(dataset.test.site).tolist() == [10, 20]


@pytest.mark.parametrize(
    ("data", "test", "message"),
    [
        ({"train": TRAIN, "test": TEST, "unsupervised": VALID}, None, "seem to be splits"),
        ({"train": TRAIN, "test_matched": TEST, "test_other": VALID}, None, "seem to be splits"),
        ({"train": TRAIN, "dev": VALID, "test": (X, Y * 0 - 1)}, None, "is -1, which stands"),
        ({"oslo": TRAIN, "test": TEST}, None, "seem to be splits"),
        ({"train": TRAIN, "test": TEST}, VALID, "Drop it or --test"),
        ({"oslo": {"train": TRAIN, "test": TEST}, "bergen": VALID}, None, "differ in their splits"),
    ],
)
def test_splits_in_doubt_are_refused(data, test, message):
    with pytest.raises(InputError, match=message):
        loaded(data, test)


def test_a_real_site_checks_a_table_among_splits_as_any_other(tmp_path):
    (tmp_path / "rows.py").write_text(
        "import pandas as pd\n"
        "rows = pd.DataFrame({'secret': range(60), 'a': 0.5, 'y': [0, 1] * 30})\n"
        "SPLITS = {'train': rows[:40], 'test': rows[40:]}\n"
    )
    options = DataOptions(data=[f"{tmp_path / 'rows.py'}:SPLITS"], drop=["secret"])
    dataset, choices = OwnFile("oslo", options, 5).read(ReadOptions(label="y"), None)
    assert sizes(dataset)[:2] == (40, 20)
    assert choices["hidden_columns"] == {"secret"}
