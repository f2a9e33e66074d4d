"""Setting up runs whose sites are real. They go through the same loop as simulated ones."""

import secrets
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch

from unskew.core.codec import encode
from unskew.core.errors import InputError
from unskew.core.files import read_json, write_json
from unskew.core.tree import payload_bytes
from unskew.data.dataset import Dataset, Rows
from unskew.engines.base import Surroundings
from unskew.engines.remote.engine import Ledger, RemoteEngine
from unskew.engines.remote.tasks import tasks_in, tasks_of
from unskew.federation.cost import Cost
from unskew.methods.catalogue import METHODS, configure
from unskew.models.catalogue import MODELS
from unskew.models.model import Model
from unskew.sites.coordinator import Coordinator, Surveyed
from unskew.sites.messages import DIAGNOSE, OWN, SHARED_OPTIONS, Briefing, Cut
from unskew.skew.diagnosis import diagnosing
from unskew.study import folders
from unskew.study.comparison.planning import SMALL_SITE
from unskew.study.facts import Facts, cost_of
from unskew.study.inputs import Inputs, label_of
from unskew.study.options.files import check_format
from unskew.study.options.run import Options, RunConfig
from unskew.study.staging import Staged, checked, setting_of
from unskew.wire.hub import DEFAULT_LIMIT

FORMAT = 1
RECORD = "sites.json"
MODELS_IN_A_REPLY = 8


class RemoteInputs(Inputs):
    """The coordinator's files, with the sites' word in place of a data set."""

    def __init__(
        self, options: Options, objects: Mapping[str, Any], coordinator: Coordinator, cut: Cut
    ) -> None:
        super().__init__(options, objects)
        self._coordinator, self._cut = coordinator, cut

    @cached_property
    def dataset(self) -> Dataset:
        """It has the shape that planning reads, and no values. Large sites are cut short."""
        sites = self._coordinator.survey(self._cut).sites
        schema, own_tests = sites[0].schema, ["test set" in site.test_origin for site in sites]
        sizes = [s.train + s.validation + s.test * (not any(own_tests)) for s in sites]
        owner = np.repeat(np.arange(len(sites)), np.minimum(sizes, SMALL_SITE))
        rows = Rows(np.broadcast_to(0, (len(owner), *schema.shape)), np.zeros_like(owner), owner)
        test = rows if any(own_tests) else None
        names = self._coordinator.names
        return Dataset("sites", rows, test, list(schema.classes), names, sites[0].augmentation)


@dataclass(frozen=True)
class Served(Staged):
    coordinator: Coordinator
    surveyed: Surveyed
    diagnosing: bool = False

    def engine(self, **surroundings: Any) -> RemoteEngine:
        around, options = Surroundings(**surroundings), self.coordinator.options
        path = around.folder and around.folder.parent / RECORD
        run = run_name(path) or f"{self._label}-seed{self.config.seed}-{secrets.token_hex(4)}"

        def keep(ledger: Ledger | None = None) -> None:
            frames = ledger and ledger.frame_bytes
            if path is not None:
                write_json(path, {"format": FORMAT, "run": run, "frames": frames})

        keep()
        link = replace(self.coordinator.link, briefing=encode(self._briefing(run)))
        model_bytes = payload_bytes(self.model.initial)
        link.hub.limit = options.max_message or DEFAULT_LIMIT + MODELS_IN_A_REPLY * model_bytes
        tasks = tasks_in([diagnosing.__name__]) if self.diagnosing else tasks_of(self.method)
        min_sites = options.min_sites if self.method.tolerates_absence else None
        return RemoteEngine(self.setting, link, tasks, min_sites, around, keep)

    @property
    def notes(self) -> list[str]:
        if self.method.tolerates_absence or not self.coordinator.options.min_sites:
            return super().notes
        return [*super().notes, f"{self._label} needs every site, whatever --min-sites says."]

    @property
    def _label(self) -> str:
        return (
            DIAGNOSE if self.diagnosing else folders.file_names([label_of(self.config.method)])[0]
        )

    def _briefing(self, run: str) -> Briefing:
        config, setting = self.config, self.setting
        options = {key: getattr(config, key) for key in SHARED_OPTIONS}
        model = config.model or ""
        method = config.method if config.method in METHODS else OWN + label_of(config.method)
        return Briefing(
            run,
            DIAGNOSE if self.diagnosing else method,
            model if model in MODELS else OWN + label_of(model),
            options | {"rounds": setting.rounds, "per_round": setting.per_round},
            self.surveyed.request,
            [site.digest for site in self.surveyed.sites],
            self.facts.names,
            self.facts.train_sizes,
            self.model.net.state_dict(self.model.initial),
            self.coordinator.secret,
        )


class RemoteStage:
    def __init__(self, inputs: Inputs, coordinator: Coordinator) -> None:
        self._inputs = inputs
        self._coordinator = coordinator

    def prepare(self, config: RunConfig) -> Served:
        inputs, coordinator, label = self._inputs, self._coordinator, label_of(config.method)
        method = configure(inputs.method(config.method), label, config.param)
        surveyed = coordinator.survey(Cut.of(config))
        facts = _facts(coordinator.names, surveyed)
        model = Model(
            inputs.factory,
            lambda dtype: torch.zeros((3, *facts.input_shape), dtype=dtype),
            len(facts.classes),
            config.seed,
            whole_numbers=all(s.whole_numbers for s in surveyed.sites) and not config.disturbs,
            init=inputs.init,
        )
        digests = zip(facts.names, surveyed.sites, strict=True)
        fingerprints = {k: v for k, v in inputs.fingerprints(config.method).items() if k != "data"}
        fingerprints |= {f"data of {name}": site.digest for name, site in digests}
        setting = setting_of(config, facts, model, inputs.schedule)
        parts = config, method, facts, model, setting, fingerprints, coordinator, surveyed
        return checked(Served(*parts))


def servable(name: str) -> bool:
    return METHODS[name].at_real_sites()


def check_servable(inputs: Inputs, methods: Sequence[str]) -> None:
    """Before any site is kept waiting."""
    for name in methods:
        if not inputs.method(name).at_real_sites():
            raise InputError(f"{label_of(name)} needs all the rows in one place. Leave it out.")


def run_name(path: Path | None) -> str | None:
    if path is None or not path.exists():
        return None
    record = read_json(path, "record of the sites")
    check_format(record.get("format"), FORMAT, path)
    return record["run"]


def _facts(names: list[str], surveyed: Surveyed) -> Facts:
    sites, agreement = surveyed.sites, surveyed.request.agreement
    schema = sites[0].schema
    return Facts(
        names,
        list(schema.classes),
        schema.shape,
        schema.columns,
        schema.to_json(),
        [site.train for site in sites],
        [site.test for site in sites],
        [site.label_counts for site in sites],
        any(site.validation for site in sites),
        " and ".join(dict.fromkeys(site.test_origin for site in sites)),
        agreement.description if agreement else "",
        list(agreement.warnings) if agreement else [],
        cost_of(agreement) if agreement else Cost(),
    )
