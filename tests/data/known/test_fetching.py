import re

import numpy as np
import pytest

from tests.packing import idx, tarred, zipped
from unskew.core.errors import InputError
from unskew.data.readers import downloads
from unskew.data.readers.known import archives, cache
from unskew.data.readers.known.catalogue import KNOWN


@pytest.fixture
def mnist(republish):
    return republish("mnist", *[idx(np.arange(8).reshape(2, 2, 2)), idx([7, 1])] * 2)


def files_in(folder):
    return sorted(path.name for path in folder.rglob("*") if path.is_file())


def empty(folder, pattern="*"):
    for file in folder.glob(pattern):
        file.unlink()


def test_the_cached_form_needs_neither_publisher_nor_archives(mnist, publisher, tmp_path):
    first = mnist.load(tmp_path)
    empty(publisher[0])
    empty(tmp_path / "mnist", "*.gz")
    second = mnist.load(tmp_path)
    assert (second.digest, second.name) == (first.digest, "mnist")


@pytest.mark.parametrize("fault", ["cut short", "other format"])
def test_a_cache_that_cannot_be_used_is_made_again(mnist, publisher, tmp_path, monkeypatch, fault):
    first = mnist.load(tmp_path)
    empty(publisher[0])
    stored = tmp_path / "mnist" / "mnist.cache.safetensors"
    if fault == "cut short":
        stored.write_bytes(stored.read_bytes()[:-3])
    else:
        monkeypatch.setattr(cache, "FORMAT", 2)
    assert cache.read(stored) is None
    assert mnist.load(tmp_path).digest == first.digest == cache.read(stored).digest


def test_a_replaced_file_is_not_hidden_by_the_cache(mnist, tmp_path):
    mnist.load(tmp_path)
    mine = tmp_path / "mnist" / mnist.files[1].name
    mine.write_bytes(b"mine")
    with pytest.raises(InputError, match=f"{mine.name} is not the published file"):
        mnist.load(tmp_path)
    assert mine.read_bytes() == b"mine"


def test_files_on_disk_serve_where_no_cache_can_be_written(mnist, publisher):
    for name in ("mnist", "mnist-files"):
        (publisher[0] / name).write_text("a file in the folder's place")
    assert mnist.load(publisher[0]).train.y.tolist() == [7, 1]


def test_a_failed_download_names_what_is_missing_and_the_place(mnist, publisher, tmp_path):
    (publisher[0] / mnist.files[2].name).unlink()
    with pytest.raises(InputError, match="404") as refusal:
        mnist.load(tmp_path)
    assert re.findall(r"http\S+", str(refusal.value)) == [file.url for file in mnist.files[2:]]
    assert str(tmp_path / "mnist") in str(refusal.value)


def test_a_file_with_the_right_name_only_is_pointed_out(mnist, publisher, tmp_path):
    empty(publisher[0])
    (tmp_path / mnist.files[0].name).write_bytes(b"half")
    with pytest.raises(InputError, match=f"not {tmp_path / mnist.files[0].name}: its checksum"):
        mnist.load(tmp_path)


def test_offline_nothing_is_asked_for(mnist, tmp_path, monkeypatch):
    monkeypatch.setenv(downloads.OFFLINE, "1")
    with pytest.raises(InputError, match=f"(?s){downloads.OFFLINE}.*{mnist.files[3].url}"):
        mnist.load(tmp_path / "data")
    assert not (tmp_path / "data").exists()


@pytest.mark.parametrize(
    ("name", "fault"), [("cifar10", "checksum is wrong"), ("pacs", "not a zip")]
)
def test_wrong_bytes_are_not_kept(republish, publisher, tmp_path, name, fault):
    known = republish(name, b"right")
    (publisher[0] / known.files[0].name).write_bytes(b"<html>Confirm the download</html>")
    with pytest.raises(InputError, match=fault):
        known.load(tmp_path / "data")
    assert files_in(tmp_path / "data") == []


def test_a_download_beyond_the_limit_stops(mnist, tmp_path, monkeypatch):
    monkeypatch.setattr(downloads, "MOST_BYTES", 10)
    with pytest.raises(InputError, match="larger than 10 bytes"):
        mnist.load(tmp_path / "data")
    assert files_in(tmp_path / "data") == []


@pytest.mark.parametrize(("name", "pack"), [("a.zip", zipped), ("a.tar.gz", tarred)])
@pytest.mark.parametrize(("limit", "value"), [("MOST_BYTES", 1999), ("MOST_MEMBERS", 1)])
def test_archives_beyond_the_limits_are_refused(tmp_path, monkeypatch, name, pack, limit, value):
    (tmp_path / name).write_bytes(pack({"a": bytes(1000), "b": bytes(1000)}))
    monkeypatch.setattr(archives, limit, value)
    with pytest.raises(InputError, match="unpacks to over"), archives.opened(tmp_path / name):
        pass


def test_members_are_neither_written_nor_followed(tmp_path):
    (tmp_path / "private").write_text("private")
    path = tmp_path / "inner" / "a.tar.gz"
    path.parent.mkdir()
    path.write_bytes(tarred({"../out": b"x", "top/link": str(tmp_path / "private"), "top/a": b"a"}))
    with archives.opened(path, "top") as archive:
        assert archive.read("a") == b"a"
        with pytest.raises(InputError, match="it has no link"):
            archive.read("link")
    assert files_in(tmp_path) == ["a.tar.gz", "private"]


@pytest.mark.parametrize("name", ["pacs", "digits-dg", "tinyimagenet", "emnist"])
def test_another_archive_under_the_name_is_named(republish, tmp_path, name):
    known = republish(name, zipped({"other.txt": "other"}))
    with pytest.raises(InputError, match=f"{known.files[0].name} is damaged or not laid out"):
        known.load(tmp_path)


def test_only_zip_archives_of_images_go_without_a_checksum():
    unchecked = {n for n, known in KNOWN.items() for file in known.files if not file.checksums}
    assert unchecked == {"pacs", "digits-dg"}


def test_another_tools_file_in_the_folders_place_is_left_alone(mnist, tmp_path):
    (tmp_path / "mnist").write_text("theirs")
    assert mnist.load(tmp_path).train.y.tolist() == [7, 1]
    assert (tmp_path / "mnist").read_text() == "theirs"
