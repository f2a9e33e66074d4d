"""Setting up runs whose sites are real. They go through the same loop as simulated ones."""

import secrets
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from unskew.core.codec import encode
from unskew.core.errors import InputError, listed
from unskew.core.files import read_json, write_json
from unskew.core.plugins import parts_of
from unskew.core.runtime import Runtime
from unskew.core.tree import payload_bytes
from unskew.deployment.coordinator.coordinator import Coordinator, Surveyed
from unskew.deployment.coordinator.engine import Ledger, RemoteEngine
from unskew.deployment.coordinator.masked_engine import MaskedEngine
from unskew.deployment.setup_messages import (
    DIAGNOSE,
    OWN,
    SHARED_OPTIONS,
    DataSpec,
    RunSetup,
    digest_of,
)
from unskew.deployment.tasks import tasks_in, tasks_of
from unskew.deployment.wire.server import DEFAULT_LIMIT
from unskew.experiment import folders, private, secure
from unskew.experiment.dataset_info import DatasetInfo, cost_of
from unskew.experiment.inputs import DataOutline, Inputs, label_of
from unskew.experiment.options.files import check_format
from unskew.experiment.options.run import Options, RunConfig
from unskew.experiment.prepare import PreparedRun, RunSpec, checked, prepare_run
from unskew.federation.cost import Cost
from unskew.methods.catalogue import METHODS
from unskew.models.catalogue import MODELS
from unskew.skew.diagnosis import diagnose

FORMAT = 1
RECORD = "sites.json"
MODELS_IN_A_REPLY = 8


class RemoteInputs(Inputs):
    """Inputs at the coordinator, which knows the data only from site summaries."""

    def __init__(
        self,
        options: Options,
        objects: Mapping[str, Any],
        coordinator: Coordinator,
        data_spec: DataSpec,
    ) -> None:
        super().__init__(options, objects)
        secure.check_cohort(options, len(coordinator.names))
        self._coordinator, self._data_spec = coordinator, data_spec

    @cached_property
    def outline(self) -> DataOutline:
        surveyed = self._coordinator.survey(self._data_spec, self.init_schema)
        sites, totals = surveyed.sites, surveyed.summed_labels
        schema, has_test_set = sites[0].schema, any(site.has_test_set for site in sites)
        sizes = [site.train + site.validation + site.test * (not has_test_set) for site in sites]
        events = [  # under masks, each site is taken to have the classes' shares of all
            round(min(totals) * size / max(sum(totals), 1))
            if totals
            else round(min(n or 0 for n in site.label_counts) * size / site.train)
            for site, size in zip(sites, sizes, strict=True)
            if len(site.label_counts) == 2
        ]
        about = has_test_set, sites[0].augmentation, events
        return DataOutline(schema.shape, schema.outcome, sizes, *about)

    def _data_digests(self) -> dict[str, str]:
        return {}  # `RealSites` adds each site's own


