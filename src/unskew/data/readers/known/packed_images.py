"""Readers for the image sets that are published as arrays."""

import gzip
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from unskew.data.dataset import Dataset, Rows
from unskew.data.readers.known import archives, restricted_pickle

DIGITS = [str(digit) for digit in range(10)]


def idx_array(packed: bytes) -> np.ndarray:
    """A gzipped IDX file of unsigned bytes."""
    raw = gzip.decompress(packed)
    axes = raw[3]
    shape = np.frombuffer(raw, ">u4", count=axes, offset=4)
    return np.frombuffer(raw, np.uint8, offset=4 + 4 * axes).reshape(shape)


def digits() -> Dataset:
    """Read from scikit-learn's own file where that is found, as importing it takes seconds."""
    package = find_spec("sklearn")
    file = Path((package and package.origin) or "").parent / "datasets/data/digits.csv.gz"
    if file.exists():
        table = np.loadtxt(file, delimiter=",")
        pixels, labels = table[:, :-1], table[:, -1].astype(np.int64)
    else:
        pixels, labels = import_module("sklearn.datasets").load_digits(return_X_y=True)
    x = (pixels.reshape(-1, 1, 8, 8) / 16).astype(np.float32)
    return Dataset("", _rows(x, labels), None, DIGITS, [])


def idx_files(*paths: Path, classes: list[str]) -> Dataset:
    x, y, x_test, y_test = (idx_array(path.read_bytes()) for path in paths)
    return Dataset("", _rows(x[:, None], y), _rows(x_test[:, None], y_test), classes, [])


def emnist(path: Path, split: str) -> Dataset:
    with archives.opened(path, "gzip") as archive:
        mapping = archive.lines(f"emnist-{split}-mapping.txt")
        first_label = int(mapping[0][0])  # the letters count from 1

        def part(name: str) -> Rows:
            x = idx_array(archive.read(f"emnist-{split}-{name}-images-idx3-ubyte.gz"))
            y = idx_array(archive.read(f"emnist-{split}-{name}-labels-idx1-ubyte.gz"))
            return _rows(x.transpose(0, 2, 1)[:, None], y - first_label)  # stored column by column

        return Dataset("", part("train"), part("test"), [chr(int(m[1])) for m in mapping], [])


def femnist(path: Path) -> Dataset:
    with archives.opened(path) as archive:

        def part(file: str) -> tuple[Rows, np.ndarray]:
            name = next(iter(archive.names(file)), file)
            x, y, counts = map(np.asarray, restricted_pickle.plain_tensors(archive.read(name)))
            if x.dtype.kind == "f":  # bytes again, at a quarter of the memory
                x *= 255 if x.max() <= 1 else 1
                x = x.round(out=x).astype(np.uint8)
            return _rows(x.reshape(-1, 1, 28, 28), y), counts.astype(np.int64)

        (train, counts), (test, _) = part("training.pt"), part("test.pt")
        if counts.sum() != len(train):
            raise ValueError("the writers' counts do not add up to the images")
    writers = np.flatnonzero(counts)
    site = np.repeat(np.arange(len(writers)), counts[writers])
    return Dataset("", Rows(train.x, train.y, site), test, DIGITS, [f"writer-{w}" for w in writers])


def cifar10(path: Path) -> Dataset:
    with archives.opened(path, "cifar-10-batches-py") as archive:
        train = _cifar_rows(archive, [f"data_batch_{n}" for n in range(1, 6)], "labels")
        test = _cifar_rows(archive, ["test_batch"], "labels")
        classes = restricted_pickle.plain_data(archive.read("batches.meta"))["label_names"]
    return Dataset("", train, test, classes, [])


def cifar100(path: Path) -> Dataset:
    with archives.opened(path, "cifar-100-python") as archive:
        train, test = (_cifar_rows(archive, [name], "fine_labels") for name in ("train", "test"))
        classes = restricted_pickle.plain_data(archive.read("meta"))["fine_label_names"]
    return Dataset("", train, test, classes, [])


def svhn(*paths: Path) -> Dataset:
    from scipy.io import loadmat  # slow to import

    # Images are the last axis, and the digit 0 has the label 10.
    train, test = (_rows(m["X"].transpose(3, 2, 0, 1), m["y"] % 10) for m in map(loadmat, paths))
    return Dataset("", train, test, DIGITS, [])


def _cifar_rows(archive: archives.Archive, names: list[str], labels: str) -> Rows:
    batches = [restricted_pickle.plain_data(archive.read(name)) for name in names]
    x, y = (np.concatenate([batch[key] for batch in batches]) for key in ("data", labels))
    return _rows(x.reshape(-1, 3, 32, 32), y)


def _rows(x: np.ndarray, y: Any) -> Rows:
    return Rows(np.require(x, requirements=["C", "W"]), y.reshape(-1).astype(np.int64))
