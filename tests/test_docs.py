"""The manual's `sh` and `python` blocks run as they stand, and its links and lists are true."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

import unskew
from tests.processes import FORKS, run_python
from unskew.methods.catalogue import METHODS

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def blocks(page):
    return re.findall(r"^```(sh|python)\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def steps_of(language, code):
    """As Python, or None for a block that needs a shell. Each new interpreter costs seconds."""
    if language == "python":
        return [code]
    lines = code.replace("\\\n", " ").strip().splitlines()
    if not all(line.startswith("unskew ") and not set(line) & set("&|<>$*;") for line in lines):
        return None
    calls = (shlex.split(line, comments=True) for line in lines)
    return [
        f"import sys, unskew.cli.main as cli; sys.argv = {words}; cli.main()" for words in calls
    ]


@pytest.mark.parametrize("page", list(filter(blocks, PAGES)), ids=lambda page: page.stem)
def test_the_examples_run(page, tmp_path):
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    for language, code in blocks(page):
        if (steps := steps_of(language, code)) is None:
            subprocess.run(
                ["bash", "-euc", code], cwd=tmp_path, env=os.environ | {"PATH": path}, check=True
            )
        for step in steps or []:
            (process := FORKS.Process(target=run_python, args=(step, tmp_path))).start()
            process.join()
            assert process.exitcode == 0, step


def test_links_lead_somewhere_and_the_readme_lists_every_page():
    linked = {}
    for page in PAGES:
        targets = re.findall(r"\]\((?!http)([^)#]+)[^)]*\)", page.read_text())
        linked[page] = {(page.parent / target).resolve() for target in targets}
        assert not [target for target in linked[page] if not target.exists()], page
    assert set(PAGES[1:]) <= linked[PAGES[0]]


def test_every_public_name_and_method_is_in_the_manual():
    api = (ROOT / "docs/api.md").read_text()
    assert not [name for name in unskew.__all__ if not re.search(rf"`{name}[`(]", api)]
    manual = "".join(page.read_text() for page in PAGES)
    assert not [name for name in METHODS if f"`{name}`" not in manual]
