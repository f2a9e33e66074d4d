"""Where a comparison's runs train."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from unskew.core.errors import Interrupted
from unskew.core.stopping import StopRequest
from unskew.federation.server import Federation
from unskew.skew.diagnosis.diagnosing import skews_of
from unskew.skew.diagnosis.findings import Skews
from unskew.study.comparison.gains import Gain
from unskew.study.comparison.verdicts import Pairing, gains_in
from unskew.study.diagnosing import surveying
from unskew.study.options.run import RunConfig
from unskew.study.progress import Progress
from unskew.study.running import Publish, earlier_run, execute
from unskew.study.staging import Stager
from unskew.study.summary import PlannedRun, RunSummary


class Backend:
    """Here, one run after another. Their predictions lie in their folders."""

    def __init__(self, stage: Stager) -> None:
        self.stage = stage

    def check(self, run: PlannedRun, folder: Path) -> RunSummary | None:
        """Refuse a run that could not start, and return what the comparison holds of it."""
        return earlier_run(self.stage.prepare(RunConfig.of(run.config)), folder / run.folder)

    def train(
        self,
        runs: Sequence[PlannedRun],
        folder: Path,
        progress: Progress,
        stop: StopRequest,
        publish: Publish,
    ) -> Iterator[tuple[PlannedRun, RunSummary]]:
        """Yield each run as it ends, in any order, or raise `Interrupted`."""
        for run in runs:
            if stop.made:
                raise Interrupted
            staged = self.stage.prepare(RunConfig.of(run.config))
            yield run, execute(staged, folder / run.folder, progress, stop, publish)

    def gains(self, folder: Path, pairing: Pairing, sites: int) -> Sequence[Gain | None]:
        """Each site's answer, in site order."""
        return gains_in(folder, pairing, sites)

    def skews(self, run: PlannedRun) -> Skews | None:
        """How the sites of this run differ. Elsewhere than here, that is `diagnose`'s to ask."""
        if run.config["engine"] not in ("auto", "serial") or run.config["clients"] < 2:
            return None
        with surveying(self.stage.prepare(RunConfig.of(run.config))) as engine:
            return skews_of(Federation(engine))
