"""The cache of compiled kernels, and the compiler that UNSKEW_CC names."""

import hashlib
import os
import shutil

import pytest

from unskew.executors.batched.native import compiler

needs_cc = pytest.mark.skipif(
    os.name != "posix" or not (shutil.which("cc") or os.environ.get("CI")),
    reason="needs a C compiler",
)


@pytest.fixture
def build(tmp_path, monkeypatch):
    """Build a one-line kernel, as a new process would, with the cache in the folder given."""
    (tmp_path / "answer.c").write_text("int answer(void) { return 42; }")
    monkeypatch.setattr(compiler, "HERE", tmp_path)
    monkeypatch.setitem(compiler.INSTRUCTIONS, "any", ())

    def build_into(cache, command="cc"):
        monkeypatch.setattr(compiler.platformdirs, "user_cache_dir", lambda name: cache)
        return compiler.build.__wrapped__("answer", (), command, "any")

    return build_into


@needs_cc
@pytest.mark.parametrize("damage", ["empty", "cut short", "for another machine"])
def test_a_cached_kernel_that_will_not_load_is_rebuilt_once(damage, build, tmp_path, monkeypatch):
    build(tmp_path / "first")
    (library,) = (tmp_path / "first/kernels").iterdir()
    name, content = library.name, library.read_bytes()
    if damage == "for another machine":
        content = b"whole, but not for this loader"
        name = f"{name.partition('-')[0]}-{hashlib.sha256(content).hexdigest()[:24]}.so"
    else:
        content = content[: 0 if damage == "empty" else 2000]
    (tmp_path / "second/kernels").mkdir(parents=True)  # this process has the first one loaded
    (tmp_path / "second/kernels" / name).write_bytes(content)
    assert build(tmp_path / "second").answer() == 42
    monkeypatch.setenv("PATH", "")  # no compiler is left
    assert build(tmp_path / "second").answer() == 42


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (r"C:\msys64\ucrt64\bin\gcc.exe", [r"C:\msys64\ucrt64\bin\gcc.exe"]),
        (r"\\server\tools\zig.exe cc", [r"\\server\tools\zig.exe", "cc"]),
        (
            r'"C:\Program Files\LLVM\clang.exe" -I"C:\my headers\"',
            [r"C:\Program Files\LLVM\clang.exe", "-IC:\\my headers\\"],
        ),
        ("ccache '/opt/c#/my cc' -DA#B", ["ccache", "/opt/c#/my cc", "-DA#B"]),
    ],
)
def test_a_compilers_command_keeps_its_backslashes(text, words):
    assert compiler.command_words(text) == words


@needs_cc
def test_a_compilers_path_needs_no_quotes(build, tmp_path):
    program = tmp_path / "O'Brien's tools\\cc"
    program.write_text('#!/bin/sh\nexec cc "$@"\n')
    program.chmod(0o700)
    assert build(tmp_path, str(program)).answer() == 42


def test_an_open_quotation_is_a_reason_and_no_crash(build, tmp_path):
    assert "not closed" in build(tmp_path, '"cc')
