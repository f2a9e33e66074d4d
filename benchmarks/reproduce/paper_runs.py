"""What the papers' experiments share: their command lines, run side by side, and their results.

A script that is started again resumes its runs. Any flag that it does not know, such as
`--copy PATH`, is added to every run's command line.
"""

import argparse
import json
import re
import traceback
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path

import loky

import unskew
from unskew.cli.papers.translation import translate

PUBLISHED = Path(__file__).parent / "results"
CURVES = ("round", "test_accuracy", "validation_accuracy", "gradient_samples", "round_trips")


@dataclass
class Result:
    """A run that has ended. Each of its `curves` has a value for every round that was scored."""

    name: str
    command: str
    status: str
    mean_site_accuracy: float | None
    curves: dict[str, list[float]]

    @property
    def is_finished(self):
        return self.status == "finished"


class Experiment:
    """The runs of one paper's script, with the choices from that script's command line."""

    def __init__(self, paper, about, methods, seeds=3, full_size=None):
        """`full_size` describes the longer experiment that the script offers, if it has one."""
        parser = argparse.ArgumentParser(description=about, allow_abbrev=False)
        parser.add_argument("--methods", nargs="+", default=methods, choices=methods)
        parser.add_argument("--seeds", type=int, default=seeds, help="how many")
        parser.add_argument("--processes", type=int, default=1, help="runs at a time")
        parser.add_argument("--out", type=Path)
        parser.set_defaults(full_size=False)
        if full_size:
            parser.add_argument("--full-size", action="store_true", help=full_size)
        parser.add_argument("--tables-only", action="store_true", help="of the runs that ended")
        parser.add_argument(
            "--write",
            action="store_true",
            help="add the runs to the published results, and put those in the manual",
        )
        self._options, self._extra_flags = parser.parse_known_args()
        self.paper, self.is_full_size = paper, self._options.full_size
        self.name = f"{paper}-full" if self.is_full_size else paper  # of its files and its table
        self._file = PUBLISHED / f"{self.name}.jsonl"
        self._out = self._options.out or Path(f"runs/paper-{self.name}")
        self.methods, self.seeds = self._options.methods, range(self._options.seeds)
        self.writes = self._options.write

    def train(self, commands):
        """Run each command line, and return by the same keys the results of those that ended."""
        names = {key: re.sub(r"[^a-zA-Z0-9.]+", "-", "-".join(map(str, key))) for key in commands}
        if not self._options.tables_only:
            folders = [self._out / name for name in names.values()]
            train = partial(_train, self.paper, self._extra_flags)
            pool = loky.ProcessPoolExecutor(self._options.processes)
            try:
                list(pool.map(train, commands.values(), folders))  # raises if a process was killed
            finally:
                pool.shutdown(kill_workers=True)  # after Ctrl-C they would start the queued runs
        found = (_result(self._out / name, commands[key]) for key, name in names.items())
        results = {result.name: result for result in found if result}
        if self.writes:
            results = self._added_to_published(results)
        return {key: results[name] for key, name in names.items() if name in results}

    def _added_to_published(self, results):
        lines = self._file.read_text().splitlines() if self._file.exists() else []
        earlier = (Result(**json.loads(line)) for line in lines)
        results = {result.name: result for result in earlier} | results
        texts = (json.dumps(asdict(results[name]), separators=",:") for name in sorted(results))
        self._file.write_text("".join(f"{text}\n" for text in texts))
        return results


def _train(paper, extra_flags, command, folder):
    try:
        options = translate(paper, ["--workers", "1", *command.split(), *extra_flags]).options
        result = unskew.run(**options, out=folder, quiet=True)
        print(f"{folder}: {result.status} after {result.summary.seconds:.0f} s", flush=True)
    except Exception:  # the other runs are still worth having
        print(f"{folder}: {traceback.format_exc()}", flush=True)


def _result(folder, command):
    """Return what the run in `folder` gave, or None if it has not ended."""
    if not (folder / "summary.json").exists():
        return None
    run = unskew.read(folder)
    if run.status not in ("finished", "diverged"):
        return None
    scored = [line for line in run.metrics if line.get("test_accuracy") is not None]
    curves = {
        name: [round(line[name], 4) for line in scored]
        for name in CURVES
        if all(line.get(name) is not None for line in scored)
    }
    curves["bytes"] = [line["bytes_up"] + line["bytes_down"] for line in scored]
    return Result(folder.name, command, run.status, run.summary.mean_site_accuracy, curves)
