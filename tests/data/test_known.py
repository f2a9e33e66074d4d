import gzip
import hashlib
import struct

import numpy as np
import pytest

from tests.helpers import REAL_DATA, needed
from unskew.core.errors import InputError
from unskew.data import known
from unskew.data.downloads import Published, fetch


def published(publisher, name, content):
    folder, base = publisher
    (folder / name).write_bytes(content)
    return Published(base + name, (hashlib.md5(content).hexdigest(),))


def test_the_real_mnist_test_files():
    folder = needed(REAL_DATA / "mnist")
    images, labels = (known.read_idx(folder / file.name) for file in known.MNIST_FILES[2:])
    assert all(file.is_at(folder / file.name) for file in known.MNIST_FILES[2:])
    assert labels[:10].tolist() == [7, 2, 1, 0, 4, 1, 4, 9, 5, 9]
    assert (images.shape, images[0].sum(), images.sum()) == ((10000, 28, 28), 18454, 264923200)


def test_debians_fashion_mnist_is_found(tmp_path):
    needed(known.DEBIAN_FASHION)
    dataset = known.KNOWN["fashion-mnist"].load(tmp_path)
    assert dataset.input_shape == (1, 28, 28)
    assert np.bincount(dataset.train.y).tolist() == [6000] * 10
    assert len(dataset.test) == 10000


def test_mnist_downloads_once(publisher, tmp_path, monkeypatch):
    images = struct.pack(">4i", 2051, 2, 2, 3) + bytes(range(12))
    labels = struct.pack(">2i", 2049, 2) + bytes([7, 1])
    contents = zip(known.IDX_NAMES, [images, labels] * 2, strict=True)
    files = [published(publisher, name, gzip.compress(content)) for name, content in contents]
    monkeypatch.setattr(known, "MNIST_FILES", files)
    known.KNOWN["mnist"].load(tmp_path / "cache")
    for file in publisher[0].iterdir():
        file.unlink()
    dataset = known.KNOWN["mnist"].load(tmp_path / "cache")
    assert dataset.train.x[1, 0].tolist() == [[6, 7, 8], [9, 10, 11]]
    assert dataset.test.y.tolist() == [7, 1]


def test_a_failed_download_names_the_file_the_address_and_the_place(publisher, tmp_path):
    missing = Published(publisher[1] + "gone.gz", ("0" * 32,))
    with pytest.raises(InputError, match=f"gone.gz.*{missing.url}.*{tmp_path / 'here'}"):
        fetch(missing, tmp_path / "here")


def test_wrong_bytes_are_never_used_or_overwritten(publisher, tmp_path):
    file = published(publisher, "a.gz", b"right")
    (publisher[0] / "a.gz").write_bytes(b"wrong")
    with pytest.raises(InputError, match="checksum is wrong"):
        fetch(file, tmp_path)
    assert not (tmp_path / "a.gz").exists()
    (tmp_path / "a.gz").write_bytes(b"mine")
    with pytest.raises(InputError, match="published checksum"):
        fetch(file, tmp_path)
    assert (tmp_path / "a.gz").read_bytes() == b"mine"
