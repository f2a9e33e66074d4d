import json

import pytest

from unskew import InputError
from unskew.options.files import read_config

TEXT = 'rounds = 2\nper-round = 3\nmethod = "fedprox"\n[param]\nmu = 0.5\n'


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_files_as_editors_save_them(encoding, newline, tmp_path):
    (tmp_path / "c.toml").write_bytes(TEXT.replace("\n", newline).encode(encoding))
    expected = {"rounds": 2, "per_round": 3, "method": "fedprox", "param": {"mu": 0.5}}
    assert read_config(tmp_path / "c.toml") == expected


def test_flags_override_the_file(run, tmp_path):
    (tmp_path / "c.toml").write_text("steps = 4\n" + TEXT)
    config = run(config=tmp_path / "c.toml", rounds=1, epochs=2).summary.config
    assert [config[key] for key in ("rounds", "per_round", "steps", "param")] == [
        1,
        3,
        None,
        {"mu": 0.5},
    ]


def test_paths_start_from_the_files_folder(tmp_path):
    (tmp_path / "c.toml").write_text('data = ["digits", "a/b.npz"]\nmodel = "m.py:net"')
    values = read_config(tmp_path / "c.toml")
    assert values == {
        "data": ["digits", str(tmp_path / "a/b.npz")],
        "model": f"{tmp_path}/m.py:net",
    }


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("rounds = ", "not valid TOML.*line 1"),
        ("round = 3", "Did you mean 'rounds'"),
        ("rounds = 0", "'rounds' cannot be 0"),
        ("rounds = true", "'rounds' cannot be True"),
        ("lr = nan", "'lr' cannot be nan"),
        ("format = 3", "Upgrade"),
        ("per_round = 11", "exceeds the 10 clients"),
        ('data = "digit"', "Did you mean 'digits'"),
        ('param = "mu"', "KEY=VALUE"),
    ],
)
def test_bad_configs(text, message, run, tmp_path):
    (tmp_path / "c.toml").write_text(text + "\n")
    with pytest.raises(InputError, match=message):
        run(config=tmp_path / "c.toml")


@pytest.mark.parametrize(
    ("schedule", "message"),
    [
        ([[0], [10]], "client 10.*0 to 9"),
        ([[0], [1, 1]], "Round 2"),
        ([[0], []], "Round 2"),
        ({"a": 1}, "Write it like"),
        ([[0]], "has 1 rounds, not 2"),
    ],
)
def test_bad_schedules(schedule, message, run, tmp_path):
    (tmp_path / "s.json").write_text(json.dumps(schedule))
    with pytest.raises(InputError, match=message):
        run(schedule=tmp_path / "s.json", rounds=2)


FIRST_RELEASE = {"converge": False, "replay": False, "preload": True}


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("secure_aggregation = false", {"secure_aggregation": False}),
        ("format = 2\nsecure_aggregation = false", {"secure_aggregation": False}),
        ("format = 1\ndefaults = 2\nsecure_aggregation = false", {}),
        ("format = 1\ndefaults = 2\nsecure_aggregation = true", {"secure_aggregation": True}),
        ("format = 1\ndefaults = 1\nconverge = true", FIRST_RELEASE | {"converge": True}),
        (
            'format = 1\nmethods = ["local", "fedcollab"]\n[param]\nC = 2',
            FIRST_RELEASE
            | {"methods": ["local", "fedcollab"], "folds": 1, "baseline": "local"}
            | {"plain_verdicts": True, "param": {"fedcollab.margin": 0, "C": 2}},
        ),
    ],
)
def test_an_earlier_releases_config_is_read_as_explicit_options(text, options, tmp_path):
    (tmp_path / "c.toml").write_text(text)
    assert read_config(tmp_path / "c.toml") == options
