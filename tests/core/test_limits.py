"""Deep or huge TOML and JSON are refused by name, and a message stays short whatever it quotes."""

import tomllib

import numpy as np
import pytest
import safetensors.numpy

from unskew import InputError
from unskew.core import codec
from unskew.core.errors import listed
from unskew.core.nesting import MOST_LEVELS, check_nesting
from unskew.core.notes import Note
from unskew.data.schema.codebook import read_codebook
from unskew.options.files import read_config
from unskew.options.run import RunConfig
from unskew.runs.files.frozen_file import with_frozen
from unskew.runs.files.model_file import read_model
from unskew.runs.inputs import Inputs

NEST = "[" * 5000 + "]" * 5000


def read_schedule(path):
    return Inputs(RunConfig.of({"schedule": str(path)}), {}).schedule


@pytest.mark.parametrize("read", [read_config, read_codebook])
@pytest.mark.parametrize(
    "text",
    [
        f"a = {NEST}",
        "a = " + "{a = " * 40 + "1" + "}" * 40,
        "a." * 30_000 + "b = 1",
        "[" + "\"a\" . 'b' . " * 20 + "c]",
        f'a = ["""\n"""", \'\'\'#\'\'\'\', "\\\\", {NEST}]',
    ],
    ids=["arrays", "tables", "a dotted key", "a table's name", "after strings"],
)
def test_deep_toml(tmp_path, read, text):
    (tmp_path / "a.toml").write_text(text)
    with pytest.raises(InputError, match=r"a\.toml is nested too deeply: the limit is 32"):
        read(tmp_path / "a.toml")


@pytest.mark.parametrize("read", [read_schedule, read_codebook])
def test_deep_json(tmp_path, read):
    (tmp_path / "a.json").write_text(NEST)
    with pytest.raises(InputError, match=r"a\.json is nested too deeply"):
        read(tmp_path / "a.json")


def test_brackets_and_dots_in_strings_and_comments_are_no_nesting():
    words, nest = "[{a.b." * 99, "[" * MOST_LEVELS + "]" * MOST_LEVELS
    text = (
        f"# it's {words}\na = \"\\\"{words}\"\nb = '{words}'\nc = '''\n'{words}'''\n"
        f'd = """\n""{words}"""\ne = {[0.5] * 99}\nf = {nest}'
    )
    assert len(tomllib.loads(text)) == 6
    check_nesting(text, "It")
    with pytest.raises(InputError):
        check_nesting(text.replace(nest, f"[{nest}]"), "It")


@pytest.mark.parametrize(
    ("read", "name"),
    [(read_config, "a.toml"), (read_codebook, "a.json"), (read_schedule, "a.json")],
)
def test_a_huge_file_is_refused_unread(tmp_path, read, name):
    with (tmp_path / name).open("wb") as file:
        file.truncate(2**31)
    with pytest.raises(InputError, match=f"{name} has 2,147,483,648 bytes, and the limit is"):
        read(tmp_path / name)


@pytest.mark.parametrize(("read", "start"), [(read_config, "seed = "), (read_schedule, "")])
def test_a_number_of_endless_digits(tmp_path, read, start):
    (tmp_path / "a").write_text(start + "1" * 5000)
    with pytest.raises(InputError, match="is not valid"):
        read(tmp_path / "a")


@pytest.mark.parametrize("read", [read_config, read_codebook])
@pytest.mark.parametrize("text", ["", "\ufeff\n \n", "# rounds = 3\n"])
def test_an_empty_file_is_refused(tmp_path, read, text):
    (tmp_path / "a.toml").write_text(text, encoding="utf-8")
    with pytest.raises(InputError, match=r"a\.toml is empty"):
        read(tmp_path / "a.toml")


def test_a_file_pasted_with_its_markdown_fence(tmp_path):
    (tmp_path / "a.toml").write_text("```toml\nrounds = 3\n```\n")
    with pytest.raises(InputError, match="begins with Markdown's"):
        read_config(tmp_path / "a.toml")


def test_a_schedule_may_write_whole_numbers_with_a_point(tmp_path):
    (tmp_path / "a.json").write_text("[[0.0, 2], [1.0]]")
    assert repr(read_schedule(tmp_path / "a.json")) == "[[0, 2], [1]]"


@pytest.mark.parametrize("read", [read_model, with_frozen])
@pytest.mark.parametrize(
    ("about", "said"), [(NEST, "nested too deeply"), ("[", "damaged")], ids=[1, 2]
)
def test_a_models_metadata(tmp_path, read, about, said):
    safetensors.numpy.save_file({"w": np.zeros(1)}, tmp_path / "a.safetensors", {"unskew": about})
    with pytest.raises(InputError, match=f"a.safetensors is {said}"):
        read(tmp_path / "a.safetensors")


@pytest.mark.parametrize("levels", [101, 50_000])
def test_a_deep_message(levels):
    root = '["list",[' * levels + "]]" * levels
    header = f'{{"format":{codec.FORMAT},"root":{root}}}'.encode()
    with pytest.raises(InputError, match="nested too deeply: the limit is 100"):
        codec.decode(safetensors.numpy.save({"tree": np.frombuffer(header, np.uint8)}))


@pytest.mark.parametrize("message", [lambda text: str(InputError(text)), Note])
@pytest.mark.parametrize("cell", ["x" * 10**5, "a b " * 10**4, "it's " * 10**4], ids=[1, 2, 3])
def test_a_message_keeps_its_cause_and_its_fix(message, cell):
    shown = message(f"Row 5 has '{cell}'. Add --missing '{cell}' to mend it.")
    assert len(shown) < 2000 and shown.startswith("Row 5 has '") and shown.endswith("to mend it.")
    assert "'" in cell or "Add --missing" in shown
    assert len(listed([cell, "b"])) < 600
    assert message("It has '\x1b[2Ja'.\nMend it.") == "It has ' [2Ja'.\nMend it."


@pytest.mark.parametrize("text", ["{}", '{"columns": {"age": {"mean": null, "deviation": 9}}}'])
def test_a_codebook_gets_no_scale_that_it_does_not_state(tmp_path, text):
    (tmp_path / "a.json").write_text(text)
    with pytest.raises(InputError, match="a.json is wrong"):
        read_codebook(tmp_path / "a.json")
