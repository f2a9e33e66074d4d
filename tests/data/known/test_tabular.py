import bz2
import gzip

import pandas as pd
import pytest

from tests.helpers import REAL_DATA, needed
from unskew.data.read_options import ReadOptions
from unskew.data.readers.known.catalogue import KNOWN
from unskew.data.readers.sources import Source, load_dataset


def test_the_four_hospitals():
    table = KNOWN["heart-disease"].load(needed(REAL_DATA))
    counts = {
        site: (len(frame), (frame[table.label] == "present").sum(), frame["ca"].isna().sum())
        for site, frame in table.sites.items()
    }
    assert counts == {
        "cleveland": (303, 139, 4),
        "hungary": (294, 106, 291),
        "switzerland": (123, 115, 118),
        "va": (200, 149, 198),
    }
    hospitals = load_dataset([Source("", "heart-disease")], None, ReadOptions(), REAL_DATA)
    swiss = hospitals.train.site == hospitals.sites.index("switzerland")
    assert hospitals.train.x.column("chol").is_blank[swiss].all()


def test_adult_has_one_spelling_of_its_labels():
    table = KNOWN["adult"].load(needed(REAL_DATA))
    train = table.sites["adult"]
    assert train["income"].value_counts().to_dict() == {"<=50K": 32561 - 7841, ">50K": 7841}
    assert table.test["income"].value_counts().to_dict() == {"<=50K": 16281 - 3846, ">50K": 3846}
    assert (train.isna().any(axis=1).sum(), table.test.isna().any(axis=1).sum()) == (2399, 1221)


def test_a9a_is_as_wide_in_its_test_file():
    dataset = KNOWN["a9a"].load(needed(REAL_DATA))
    assert (len(dataset.train), len(dataset.test)) == (32561, 16281)
    assert (dataset.train.y.sum(), dataset.test.y.sum()) == (7841, 3846)
    assert (dataset.train.x[:, 123].sum(), dataset.test.x[:, 123].sum()) == (1, 0)


@pytest.mark.parametrize(
    ("name", "options", "sites"),
    [("heart-disease", {"drop": "ca"}, 4), ("adult", {"site": "workclass"}, 9)],
)
def test_known_tables_take_the_column_options(run, name, options, sites):
    result = run(data=name, data_dir=needed(REAL_DATA), rounds=1, steps=1, **options)
    assert len(result.summary.sites) == sites
    columns = {feature["name"] for feature in result.summary.inputs["features"]}
    assert "age" in columns
    assert columns.isdisjoint(options.values())


@pytest.fixture(scope="module")
def forest():
    """Real cells with their header, and in the publisher's layout."""
    frame = pd.read_csv(needed(REAL_DATA / "covtype" / "train.csv")).drop(columns="Id")
    return frame, gzip.compress(frame.to_csv(header=False, index=False).encode(), 1)


def test_covtype_has_its_wilderness_areas_as_sites(republish, forest, tmp_path):
    table = republish("covtype", forest[1]).load(tmp_path)
    frame = table.sites["covtype"]
    sizes = {"Rawah": 3597, "Neota": 499, "Comanche Peak": 6349, "Cache la Poudre": 4675}
    assert frame[table.site].value_counts().to_dict() == sizes
    assert pd.crosstab(frame[table.site], frame[table.label]).loc["Neota", "Krummholz"] == 252
    features = frame.drop(columns=[table.site, table.label])
    assert features.shape[1] == 50
    pd.testing.assert_frame_equal(features, forest[0][features.columns], check_dtype=False)


def test_covtype_pair_keeps_two_classes_and_every_column(republish, forest, tmp_path):
    (frame,) = republish("covtype-pair", forest[1]).load(tmp_path).sites.values()
    assert list(frame.columns) == list(forest[0].columns)
    assert frame["Cover_Type"].value_counts().to_dict() == {
        "Spruce/Fir": 2160,
        "Lodgepole Pine": 2160,
    }


def test_covtype_binary_counts_its_labels_from_one(republish, tmp_path):
    dataset = republish("covtype-binary", bz2.compress(b"2 1:0.5\n1 53:1\n")).load(tmp_path)
    assert (dataset.train.y.tolist(), dataset.train.x[1, 53]) == ([1, 0], 1)


def test_rcv1_stays_sparse_through_the_cache_and_trains(republish, run, tmp_path):
    known = republish("rcv1", bz2.compress(b"+1 7:0.25 47230:0.5\n-1 2:1\n" * 200))
    fresh = known.load(tmp_path)
    (tmp_path / "rcv1" / known.files[0].name).unlink()
    cached = known.load(tmp_path)
    assert (cached.digest, cached.train.x.nnz) == (fresh.digest, 600)
    options = {"model": "logreg", "partition": "iid", "clients": 2, "rounds": 2, "lr": 1}
    result = run(data="rcv1", data_dir=tmp_path, **options)
    assert (result.summary.test.accuracy, list(result.summary.inputs["shape"])) == (1, [47236])
