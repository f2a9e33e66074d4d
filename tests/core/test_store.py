import torch

from unskew.core import store
from unskew.core.store import Shelf, Store

CPU = torch.device("cpu")


def test_only_committed_values_survive_even_after_spilling(tmp_path):
    first = Store(tmp_path / "s", CPU, budget=50)
    first.update({key: torch.full((10,), 1.0) for key in "abc"})
    first.commit()
    first.update({key: torch.full((10,), 2.0) for key in "abcd"})
    assert first["a"][0] == 2
    first.close()
    assert {k: v[0].item() for k, v in Store(tmp_path / "s", CPU).items()} == dict.fromkeys(
        "abc", 1
    )


def test_a_commit_writes_only_what_changed(tmp_path, monkeypatch):
    kept = Store(tmp_path / "s", CPU)
    kept.update(a=1, b=2)
    kept.commit()
    written, encode = [], store.encode
    monkeypatch.setattr(store, "encode", lambda tree: written.append(tree) or encode(tree))
    kept["b"] = 3
    kept.commit()
    assert written == [3]


def test_a_large_value_is_stored_in_parts(monkeypatch):
    monkeypatch.setattr(store, "PART_BYTES", 100)
    spilled = Store(None, CPU, budget=0)
    spilled["v"] = torch.arange(1000)
    assert torch.equal(spilled["v"], torch.arange(1000))


def test_a_view_does_not_keep_its_stack_alive():
    kept = Store(None, CPU)
    kept["v"] = torch.zeros(100, 10)[3]
    assert kept["v"].untyped_storage().nbytes() == 40


def test_shelves_are_separate_mappings():
    shared = Store(None, CPU)
    one, other = Shelf(shared, "one"), Shelf(shared, "other")
    one.update({10: "a", 2: "b", 3: "c"})
    other[2] = "d"
    del one[3]
    assert list(one.items()) == [(2, "b"), (10, "a")]
    assert (len(other), other.get(10)) == (1, None)
