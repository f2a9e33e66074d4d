"""Torch data sets are read a batch at a time, and train as the same rows in arrays do."""

import random
import signal
import tracemalloc
from functools import partial

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn
from torch.utils.data import DataLoader, Dataset, IterableDataset, TensorDataset

import unskew
from tests.helpers import ENGINES, assert_same_weights
from tests.models.plain import (
    FULL_BATCHES,
    LABELS,
    NUMBERS,
    ROWS,
    TOKENS,
    WIDTH,
    WORDS,
    assert_same_state,
    seeded,
    trained,
)
from unskew import InputError
from unskew.data.read_options import ReadOptions
from unskew.data.readers.sources import Source, load_dataset
from unskew.data.splits.holdout import Holdout
from unskew.data.splits.partitions.spec import parse
from unskew.runs.files.metrics import MetricsLog
from unskew.runs.split import SplitSpec, split_dataset

ONE_SITE = {"clients": 1, "partition": "iid"}
PIXELS = np.random.default_rng(0).integers(256, size=(ROWS, 5, 5, 3), dtype=np.uint8)


class Items(Dataset):
    def __init__(self, item, count=ROWS):
        self.item, self.count = item, count

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        return self.item(index)


def augmented(index):
    noise = torch.randn(WIDTH) + np.random.normal() + random.random()
    return NUMBERS[index] + 0.1 * noise, LABELS[index]


@pytest.mark.parametrize("partition", ["iid+rotated:2", "iid+noise:0.1"])
def test_pictures_train_as_their_array_does(partition, run):
    pictures = Items(lambda i: {"image": Image.fromarray(PIXELS[i]), "label": i % 3, "file": "a"})
    options = {
        "clients": 2,
        "partition": partition,
        "rounds": 2,
        "normalize": True,
        "augment": True,
    }
    lazy = run(data=pictures, **options)
    assert_same_weights(lazy, run(data=(PIXELS, LABELS), **options))
    assert any("left out: file" in note for note in lazy.summary.notes)


def test_each_epoch_is_augmented_anew_and_engines_agree(run):
    seen = set()

    class Watching(unskew.FedAvg):
        def direction(self, step):
            seen.update(map(tuple, step.x.tolist()))
            return step.gradient()

    options = {"data": Items(augmented), "clients": 3, "partition": "iid", "rounds": 2, "epochs": 2}
    before = torch.get_rng_state()
    serial = run(**options, method=Watching, engine="serial")
    assert torch.equal(torch.get_rng_state(), before)
    assert len(seen) == 4 * sum(site.n_train for site in serial.sites)
    assert any("one fixed draw" in note for note in serial.summary.notes)
    for engine in ("auto", "auto-threads"):
        result = run(**options, **ENGINES[engine])
        assert_same_weights(result, serial, 1e-6)
        assert set(result.summary.plans.values()) == {"stacked"}


def test_an_augmented_run_resumes_exactly_and_refuses_other_rows(run, tmp_path, monkeypatch):
    start = partial(run, clients=2, partition="iid", rounds=3, batch_size=2)
    whole, add = start(data=Items(augmented)), MetricsLog.add

    def add_and_stop(*arguments):
        add(*arguments)
        signal.raise_signal(signal.SIGINT)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(MetricsLog, "add", add_and_stop)
        start(data=Items(augmented), out=tmp_path / "cut")
    changed = Items(lambda i: (augmented(i)[0] + (i == 7), LABELS[i]))
    with pytest.raises(InputError, match="data has changed"):
        start(data=changed, out=tmp_path / "cut")
    torch.manual_seed(5)
    resumed = start(data=Items(augmented), out=tmp_path / "cut")
    assert resumed.summary.resumed_from == 1
    assert_same_weights(resumed, whole)


def test_splitting_holds_no_inputs():
    data = Items(lambda i: (np.full(2**14, i, np.float32), i % 2), 400)  # 26 MB
    how = SplitSpec(parse("iid"), 2, holdout=Holdout(0.3, 0.3))
    tracemalloc.start()  # it counts NumPy's arrays
    try:
        split = split_dataset(load_dataset([Source("d", data)], None, ReadOptions(), None), how)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert len(split.test.rows) == 120
    assert peak < 2**21


