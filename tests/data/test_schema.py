"""One schema for all sites, from summaries of their training rows alone."""

import itertools
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from sklearn.preprocessing import StandardScaler

from tests.tables import assert_same_rows, features, patients, prepared, read
from unskew import InputError
from unskew.core.codec import decode, encode
from unskew.core.tree import payload_bytes
from unskew.data.loader import BatchLoader
from unskew.data.schema.schema import Schema
from unskew.data.splits.holdout import Holdout, federate, split_site
from unskew.queries.schema.agree import agree_on_schema
from unskew.transport.local import LocalSites

NUMBERS = ["age", "blood pressure", "balance", "chol"]


class ThroughTheCodec(LocalSites):
    def __init__(self, sites):
        super().__init__(sites)
        self.replies = []

    def ask(self, query):
        answers = super().ask(decode(encode(query)))
        self.replies += answers.clear.values()
        return replace(answers, clear=decode(encode(answers.clear)))


def agreed_apart(datasets, holdout=Holdout(), normalize=False):  # noqa: B008
    """Each site has only its own data, and every message goes through the codec."""
    sites = {name: split_site(dataset, name, holdout) for name, dataset in datasets.items()}
    wire = ThroughTheCodec(sites)
    agreement = agree_on_schema(
        wire, decode(encode(next(iter(datasets.values())).reading)), normalize
    )
    return [federate([site], decode(encode(agreement))) for site in sites.values()], wire.replies


def assert_like_simulation(apart, together):
    for index, own in enumerate(apart):
        # Without counts, sites take the spelling that most of them use.
        assert [name.lower() for name in own.classes] == [n.lower() for n in together.classes]
        for part in ("train", "validation", "test"):
            alone, joint = own.part(part), together.part(part)
            assert alone.labels[alone.rows].tolist() == joint.labels[joint.of(index)].tolist()
            torch.testing.assert_close(
                BatchLoader(own, torch.float32).plain(alone, alone.rows),
                BatchLoader(together, torch.float32).plain(joint, joint.of(index)),
            )


@pytest.fixture
def hospitals(tmp_path):
    """Another column order, a category of its own, an empty column, `?`, and 63.0 for 63."""
    a, b, c = (
        patients(rows, seed).assign(stage=np.arange(rows) % 3)
        for seed, rows in enumerate((40, 60, 50))
    )
    b = b.assign(city=np.where(b.index < 20, "Lyon", b.city), age=b.age + 9)[b.columns[::-1]]
    c = c.assign(chol=np.nan, age=c.age * 1.0, stage=c.stage * 1.0, disease="SICK")
    frames = dict(zip("abc", (a, b, c), strict=True))
    for name, frame in frames.items():
        frame.to_csv(tmp_path / f"{name}.csv", index=False, na_rep="?" if name == "b" else "")
    return {tmp_path / f"{name}.csv": frame for name, frame in frames.items()}


def test_untidy_sites_share_one_schema_scaled_by_the_pooled_training_rows(hospitals):
    data = prepared(*hospitals, categorical=["stage"], how={"validation_fraction": 0.2})
    found = features(data)
    assert list(found) == [*NUMBERS, "seen", "city", "smoker", "stage"]
    assert found["city"].categories == ("Lyon", "Oslo, Norway", "São Paulo", "Zürich")
    assert found["stage"].categories == ("0", "1", "2")
    assert [name.lower() for name in data.classes] == ["healthy", "sick"]
    pooled = pd.concat(hospitals.values(), ignore_index=True).iloc[data.train.rows]
    x = data.train.x[data.train.rows].numpy()
    scaled = np.nan_to_num(StandardScaler().fit_transform(pooled[NUMBERS]))
    np.testing.assert_allclose(x[:, :4], scaled, atol=1e-6)
    assert x[:, 4].tolist() == pooled.chol.isna().tolist()
    assert x[:, data.columns.index("city")].tolist() == (pooled.city == "Lyon").tolist()


@pytest.mark.parametrize("how", [{"validation_fraction": 0.2, "seed": 3}, {"folds": 3, "fold": 1}])
def test_sites_apart_get_what_simulated_sites_get(hospitals, how):
    apart, replies = agreed_apart({path.stem: read(path) for path in hospitals}, Holdout(**how))
    together = prepared(*hospitals, how=how)
    assert_like_simulation(apart, together)
    agreement = apart[0].agreement
    assert (agreement.round_trips, agreement.bytes_up) == (3, payload_bytes(replies))
    assert Schema.from_json(together.inputs()).to_json() == together.inputs()


