"""Connecting to the real sites of `describe` and `estimate`, or to a rehearsal's."""

import operator
from collections.abc import Iterator
from contextlib import contextmanager
from functools import reduce
from pathlib import Path

from unskew.analyses.consortium import Consortium
from unskew.core.stop import StopRequest
from unskew.data.read_options import Unlabelled
from unskew.data.splits.holdout_options import Holdout
from unskew.deployment.coordinator.connect import connected
from unskew.deployment.coordinator.coordinator import Coordinator
from unskew.deployment.coordinator.rehearsal import Rehearsal
from unskew.deployment.plans.plan import plan_of
from unskew.options.analyses import AnalysisConfig
from unskew.options.run import Options
from unskew.queries.base import DataSpec
from unskew.runs.progress import Progress

EVERY_ROW = Holdout(test_fraction=0)


@contextmanager
def real_sites(
    config: AnalysisConfig,
    options: Options,
    reading: Unlabelled,
    out: Path,
    progress: Progress,
    stop: StopRequest,
    is_rehearsal: bool,
) -> Iterator[Consortium]:
    """Reach the sites. A rehearsal first starts a process on this machine for each site's file."""
    if is_rehearsal:
        rehearsal = Rehearsal.of_analyses(options, out)
        reached = rehearsal.running(options, plan_of(config), stop, progress)
    else:
        reached = connected(config, plan_of(config), out, stop, progress)
    with reached as link:
        coordinator = Coordinator(link, options)
        sites = coordinator.about(DataSpec(reading, EVERY_ROW, min_cell=options.min_cell))
        strictest = reduce(operator.or_, coordinator.terms, coordinator.rules)
        yield Consortium(sites, coordinator.names, strictest, by_files=bool(options.mailbox))
