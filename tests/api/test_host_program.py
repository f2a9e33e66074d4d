"""A call leaves the program that made it as it was."""

import csv
import ctypes
import sys

import pytest

from unskew.executors.allocator import freed_memory_kept


def test_the_import_path_and_the_csv_limit_are_restored(run, tmp_path):
    (tmp_path / "layers_nearby.py").write_text("from torch.nn import Linear")
    (tmp_path / "net.py").write_text(
        "def build(shape, classes):\n    from layers_nearby import Linear\n"
        "    return Linear(shape[0], classes)"
    )
    (tmp_path / "rows.csv").write_text(
        "a,y\n" + "".join(f"{n * n % 17},{n % 2}\n" for n in range(99))
    )
    before = list(sys.path), csv.field_size_limit()
    options = {"data": tmp_path / "rows.csv", "label": "y", "partition": "iid", "clients": 2}
    assert run(**options, model=f"{tmp_path}/net.py:build", rounds=1).status == "finished"
    assert (sys.path, csv.field_size_limit()) == before


@pytest.mark.skipif(sys.platform != "linux", reason="mallopt is glibc's")
@pytest.mark.parametrize(("switch", "loads"), [("0", 0), ("", 1)])
def test_the_allocator_can_be_left_alone(switch, loads, monkeypatch):
    loaded, load = [], ctypes.CDLL
    monkeypatch.setattr(ctypes, "CDLL", lambda name: loaded.append(name) or load(name))
    monkeypatch.setenv("UNSKEW_MALLOPT", switch)
    with freed_memory_kept():
        assert len(loaded) == loads