def test_arrays_and_libsvm_are_agreed_in_the_same_way(tmp_path):
    rng = np.random.default_rng(0)
    for name, labels, width in (("a", [0, 5], 4), ("b", [1, 4], 6), ("c", [4], 2)):
        y = np.resize(labels, 20)
        np.savez(tmp_path / name, x=rng.integers(256, size=(20, 3, 4, 4), dtype=np.uint8), y=y)
        lines = [f"{label} 1:{rng.random()} {width}:{rng.random()}\n" for label in y]
        (tmp_path / f"{name}.svm").write_text("".join(lines))
    for suffix, shape in (("npz", (3, 4, 4)), ("svm", (6,))):
        paths = sorted(tmp_path.glob(f"*.{suffix}"))
        apart, _ = agreed_apart({p.stem: read(p, label=None) for p in paths}, normalize=True)
        assert_like_simulation(apart, prepared(*paths, label=None, how={"normalize": True}))
        assert (apart[2].input_shape, apart[2].classes) == (shape, list("012345"))


def test_sites_agree_on_the_shape_and_classes_of_their_images(tmp_path):
    rng = np.random.default_rng(0)
    holdings = {
        "a": (["cat", "dog"], (6, 8)),
        "b": (["Cat", "cat2"], (10, 10, 3)),
        "c": (["cat"], (9, 9)),
    }
    for site, (labels, shape) in holdings.items():
        for label, number in itertools.product(labels, range(4)):
            (tmp_path / site / label).mkdir(parents=True, exist_ok=True)
            pixels = rng.integers(256, size=shape, dtype=np.uint8)
            Image.fromarray(pixels).save(tmp_path / site / label / f"{number}.png")
    folders = [tmp_path / site for site in holdings]
    apart, _ = agreed_apart({f.name: read(f, label=None) for f in folders}, normalize=True)
    assert_like_simulation(apart, prepared(*folders, label=None, how={"normalize": True}))
    assert (apart[0].input_shape, apart[0].classes) == ((3, 10, 10), ["cat", "cat2", "dog"])


def test_sites_that_disagree_are_named():
    a, b = patients(), patients().rename(columns={"age": "agee"})
    with pytest.raises(InputError, match="Site b has no column 'age'. The nearest is 'agee'"):
        agreed_apart({"a": read(a), "b": read(b)})
    with pytest.raises(InputError, match="'seen' holds dates at some sites"):
        agreed_apart({"a": read(a), "b": read(a.assign(seen=45000))})
    assert prepared(a, b, drop=["age", "agee"]).columns[0] == "blood pressure"
    apart, _ = agreed_apart(
        {"a": read(a, drop=["note"]), "b": read(a.assign(note=1), drop=["note"])}
    )
    assert apart[1].columns == prepared(a, a).columns
    with pytest.raises(InputError, match="no column 'citty'. The nearest is 'city'.*--drop"):
        prepared(a, drop=["citty"])


def test_a_missing_label_column_names_the_file_and_the_nearest(tmp_path):
    patients().to_csv(tmp_path / "oslo.csv", index=False)
    patients().rename(columns={"disease": "Diseased"}).to_csv(tmp_path / "rome.csv", index=False)
    with pytest.raises(
        InputError, match="rome.csv has no column 'disease'. The nearest is 'Diseased'"
    ):
        read(tmp_path / "oslo.csv", tmp_path / "rome.csv")


def test_rare_values_never_leave_their_site():
    frames = [patients(60, seed) for seed in (0, 1)]
    for frame in frames:  # eight rows in all, but four at each site
        frame.loc[:3, "city"] = "Tiny Village"
        frame["name"] = [f"Secret {n}" for n in range(60)]
    datasets = dict(zip("ab", (read(frame, test=frame[9:]) for frame in frames), strict=True))
    apart, replies = agreed_apart(datasets)
    assert b"Oslo" in encode(replies)
    assert b"Tiny" not in encode(replies) and b"Secret" not in encode(replies)
    for data in (apart[0], prepared(*frames, test=frames[0])):
        assert features(data)["city"].marks_other and "name" not in data.columns
        assert 'counts as "other", and its row stays, in: city' in data.description
    shared = prepared(*frames, test=frames[0], min_category=4)
    assert "Tiny Village" in features(shared)["city"].categories


