"""`statistics`: noisy means, spreads and counts, from files here or from real sites."""

import hashlib
import secrets
import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import tomli_w

from unskew.analyses.statistics.bounds import columns_to_measure, read_bounds
from unskew.analyses.statistics.estimates import Statistics, measured_codebook, statistics_of
from unskew.analyses.statistics.statement import statement_of
from unskew.api.arguments import Arguments, PathLike, gather
from unskew.api.launch import stoppable
from unskew.core import extras
from unskew.core.codec import encode
from unskew.core.errors import InputError
from unskew.core.files import write_atomic, write_json
from unskew.core.tree import Tree
from unskew.data.read_options import ReadOptions
from unskew.data.schema.schema import Schema
from unskew.data.splits.groups import with_groups_by_site
from unskew.data.splits.holdout import federate, split_site
from unskew.options.run import Options
from unskew.options.statistics import StatisticsConfig, statistics_config
from unskew.privacy.protections import Protections
from unskew.queries.base import DataSpec, Sites
from unskew.queries.noisy_statistics import ALL_ROWS, NoisyStatistics
from unskew.queries.schema.agree import agree_on_schema
from unskew.report.statistics import statistics_tables
from unskew.runs.files import folders
from unskew.runs.files.names import STATEMENT
from unskew.runs.inputs import Inputs
from unskew.runs.privacy import masking
from unskew.runs.privacy.coverage import DELTA
from unskew.runs.progress import Progress
from unskew.transport.local import LocalSites

FILE, SCHEMA, RECORD = "statistics.json", "schema.toml", "release.json"


@dataclass(frozen=True)
class StatisticsResult:
    folder: Path
    summary: Statistics

    def __str__(self) -> str:
        spent = f"Each site spent ε = {self.summary.epsilon:g}: {self.folder / STATEMENT}"
        use = f"To train with these scales: --schema {shlex.quote(str(self.folder / SCHEMA))}"
        return "\n\n".join([*map(str, statistics_tables(self.summary)), f"{spent}\n{use}"])


def statistics(config: PathLike | None = None, *, quiet: bool = False, **options: Any) -> Any:
    """The options are those of `unskew statistics`. With `certs`, the sites are real."""
    if options.get("epsilon") is None:  # a config file's is that of its runs
        raise InputError("Give --epsilon: what each site is to spend on these statistics.")
    given, progress = gather(config, options, "statistics"), Progress(quiet)
    if (settings := statistics_config(given.values)).mailbox:
        extras.require("sites", "--mailbox")
        from unskew.api.by_files import with_mailbox

        return with_mailbox(settings, given, progress, partial(_measure, settings, progress))
    return _measure(settings, progress, given)


def _measure(settings: StatisticsConfig, progress: Progress, given: Arguments) -> StatisticsResult:
    out = given.out
    assert settings.schema and settings.epsilon
    extras.require("privacy", "unskew statistics")
    codebook, public = read_bounds(Path(settings.schema))
    _check_free(out, settings.mailbox)
    connect = _simulated if settings.certs is None else _real
    with connect(settings, given, public, progress) as (sites, names, rules), folders.claimed(out):
        reading = ReadOptions.of(settings.model_dump())
        agreement = agree_on_schema(sites, reading, saved=public)
        columns = columns_to_measure(codebook, agreement.schema)
        query = NoisyStatistics(columns, settings.epsilon, settings.delta or DELTA)
        unit, is_simulated = "group" if settings.group else "row", settings.certs is None
        _check_free(out, settings.mailbox)
        if not is_simulated:
            query = replace(query, name=_release_name(out / RECORD, (reading, query)))
        found = statistics_of(query, sites.ask(query), names, unit, rules.masks)
        write_atomic(out / STATEMENT, statement_of(query, names, unit, rules, is_simulated))
        write_atomic(out / SCHEMA, tomli_w.dumps(measured_codebook(codebook, found)))
        write_json(out / FILE, found.model_dump())
    return StatisticsResult(out, found)


@contextmanager
def _simulated(
    settings: StatisticsConfig, given: Arguments, public: Schema, progress: Progress
) -> Iterator[tuple[Sites, list[str], Protections]]:
    """Each site of the data adds its own noise, as a real one would."""
    if "data" not in given.values:
        raise InputError("Give --data the sites' files or, for real sites, --certs.")
    dataset = with_groups_by_site(Inputs(_options(settings), given.objects).dataset)
    rows, site = {dataset.name: np.arange(len(dataset.train))}, dataset.train.site
    if site is not None:
        rows = {name: np.flatnonzero(site == n) for n, name in enumerate(dataset.sites)}
    masking.check_cohort(_options(settings), len(rows))
    splits = {name: split_site(dataset, name, ALL_ROWS, own) for name, own in rows.items()}
    sites = LocalSites(splits)
    agreement = agree_on_schema(sites, dataset.reading, saved=public)
    for note in federate(list(splits.values()), agreement).notes:
        progress.warn(note)
    yield sites, list(splits), Protections(masks=bool(settings.secure_aggregation), noise=True)


@contextmanager
def _real(
    settings: StatisticsConfig, given: Arguments, public: Schema, progress: Progress
) -> Iterator[tuple[Sites, list[str], Protections]]:
    extras.require("sites", "--certs")
    from unskew.deployment.coordinator.connect import connected
    from unskew.deployment.coordinator.coordinator import Coordinator
    from unskew.deployment.coordinator.serve import without_simulation
    from unskew.deployment.plans.plan import plan_of

    settings = statistics_config(without_simulation(given.values, progress))
    with (
        stoppable(given.out) as stop,
        connected(settings, plan_of(settings), given.out, stop, progress) as link,
    ):
        coordinator = Coordinator(link, _options(settings))
        spec = DataSpec(ReadOptions.of(settings.model_dump()), ALL_ROWS, codebook=public)
        yield coordinator.about(spec), coordinator.names, coordinator.rules


def _options(settings: StatisticsConfig) -> Options:
    given = settings.model_dump(include={*Options.model_fields}, exclude_unset=True)
    return Options.of(given | {"min_cell": 0})  # each site judges the noise by its own


def _release_name(record: Path, asked: Tree) -> str:
    """Name the release and store that, so that after a crash the sites repeat it for free."""
    from unskew.deployment.coordinator.prepare import FORMAT, run_name

    stem = run_name(record) or f"statistics-{secrets.token_hex(4)}"
    write_json(record, {"format": FORMAT, "run": stem})
    return f"{stem}-{hashlib.sha256(encode(asked)).hexdigest()[:8]}"


def _check_free(out: Path, mailbox: str | None) -> None:
    if mailbox and folders.has_journal(out):
        return
    if (out / FILE).exists():
        raise InputError(
            f"{out} already holds statistics, and new ones would spend more. Use its {SCHEMA}, or "
            "choose another --out."
        )
    if not (out / RECORD).exists():
        folders.earlier_work(out, "statistics")
