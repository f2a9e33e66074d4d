"""What the CIFAR-10 reproductions share: the papers' command lines, run side by side.

A script that is started again resumes its runs. Any flag that it does not know, such as
`--precision bf16`, is added to every run's command line.
"""

import argparse
import multiprocessing
import re
import traceback
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import unskew
from unskew.cli.papers.translation import translate


class Experiment:
    """The runs of one paper's script, with the choices from that script's command line."""

    def __init__(self, paper, about, methods):
        parser = argparse.ArgumentParser(description=about, allow_abbrev=False)
        parser.add_argument("--methods", nargs="+", default=methods, choices=methods)
        parser.add_argument("--seeds", type=int, default=3, help="how many")
        parser.add_argument("--processes", type=int, default=1, help="runs at a time")
        parser.add_argument("--out", type=Path, default=Path(f"runs/{paper}-cifar10"))
        parser.add_argument("--tables-only", action="store_true", help="of the runs that ended")
        self._paper = paper
        self._options, self._extra_flags = parser.parse_known_args()
        self.methods, self.seeds = self._options.methods, range(self._options.seeds)

    def train(self, commands):
        """Run each command line, and return by the same keys the results of those that ended."""
        folders = {key: self._options.out / _folder_name(key) for key in commands}
        if not self._options.tables_only:
            spawn = multiprocessing.get_context("spawn")  # CUDA does not survive a fork
            with ProcessPoolExecutor(self._options.processes, spawn) as pool:
                for key, command in commands.items():
                    flags = [*command.split(), *self._extra_flags]
                    pool.submit(_train, self._paper, flags, folders[key])
        begun = {key: path for key, path in folders.items() if (path / "summary.json").exists()}
        results = {key: unskew.read(path) for key, path in begun.items()}
        return {key: run for key, run in results.items() if run.status in ("finished", "diverged")}


def _train(paper, flags, folder):
    try:
        options = translate(paper, ["--dataset", "cifar10", "--workers", "1", *flags]).options
        result = unskew.run(**options, out=folder, quiet=True)
        print(f"{folder}: {result.status} after {result.summary.seconds:.0f} s", flush=True)
    except Exception:  # the other runs are still worth having
        print(f"{folder}: {traceback.format_exc()}", flush=True)


def _folder_name(key):
    return re.sub(r"[^a-zA-Z0-9.]+", "-", "-".join(map(str, key)))