def test_held_out_rows_have_no_say():
    frame, how = patients(80), {"validation_fraction": 0.25}
    before = prepared(frame, how=how)
    held = ~frame.index.isin(before.train.rows)
    frame.loc[held, ["age", "city", "balance"]] = 1000, "Atlantis", np.nan
    assert prepared(frame, how=how).inputs() == before.inputs()


@settings(max_examples=25)
@given(
    st.lists(st.integers(2, 30), min_size=2, max_size=5),
    st.sampled_from([0, 1e9]),
    st.integers(0, 99),
)
def test_scaling_is_the_pooled_one_however_the_rows_are_spread(sizes, offset, seed):
    rng = np.random.default_rng(seed)
    x = offset + np.concatenate([rng.normal(rng.normal() * 5, 1, size) for size in sizes])
    x[2:][rng.random(len(x) - 2) < 0.3] = np.nan
    site = np.repeat(np.arange(len(sizes)), sizes)
    frame = pd.DataFrame({"x": x, "fixed": 0.1, "site": site, "disease": np.arange(len(x)) % 2})
    data = prepared(frame, site="site")
    trained, found = x[data.train.rows], features(data)
    assert found["x"].mean == pytest.approx(np.nanmean(trained), abs=1e-5)
    assert found["x"].deviation == pytest.approx(np.nanstd(trained) or 1, rel=1e-5)
    assert not data.train.x[:, data.columns.index("fixed")].any()


def test_a_site_column_equals_a_file_for_each_site():
    a, b = patients(30, 0), patients(40, 1)
    joined = pd.concat([b.assign(ward="b"), a.assign(ward=["a"] * 29 + ["A "])])
    assert_same_rows(prepared(joined, site="Ward"), prepared(a, b))
    one_hot = pd.get_dummies(pd.concat([a.assign(ward="a"), b.assign(ward="b")]), columns=["ward"])
    assert prepared(one_hot, site="ward*").train.sizes.tolist() == [24, 32]
    with pytest.raises(InputError, match="not one-hot: row 1 of"):
        read(one_hot.assign(ward_b=1), site="ward*")


def test_a_label_above_a_threshold():
    frame = patients().assign(disease=np.arange(40) % 5 / 2)
    data = read(frame, label_above=0.5)
    assert data.classes == ["up to 0.5", "above 0.5"]
    assert data.train.y.tolist() == (frame.disease > 0.5).tolist()


def test_numbers_and_words_in_one_column():
    frame = patients().assign(stage=["1", "2", "3a", "2.0"] * 10, dose=[-999, 5, 6, 7] * 10)
    found = features(prepared(frame, missing=["-999"]))
    assert found["stage"].categories == ("1", "2", "3a")
    assert 5 < found["dose"].mean < 7 and found["dose"].marks_missing


def test_suspect_columns_are_warned_of_and_honest_ones_are_not():
    a, b = patients(150, 0), patients(150, 1)
    assert prepared(a, b).notes == []
    for frame in (a, b):
        sick = frame.disease == "sick"
        frame["number"] = np.arange(150) + 1000
        frame["PatientID"] = np.arange(150) // 2 * 37
        frame["drug"] = np.where(sick, "statin", None)
        frame["score"] = sick * 10 + frame.age / 100
        frame["blank"] = np.nan
    notes = " ".join(prepared(a, b.assign(age=b.age * 12)).notes)
    for words in (
        "'number' looks like an identifier",
        "'PatientID' looks like an id that repeats",
        "'drug' gives the label away",
        "'score' gives the label away",
        "'blank' is empty",
        "'age' averages",
    ):
        assert words in notes
    assert notes.count("Column '") == 6
    mixed = prepared(a, b.assign(disease=(b.disease == "sick") * 1)).notes
    assert any("written in more than one way" in note for note in mixed)


def test_a_site_that_spells_its_categories_otherwise_is_named():
    sites = [patients(60, seed).assign(sex=["Male", "Female"] * 30) for seed in range(3)]
    assert not [note for note in prepared(*sites).notes if "write them alike" in note]
    sites[1]["sex"] = sites[1]["sex"].str[0]
    (note,) = [note for note in prepared(*sites).notes if "write them alike" in note]
    assert "'sex' has F, M at site b, but Female, Male at site a" in note
    sites[2]["disease"] = sites[2]["disease"].map({"sick": "krank", "healthy": "gesund"})
    assert any("label is gesund, krank at site c" in note for note in prepared(*sites).notes)