class Mixed(nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.head = nn.Embedding(TOKENS, WIDTH), nn.Linear(WIDTH, 3)

    def forward(self, numbers, words, mask):
        return self.head(numbers + self.words(words).masked_fill(mask[..., None], 0).mean(1))


class TakesDict(Mixed):
    def forward(self, batch):
        return super().forward(**batch)


class TakesTuple(Mixed):
    def forward(self, inputs):
        return super().forward(*inputs)


def named(i):
    return {"mask": WORDS[i] > 4, "words": WORDS[i].tolist(), "numbers": NUMBERS[i].numpy()}


def placed(i):
    return NUMBERS[i], WORDS[i], WORDS[i] > 4


@pytest.mark.parametrize(
    ("model", "item", "inputs"),
    [
        (Mixed, lambda i: named(i) | {"labels": LABELS[i]}, named),
        (Mixed, lambda i: named(i) | {"y": LABELS[i], "index": i}, None),
        (TakesDict, lambda i: (named(i), LABELS[i]), named),
        (Mixed, lambda i: (*placed(i), LABELS[i]), placed),
        (TakesTuple, lambda i: (placed(i), LABELS[i]), placed),
    ],
)
def test_several_inputs_train_and_predict_as_in_plain_pytorch(model, item, inputs, run):
    everything, build = slice(None), seeded(model)
    expected = trained(seeded(Mixed)(), lambda net: net(*placed(everything)))
    result = run(data=Items(item), test_fraction=0, model=build, **ONE_SITE, **FULL_BATCHES)
    assert_same_state(result.state_dict(), expected)
    assert any("no argument for the inputs index" in n for n in result.summary.notes) == (
        not inputs
    )
    predictor = unskew.load(result.folder, model=build)
    truth = expected(*placed(everything)).softmax(1).detach()
    for rows in [Items(item), *([Items(inputs), inputs(everything)] if inputs else [])]:
        np.testing.assert_allclose(predictor.predict_proba(rows), truth, atol=1e-5)


def test_a_data_set_and_a_test_set_for_each_client(run):
    def rows(start, count):
        return Items(lambda i: (NUMBERS[start + i], LABELS[start + i]), count)

    sets = {"oslo": rows(0, 3), "bergen": TensorDataset(NUMBERS[3:8], LABELS[3:8])}
    lazy = run(data=sets, test={"bergen": rows(9, 3), "oslo": rows(8, 1)}, rounds=2)
    owner = np.repeat(["oslo", "bergen", "oslo", "bergen"], [3, 5, 1, 3])
    whole = {"x": NUMBERS, "y": LABELS, "client": owner}
    data = {k: v[:8] for k, v in whole.items()} | {f"{k}_test": v[8:] for k, v in whole.items()}
    expected = run(data=data, rounds=2)
    assert_same_weights(lazy, expected)
    assert {site.name: site.n_test for site in lazy.sites} == {"oslo": 1, "bergen": 3}
    assert lazy.test.loss == expected.test.loss


def test_what_cannot_be_drawn_again_is_said(run):
    class Stream(IterableDataset):
        def __iter__(self):
            return map(augmented, range(ROWS))

    own = np.random.default_rng()
    unseeded = Items(lambda i: (NUMBERS[i] + own.normal(), LABELS[i]))
    for data, said in ((Stream(), "read once"), (unseeded, "will not repeat")):
        assert any(said in note for note in run(data=data, rounds=1, **ONE_SITE).summary.notes)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (Items(lambda i: (WORDS[i, : 2 + i], i % 2)), r"Item 1 .*shape \(3,\).*Resize or pad"),
        (Items(lambda i: ("some text", i % 2)), "text into tokens"),
        (Items(lambda i: NUMBERS[i]), "without a label"),
        (Items(lambda i: {"x": NUMBERS[i], "class": i % 2}), "keys are x, class"),
        (Items(lambda i: (NUMBERS[i] / (i - 5), i % 2)), "Item 5 .* infinite"),
        (Items(lambda i: (NUMBERS[i], random.randrange(9))), "labels are read once"),
        (Items(lambda i: ((NUMBERS[i], WORDS[i] * 2**24), i % 2)), "would be rounded"),
        (Items(lambda i: (placed(i), i % 2)), "a model of your own"),
        (Items(augmented, ROWS + 1), "Reading item 12 of data failed: IndexError"),
        (Items(augmented, 0), "no items"),
        (DataLoader(Items(augmented)), r"Pass its \.dataset"),
    ],
)
def test_bad_data_sets_name_the_cause(data, message, run):
    with pytest.raises(InputError, match=message):
        run(data=data, rounds=1, **ONE_SITE)


def test_a_function_in_a_file_gives_the_data(run, tmp_path):
    (tmp_path / "sets.py").write_text(
        "import torch\n"
        "def sites():\n"
        "    rows = torch.utils.data.StackDataset(torch.randn(20, 2), torch.arange(20) % 2)\n"
        "    return dict(zip('ab', torch.utils.data.random_split(rows, [8, 12])))\n"
    )
    first = run(data=f"{tmp_path}/sets.py:sites", rounds=1)
    assert {site.name: site.n_train + site.n_test for site in first.sites} == {"a": 8, "b": 12}
    assert_same_weights(run(config=first.folder / "config.toml"), first)