class RealSites:
    def __init__(self, inputs: Inputs, coordinator: Coordinator, diagnosing: bool = False) -> None:
        self._inputs, self._coordinator, self._diagnosing = inputs, coordinator, diagnosing

    def prepare(self, config: RunConfig) -> PreparedRun:
        spec, coordinator = RunSpec.of(config, self._inputs), self._coordinator
        surveyed = coordinator.survey(DataSpec.of(config), self._inputs.init_schema)
        info = _info(coordinator.names, surveyed)
        strict = [name for name, least in zip(info.names, info.min_cells, strict=True) if least]
        kind = None if self._diagnosing else type(spec.method)
        if strict and (fault := secure.min_cell_fault(kind, bool(config.secure_aggregation))):
            raise InputError(f"{listed(strict)} would refuse {self._label(config)}, which {fault}")
        digests = {
            f"data of {n}": s.digest for n, s in zip(info.names, surveyed.sites, strict=True)
        }
        own = {role: digest for role, digest in spec.fingerprints.items() if role != "data"}
        spec = replace(spec, fingerprints=own | digests)
        prepared = prepare_run(spec, info, partial(self._engine, surveyed))
        if coordinator.options.min_sites and not spec.method.tolerates_absence:
            name = self._label(config)
            prepared.notes.append(f"{name} needs every site, whatever --min-sites says.")
        if spec.init is not None:  # otherwise each site makes the frozen weights itself
            frozen = payload_bytes(prepared.net.frozen_weights())
            info.schema_cost.bytes_down += frozen * len(info.names)
        return checked(prepared)

    def _engine(self, surveyed: Surveyed, prepared: PreparedRun, runtime: Runtime) -> RemoteEngine:
        config, method, options = prepared.config, prepared.method, self._coordinator.options
        path = runtime.folder and runtime.folder.parent / RECORD
        run = run_name(path) or f"{self._label(config)}-seed{config.seed}-{secrets.token_hex(4)}"

        def keep(ledger: Ledger | None = None) -> None:
            # They would tell how many sites took part.
            frames = None if prepared.context.hides_sites else ledger and ledger.frame_bytes
            if path is not None:
                write_json(path, {"format": FORMAT, "run": run, "frames": frames})

        keep()
        link = replace(self._coordinator.link, setup=encode(self._setup(run, prepared, surveyed)))
        model_bytes = payload_bytes(prepared.net.initial)
        link.server.limit = options.max_message or DEFAULT_LIMIT + MODELS_IN_A_REPLY * model_bytes
        tasks = tasks_in([diagnose.__name__]) if self._diagnosing else tasks_of(method)
        min_sites = options.min_sites if method.tolerates_absence else None
        engine = MaskedEngine if prepared.context.secure else RemoteEngine
        return engine(prepared.context, link, tasks, min_sites, runtime, keep)

    def _label(self, config: RunConfig) -> str:
        return DIAGNOSE if self._diagnosing else folders.file_names([label_of(config.method)])[0]

    def _setup(self, run: str, prepared: PreparedRun, surveyed: Surveyed) -> RunSetup:
        config, context, net = prepared.config, prepared.context, prepared.net
        options = {key: getattr(config, key) for key in SHARED_OPTIONS}
        model = config.model or ""
        method = "+".join(
            part if part in METHODS else OWN + label_of(part) for part in parts_of(config.method)
        )
        withheld = {} if config.init else net.frozen_weights()
        return RunSetup(
            run,
            DIAGNOSE if self._diagnosing else method,
            model if model in MODELS else OWN + label_of(model),
            options | {"rounds": context.rounds, "per_round": context.per_round},
            surveyed.request,
            [site.digest for site in surveyed.sites],
            prepared.info.names,
            prepared.info.train_sizes,
            {k: v for k, v in net.state_dict(net.initial).items() if k not in withheld},
            digest_of(net.frozen_weights()),
            self._coordinator.secret,
        )


def check_servable(options: Options, inputs: Inputs, methods: Sequence[str]) -> None:
    """Before any site is kept waiting, or has said anything."""
    for name in methods:
        if not inputs.method(name).at_real_sites():
            raise InputError(f"{label_of(name)} needs all the rows in one place. Leave it out.")
        secure.check_method(options, inputs.method(name), label_of(name))
        private.check_method(options, inputs.method(name), label_of(name))


def run_name(path: Path | None) -> str | None:
    if path is None or not path.exists():
        return None
    record = read_json(path, "record of the sites")
    check_format(record.get("format"), FORMAT, path)
    return record["run"]


def _info(names: list[str], surveyed: Surveyed) -> DatasetInfo:
    sites, agreement = surveyed.sites, surveyed.request.agreement
    cells = {name: site.min_cell for name, site in zip(names, sites, strict=True) if site.min_cell}
    withheld = (
        f"These sites withhold counts below their --min-cell, so totals and scores over the sites "
        f"may be partial: {listed((f'{name} ({least})' for name, least in cells.items()), 20)}."
    )
    keeping = [name for name, site in zip(names, sites, strict=True) if site.keeps_scores]
    kept = (
        f"These sites keep their scores under --require-noise, so the scores here lack their "
        f"rows: {listed(keeping, 20)}. Each has its own in its state folder."
    )
    notes = [*[withheld] * bool(cells), *[kept] * bool(keeping)]
    return DatasetInfo(
        names,
        sites[0].schema,
        [site.train for site in sites],
        [site.test for site in sites],
        [site.label_counts for site in sites],
        any(site.validation for site in sites),
        all(site.whole_numbers for site in sites),
        " and ".join(dict.fromkeys(site.test_origin for site in sites)),
        agreement.description if agreement else "",
        [*(agreement.warnings if agreement else ()), *notes],
        cost_of(agreement) if agreement else Cost(),
        min_cells=[site.min_cell for site in sites],
        hiding_labels=[name for name, site in zip(names, sites, strict=True) if site.hides_labels],
        summed_labels=surveyed.summed_labels,
        keeping_scores=keeping,
    )
