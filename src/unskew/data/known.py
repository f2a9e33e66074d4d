"""The data sets that are known by name."""

import gzip
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from unskew.data.dataset import Dataset, Rows
from unskew.data.downloads import Published, fetch

DIGIT_NAMES = [str(digit) for digit in range(10)]
FASHION_NAMES = [
    "T-shirt/top",
    "Trouser",
    "Pullover",
    "Dress",
    "Coat",
    "Sandal",
    "Shirt",
    "Sneaker",
    "Bag",
    "Ankle boot",
]
DEBIAN_FASHION = Path("/usr/share/datasets/fashion-mnist")
IDX_NAMES = [
    f"{part}-{content}-ubyte.gz"
    for part in ("train", "t10k")
    for content in ("images-idx3", "labels-idx1")
]


def _idx_files(base: str, *checksums: tuple[str, ...]) -> list[Published]:
    return [Published(base + name, md5) for name, md5 in zip(IDX_NAMES, checksums, strict=True)]


MNIST_FILES = _idx_files(
    "https://ossci-datasets.s3.amazonaws.com/mnist/",
    ("f68b3c2dcbeaaa9fbdd348bbdeb94873",),
    ("d53e105ee54ea40749a09fcbcd1e9432",),
    ("9fb629c4189551a2d022fa330f9573f3",),
    ("ec29112dd5afa0611ce80d1b7f02629c",),
)
FASHION_FILES = _idx_files(  # the second checksum is that of Debian's recompressed copy
    "http://fashion-mnist.s3-website.eu-central-1.amazonaws.com/",
    ("8d4fb7e6c68d591d4c3dfef9ec88bf0d", "cf8536b0aa1a6ac5fa3f23001093305c"),
    ("25c81989df183df01b3e8a0aad5dffbe", "10bea18fdb374794d4bb42e356e600c9"),
    ("bef4ecab320f06d8554ea6380940ec79", "f78720b4224f21cce2f2ccf2d7a94c9a"),
    ("bb300cfdad3c16e7a12a480ee83cd310", "0d30e22e447f3c33dab9ed536400ac01"),
)


def read_idx(path: Path) -> np.ndarray:
    """A gzipped IDX file of unsigned bytes."""
    raw = gzip.decompress(path.read_bytes())
    axes = raw[3]
    shape = np.frombuffer(raw, ">u4", count=axes, offset=4)
    return np.frombuffer(raw, np.uint8, offset=4 + 4 * axes).reshape(shape).copy()


def _idx_rows(files: list[Published], folder: Path, *elsewhere: Path) -> tuple[Rows, Rows]:
    x, y, x_test, y_test = (read_idx(fetch(file, folder, elsewhere)) for file in files)
    return Rows(x[:, None], y.astype(np.int64)), Rows(x_test[:, None], y_test.astype(np.int64))


def _digits(data_dir: Path) -> Dataset:
    from sklearn.datasets import load_digits  # slow to import

    bunch = load_digits()
    rows = Rows((bunch.images[:, None] / 16).astype(np.float32), bunch.target.astype(np.int64))
    return Dataset("digits", rows, None, DIGIT_NAMES, [])


def _mnist(data_dir: Path) -> Dataset:
    train, test = _idx_rows(MNIST_FILES, data_dir / "mnist", data_dir)
    return Dataset("mnist", train, test, DIGIT_NAMES, [])


def _fashion_mnist(data_dir: Path) -> Dataset:
    train, test = _idx_rows(FASHION_FILES, data_dir / "fashion-mnist", data_dir, DEBIAN_FASHION)
    return Dataset("fashion-mnist", train, test, FASHION_NAMES, [], augmentation="crop,flip")


@dataclass(frozen=True)
class Known:
    load: Callable[[Path], Dataset]
    about: str
    credit: str


KNOWN = {
    "digits": Known(
        _digits,
        "1,797 handwritten digits of 8×8 pixels; bundled, so it needs no network",
        "Alpaydin and Kaynak, UCI Machine Learning Repository, through scikit-learn",
    ),
    "fashion-mnist": Known(
        _fashion_mnist,
        "60,000 + 10,000 pictures of clothes, 28×28, 10 classes",
        "Xiao, Rasul and Vollgraf, Zalando Research",
    ),
    "mnist": Known(
        _mnist,
        "60,000 + 10,000 handwritten digits, 28×28",
        "LeCun, Cortes and Burges",
    ),
}
