"""Training one method once, without a run's report and files, and keeping its scores."""

import json
import time
from contextlib import closing
from dataclasses import asdict
from pathlib import Path
from tempfile import TemporaryDirectory

from unskew.api.arguments import gather
from unskew.core.streams import globals_restored
from unskew.options.run import RunConfig
from unskew.runs.files.metrics import last_line
from unskew.runs.inputs import Inputs
from unskew.runs.loop import Loop
from unskew.runs.prepare import PreparedRun
from unskew.runs.progress import Progress
from unskew.runs.resolve import resolve_run
from unskew.runs.scoring.divergence import reject_blown_up
from unskew.runs.scoring.last_rounds import last_rounds_of
from unskew.runs.simulation import SimulatedSites


class Trials:
    """The runs of one condition. Each is a line of `file`, and is not trained again."""

    def __init__(self, options: dict, file: Path) -> None:
        given = gather(None, options, "run")
        self._values, self._file = given.values, file
        self._inputs = Inputs(RunConfig.of(given.values), given.objects)
        self._sites: dict[int, SimulatedSites] = {}
        self.done = read(file)

    def __call__(self, method: str, param: dict, seed: int) -> dict:
        asked = {"method": method, "param": param, "seed": seed}
        for trial in self.done:
            if asked.items() <= trial.items():
                return trial
        began = time.process_time()
        sites = self._sites.setdefault(seed, SimulatedSites(self._inputs))
        config = resolve_run(RunConfig.of(self._values | asked), self._inputs)
        with TemporaryDirectory() as folder:
            trial = asked | _trained(sites.prepare(config), Path(folder))
        trial["cpu_seconds"] = round(time.process_time() - began, 3)
        with self._file.open("a") as lines:
            lines.write(json.dumps(trial) + "\n")
        self.done.append(trial)
        return trial


def read(file: Path) -> list[dict]:
    return list(map(json.loads, file.read_text().splitlines())) if file.exists() else []


def _trained(prepared: PreparedRun, folder: Path) -> dict:
    """The scores that `compare` would rank this run by. One that diverged has none."""
    engine, method = prepared.engine(), prepared.method
    loop = Loop(prepared, engine, folder, Progress(quiet=True))
    with closing(engine.store), globals_restored(engine.device), engine.running():
        loop.train("")
        reject_blown_up(loop.position, prepared, engine, folder)
        if loop.position.divergence:
            return {"diverged": str(loop.position.divergence)}
        model = method.global_model(loop.position.state)
        sites = engine.evaluate(model, method.personal, "test", True).sites
    last, final = last_rounds_of(prepared, folder), last_line(folder)
    return {
        "validation": last.validation["accuracy"] if last else final["validation_accuracy"],
        "accuracy": last.test["accuracy"] if last else final["test_accuracy"],
        "worst_site": min(site["accuracy"] for site in sites if site.rows),
        **asdict(engine.cost),
    }
