"""The parts of a composed method's name, where some are in a user's file."""

import pytest

from unskew.core.plugins import parts_of


@pytest.mark.parametrize(
    "parts",
    [
        ["half.py:Half", "fedadam"],
        ["fedadam", "half.py:Half"],
        ["half.py:Half", "trimmed-mean", "half.py:Other"],
        ["a+b.py:Half"],
    ],
)
def test_a_users_file_may_stand_anywhere(parts, tmp_path):
    for name in ("half.py", "a+b.py"):
        (tmp_path / name).touch()
    assert parts_of("+".join(parts), tmp_path) == parts
