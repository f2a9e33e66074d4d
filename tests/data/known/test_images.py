import io

import numpy as np
import pytest
import torch
from scipy.io import savemat

from tests.helpers import REAL_DATA, needed
from tests.packing import idx, picture, python2_pickle, tarred, zipped
from unskew.core.errors import InputError
from unskew.data.readers.known.catalogue import DEBIAN_FASHION, KNOWN
from unskew.data.readers.known.packed_images import idx_array
from unskew.data.readers.known.zipped_images import PACS_DAMAGED, PACS_DOMAINS


def test_the_real_mnist_test_files():
    folder, files = needed(REAL_DATA / "mnist"), KNOWN["mnist"].files[2:]
    images, labels = (idx_array(file.find([folder]).read_bytes()) for file in files)
    assert labels[:10].tolist() == [7, 2, 1, 0, 4, 1, 4, 9, 5, 9]
    assert (images.shape, images[0].sum(), images.sum()) == ((10000, 28, 28), 18454, 264923200)
    assert KNOWN["fashion-mnist"].files[2].find([folder]) is None  # though the name is the same


def test_debians_fashion_mnist_is_found(tmp_path):
    needed(DEBIAN_FASHION)
    dataset = KNOWN["fashion-mnist"].load(tmp_path)
    assert (dataset.input_shape, dataset.augmentation) == ((1, 28, 28), "crop,flip")
    assert np.bincount(dataset.train.y).tolist() == [6000] * 10
    assert len(dataset.test) == 10000


def test_mnist(republish, tmp_path):
    images = np.arange(12).reshape(2, 2, 3)
    dataset = republish("mnist", idx(images), idx([7, 1]), idx(images[:1]), idx([3])).load(tmp_path)
    assert dataset.train.x[1, 0].tolist() == [[6, 7, 8], [9, 10, 11]]
    assert (dataset.train.y.tolist(), dataset.test.y.tolist()) == ([7, 1], [3])


@pytest.mark.parametrize(
    ("name", "split", "mapping", "labels", "classes"),
    [
        ("emnist", "byclass", "0 48\n1 97\n", [1, 0], ["0", "a"]),
        ("emnist-letters", "letters", "1 65 97\n2 66 98\n", [2, 1], ["A", "B"]),
    ],
)
def test_emnist_stands_upright(republish, tmp_path, name, split, mapping, labels, classes):
    members = {f"gzip/emnist-{split}-mapping.txt": mapping}
    for part in ("train", "test"):
        members[f"gzip/emnist-{split}-{part}-images-idx3-ubyte.gz"] = idx([[[1, 2], [3, 4]]] * 2)
        members[f"gzip/emnist-{split}-{part}-labels-idx1-ubyte.gz"] = idx(labels)
    dataset = republish(name, zipped(members)).load(tmp_path)
    assert dataset.test.x[0, 0].tolist() == [[1, 3], [2, 4]]
    assert (dataset.train.y.tolist(), dataset.classes) == ([1, 0], classes)


def torch_file(value):
    torch.save(value, buffer := io.BytesIO(), _use_new_zipfile_serialization=False)
    return buffer.getvalue()


def test_femnist_has_a_site_for_each_writer(republish, tmp_path):
    images = (torch.tensor([0, 77, 255]) / 255).view(3, 1, 1).repeat(1, 28, 28)
    part = torch_file((images, torch.tensor([4.0, 0, 9]), [2, 0, 1]))
    dataset = republish("femnist", tarred({"training.pt": part, "test.pt": part})).load(tmp_path)
    assert dataset.train.x[:, 0, 5, 5].tolist() == [0, 77, 255]
    assert (dataset.train.y.tolist(), dataset.train.site.tolist()) == ([4, 0, 9], [0, 0, 1])
    assert dataset.sites == ["writer-0", "writer-2"]


def cifar_batch(key, label):
    planes = np.repeat(np.uint8([[200, 100, label]]), 1024, 1)
    planes[0, 1] = 7  # red, first row, second column
    return python2_pickle({"data": planes, key: [label]})


def cifar10_members():
    members = {f"data_batch_{n}": cifar_batch("labels", n) for n in range(1, 6)}
    members["test_batch"] = cifar_batch("labels", 0)
    members["batches.meta"] = python2_pickle({"label_names": list("abcdef")})
    return {f"cifar-10-batches-py/{name}": content for name, content in members.items()}


def test_cifar10_trains(republish, run, tmp_path):
    dataset = republish("cifar10", tarred(cifar10_members())).load(tmp_path)
    assert dataset.train.x[2, :, 0, :2].tolist() == [[200, 7], [100, 100], [3, 3]]
    assert (dataset.train.y.tolist(), dataset.classes) == ([1, 2, 3, 4, 5], list("abcdef"))
    result = run(data="cifar10", data_dir=tmp_path, partition="iid", clients=2, rounds=1)
    assert result.summary.status == "finished"


def test_cifar100_takes_the_fine_labels(republish, tmp_path):
    members = {
        "cifar-100-python/train": cifar_batch("fine_labels", 1),
        "cifar-100-python/test": cifar_batch("fine_labels", 0),
        "cifar-100-python/meta": python2_pickle({"fine_label_names": ["apple", "fish"]}),
    }
    dataset = republish("cifar100", tarred(members)).load(tmp_path)
    assert (dataset.classes[dataset.train.y[0]], dataset.test.y[0]) == ("fish", 0)


