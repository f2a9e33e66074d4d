"""The loops of docs/papers.md take days, so their commands are only parsed."""

import re
import subprocess
from pathlib import Path

from unskew.cli.papers.catalogue import PAPERS
from unskew.cli.papers.translation import translate
from unskew.data.readers.known.catalogue import KNOWN

PAGE = Path(__file__).parents[2] / "docs/papers.md"


def test_every_full_size_command_parses_and_has_its_own_folder():
    loops = re.findall(r"^```bash\n(.*?)^```", PAGE.read_text(), re.MULTILINE | re.DOTALL)
    script = "\n".join(['unskew() { echo "${@:2}"; }', *loops])
    printed = subprocess.check_output(["bash", "-euc", script], text=True)
    commands = [line.split() for line in printed.splitlines()]
    runs = [translate(name, words) for name, *words in commands]
    assert {words[0] for words in commands} == set(PAPERS)
    assert {run.options["data"][0] for run in runs} <= set(KNOWN)
    assert len({run.out for run in runs}) == len(runs)
