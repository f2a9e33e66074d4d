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
from unskew.deployment.coordinator.link import Link
from unskew.deployment.coordinator.rehearsal import Rehearsal
from unskew.deployment.plans.plan import plan_of
from unskew.options.analyses import AnalysisConfig
from unskew.options.run import Options
from unskew.queries.base import DataSpec
from unskew.runs.progress import Progress

EVERY_ROW = Holdout(test_fraction=0)


@contextmanager
def served_sites(
    config: AnalysisConfig,
    options: Options,
    reading: Unlabelled,
    out: Path,
    progress: Progress,
    stop: StopRequest,
) -> Iterator[Consortium]:
    """Listen for sites that run elsewhere."""
    with connected(config, plan_of(config), out, stop, progress) as link:
        yield _consortium(link, options, reading)


@contextmanager
def rehearsed_sites(
    config: AnalysisConfig,
    options: Options,
    reading: Unlabelled,
    out: Path,
    progress: Progress,
    stop: StopRequest,
) -> Iterator[Consortium]:
    """Start a process for each site's file on this machine, and listen for them."""
    rehearsal = Rehearsal.of_analyses(options, out)
    with rehearsal.running(options, plan_of(config), stop, progress) as link:
        yield _consortium(link, options, reading)


def _consortium(link: Link, options: Options, reading: Unlabelled) -> Consortium:
    coordinator = Coordinator(link, options)
    sites = coordinator.about(DataSpec(reading, EVERY_ROW, min_cell=options.min_cell))
    strictest = reduce(operator.or_, coordinator.terms, coordinator.rules)
    return Consortium(sites, coordinator.names, strictest, by_files=bool(options.mailbox))