@pytest.mark.parametrize("name", ["cifar10", "femnist"])
def test_a_pickle_that_calls_a_function_is_refused(republish, tmp_path, name):
    class Call:
        def __reduce__(self):
            return open, (str(tmp_path / "made"), "w")

    members = {
        "cifar-10-batches-py/data_batch_1": python2_pickle(Call()),
        "training.pt": torch_file(Call()),
    }
    with pytest.raises(InputError, match="pickle was refused"):
        republish(name, tarred(members)).load(tmp_path)
    assert not (tmp_path / "made").exists()


def test_an_unpacked_cifar_must_have_the_published_checksums(tmp_path):
    (tmp_path / "cifar-10-batches-py").mkdir()
    for name, content in cifar10_members().items():
        (tmp_path / name).write_bytes(content)
    assert KNOWN["cifar10"].files[0].find([tmp_path]) is None


def test_svhn_has_its_samples_last_and_ten_for_zero(republish, tmp_path):
    images = np.zeros((32, 32, 3, 2), np.uint8)
    images[4, 9, 2, 1] = 255
    savemat(buffer := io.BytesIO(), {"X": images, "y": np.uint8([[10], [3]])})
    dataset = republish("svhn", *[buffer.getvalue()] * 2).load(tmp_path)
    assert np.argwhere(dataset.train.x).tolist() == [[1, 2, 4, 9]]
    assert dataset.test.y.tolist() == [0, 3]


def test_tinyimagenet_follows_its_list_and_tests_on_val(republish, tmp_path):
    members = {
        "wnids.txt": "n9\nn1\n",
        "train/n1/images/n1_0.JPEG": picture(200, (64, 64), "L", "JPEG"),
        "train/n1/n1_boxes.txt": "",
        "train/n9/images/n9_0.JPEG": picture("black", (64, 64), "RGB", "JPEG"),
        "val/images/val_0.JPEG": picture("white", (64, 64), "RGB", "JPEG"),
        "val/val_annotations.txt": "val_0.JPEG\tn1\t0\t0\t63\t63\n",
        "test/images/test_0.JPEG": "never read",
    }
    archive = zipped({f"tiny-imagenet-200/{name}": value for name, value in members.items()})
    dataset = republish("tinyimagenet", archive).load(tmp_path)
    assert dataset.train.x[:, :, 9, 9].tolist() == [[200] * 3, [0] * 3]
    assert (dataset.train.y.tolist(), dataset.test.y.tolist()) == ([1, 0], [1])


def pacs_members():
    members = {f"pacs/images/{PACS_DAMAGED}": b"broken"}
    for shade, domain in enumerate(PACS_DOMAINS):
        members[f"pacs/images/{domain}/dog/a.png"] = picture((shade, 0, 0))
        members[f"pacs/images/{domain}/person/b.png"] = picture((shade, 9, 0))
        members[f"pacs/splits/{domain}_train_kfold.txt"] = f"{domain}/dog/a.png 1\n".encode()
        members[f"pacs/splits/{domain}_crossval_kfold.txt"] = f"{domain}/person/b.png 7\n".encode()
    members["pacs/splits/sketch_train_kfold.txt"] += f"{PACS_DAMAGED} 1\n".encode()
    return members


@pytest.mark.parametrize("form", ["served", "pacs", "pacs/pacs"])
def test_pacs_zipped_or_unpacked(republish, publisher, tmp_path, form):
    known = republish("pacs", zipped(pacs_members()))
    if form != "served":
        (publisher[0] / "pacs.zip").unlink()
        for name, content in pacs_members().items():
            path = tmp_path / name.replace("pacs", form, 1)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)
    dataset = known.load(tmp_path)
    assert dataset.input_shape == (3, 227, 227)
    assert dataset.train.x[:, 0, 0, 0].tolist() == dataset.train.domain.tolist() == [0, 1, 2, 3]
    assert {dataset.classes[y] for y in dataset.train.y} == {"dog"}
    assert {dataset.classes[y] for y in dataset.test.y} == {"person"}


def test_digits_dg(republish, tmp_path):
    members = {
        f"digits_dg/{domain}/{part}/{digit}/0.jpg": picture(shade + digit, mode="L", format="JPEG")
        for domain, shade in {"mnist": 0, "svhn": 10, "mnist_m": 20, "syn": 30}.items()
        for part in ("train", "val")
        for digit in (0, 1)
    }
    members["__MACOSX/digits_dg/syn/val/1/._0.jpg"] = "clutter"
    dataset = republish("digits-dg", zipped(members)).load(tmp_path)
    assert dataset.sites == ["mnist", "svhn", "mnist_m", "syn"]
    for rows in (dataset.train, dataset.test):
        assert rows.x.shape == (8, 3, 32, 32)
        assert rows.x[:, 1, 0, 0].tolist() == (10 * rows.domain + rows.y).tolist()


def test_digits_are_scikit_learns(tmp_path):
    from sklearn.datasets import load_digits

    rows, bunch = KNOWN["digits"].load(tmp_path).train, load_digits()
    assert np.array_equal(rows.x[:, 0] * 16, bunch.images)
    assert np.array_equal(rows.y, bunch.target)
