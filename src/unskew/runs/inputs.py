"""Loading what the options name: data, model, methods, starting weights and schedule."""

import copy
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import torch
from torch import Tensor

from unskew.core import plugins
from unskew.core.errors import InputError
from unskew.core.files import JSON_BYTES, existing_file, file_digest, read_json
from unskew.core.fingerprint import code_digest, function_digest, settings_digest
from unskew.core.plugins import load, parts_of
from unskew.data.checks.fit.one_place import hold_to_codebook
from unskew.data.dataset import Dataset
from unskew.data.read_options import ReadOptions
from unskew.data.readers.arrays import read_npz
from unskew.data.readers.sources import Source, by_site, load_dataset, made_by
from unskew.data.readers.torch_sets import in_memory
from unskew.data.schema.codebook import codebook_values, read_codebook, read_entries
from unskew.data.schema.saved import saved_schema
from unskew.data.schema.schema import Schema
from unskew.data.splits.holdout import events_by_site
from unskew.federation.method import Method
from unskew.methods.catalogue import METHODS, checked, find_method, in_order
from unskew.models.catalogue import MODELS, Factory, default_model, find_model, with_choices
from unskew.options.files import IN_MEMORY
from unskew.options.run import Options
from unskew.outcomes.base import Outcome
from unskew.runs.files.frozen_file import with_frozen

MODEL_CODE, MODEL_LAYERS = "model's code", "model's list of layers"
METHOD_CODE = "method's code"
MODEL_SETTINGS, METHOD_SETTINGS = "model's set of arguments", "method's set of arguments"
# The first release kept none of these.
LATER_DIGESTS = {MODEL_LAYERS, MODEL_SETTINGS, METHOD_SETTINGS}


@dataclass(frozen=True)
class DataOutline:
    """All that planning needs to know of the data."""

    input_shape: tuple[int, ...]
    outcome: Outcome
    site_sizes: list[int]  # empty if the data names no sites
    has_test_set: bool
    augmentation: str
    site_events: Sequence[int] = ()  # with two classes or survival: the rarer kind of row


@dataclass(frozen=True)
class LoadedFunction:
    function: Callable[..., Any]
    digest: str


class Inputs:
    """Loaded once for all the runs of a comparison. `objects` are those passed from Python."""

    def __init__(
        self, options: Options, objects: Mapping[str, Any], site: str | None = None
    ) -> None:
        self._options, self._site = options, site
        self._objects = objects
        self._methods: dict[str, type[Method]] = {}
        self._fingerprints: dict[str, dict[str, str]] = {}
        self._other_models: dict[str, Inputs] = {}

    def with_model(self, name: str | None) -> "Inputs":
        """The same inputs with another of a comparison's models."""
        if name is None or label_of(name) == label_of(self.model_name):
            return self
        if name not in self._other_models:
            other = self._other_models[name] = copy.copy(self)
            vars(other).update(dataset=self.dataset, functions=self.functions, model_name=name)
            other._fingerprints, other._other_models = {}, {}
            for cached in ("bare_factory", "factory"):
                vars(other).pop(cached, None)
        return self._other_models[name]

    @cached_property
    def dataset(self) -> Dataset:
        options, classes = self._options, self.init_schema.classes if self.init_schema else ()
        settled = {"site_name": self._site, "listed_classes": classes}
        dataset = self.read(ReadOptions.of(options.model_dump() | settled))
        return in_memory(dataset) if options.preload else dataset

    def read(self, reading: ReadOptions) -> Dataset:
        """Read the data that the options name."""
        options = self._options
        return load_dataset(
            [source for name in options.data for source in self._sites(name)],
            self._source(options.test, "test") if options.test else None,
            reading,
            Path(options.data_dir) if options.data_dir else None,
        )

    def hold_to_codebook(self) -> list[str]:
        """Refuse a table with values that `--schema` rules out, and return any warnings.

        With `--epsilon` its bounds are only a public scale, and a run's summary has none.
        """
        options = self._options
        if options.schema is None or options.epsilon is not None:
            return []
        if "form" in codebook_values(Path(options.schema)):
            return []
        return hold_to_codebook(self.dataset, read_entries(Path(options.schema)))

    @cached_property
    def outline(self) -> DataOutline:
        data, site = self.dataset, self.dataset.train.site
        sizes = [] if site is None else np.bincount(site, minlength=len(data.sites)).tolist()
        has_test_set = data.test is not None
        about = sizes, has_test_set, data.augmentation
        return DataOutline(data.input_shape, data.outcome, *about, site_events=events_by_site(data))

    @cached_property
    def model_name(self) -> str:
        return self._options.model or default_model(self.outline.input_shape)

    @cached_property
    def bare_factory(self) -> Factory:
        name = self.model_name
        return self._object(name, "model") if name.startswith(IN_MEMORY) else find_model(name)

    @cached_property
    def factory(self) -> Factory:
        name, factory = self.model_name, self.bare_factory
        if isinstance(factory, torch.nn.Module) or not callable(factory):
            raise InputError(
                f"The model {label_of(name)} is not a function. Give one that builds it: "
                "lambda input_shape, num_classes: MyNet()."
            )
        choices = {"norm": self._options.norm, "dropout": self._options.dropout}
        return with_choices(factory, label_of(name), **choices)

    @cached_property
    def init(self) -> dict[str, Tensor] | None:
        if self._options.init is None:
            return None
        path = existing_file(self._options.init, "--init file")
        if path.suffix.lower() == ".npz":
            return {k: torch.from_numpy(v) for k, v in read_npz(path, "--init file").items()}
        try:
            return with_frozen(path)
        except safetensors.SafetensorError as error:
            raise InputError(
                f"The --init file {path} is neither .safetensors nor .npz ({error}). Pickles are "
                "never loaded: save it with safetensors.torch.save_model."
            ) from None

    @cached_property
    def init_schema(self) -> Schema | None:
        """The preprocessing of `--schema`, or else that which `--init`'s weights were saved with."""
        if self._options.schema is not None:
            return replace(read_codebook(Path(self._options.schema)), public=True)
        path = self._options.init
        if self.init is None or path is None or not self._options.init_schema:
            return None
        saved = saved_schema(Path(path))
        return saved and replace(saved, public=False)

    @cached_property
    def schedule(self) -> list[list[int]] | None:
        path = self._options.schedule
        if path is None:
            return None
        rounds = read_json(path, "schedule", JSON_BYTES)
        cohorts: list[Any] = rounds if isinstance(rounds, list) and rounds else [None]
        for number, cohort in enumerate(cohorts, 1):
            whole = isinstance(cohort, list) and all(
                type(c) in (int, float) and c >= 0 and c % 1 == 0 for c in cohort
            )
            if not (whole and cohort and len(set(cohort)) == len(cohort)):
                raise InputError(
                    f"Round {number} of the schedule {path} is not a list of distinct client "
                    "numbers. Write it like [[0, 2], [1, 3]]."
                )
        return [list(map(int, cohort)) for cohort in cohorts]

    @cached_property
    def functions(self) -> dict[str, LoadedFunction]:
        """The user's own, by the text that names them."""
        options = self._options
        roles = dict.fromkeys(options.own_metric, "metric")
        roles |= dict.fromkeys(options.own_partitions, "partition")
        roles |= {getattr(options, role): role for role in ("loss", "sampler", "callback")}
        return {name: self._function(name, role) for name, role in roles.items() if name}

    def _function(self, name: str, role: str) -> LoadedFunction:
        found = self._object(name, role) if name.startswith(IN_MEMORY) else load(name, role)
        if not callable(found) or isinstance(found, type):
            raise InputError(f"The {role} {label_of(name)} is not a function. Give one.")
        # A callback may well fill a list that it names, which does not make it another.
        return LoadedFunction(
            found, (code_digest if role == "callback" else function_digest)(found)
        )

    def method(self, name: str) -> type[Method]:
        if name not in self._methods:
            self._methods[name] = find_method(name, self._part)
        return self._methods[name]

    def _part(self, name: str) -> type[Method]:
        if name.startswith(IN_MEMORY):
            return checked(self._object(name, "method"), label_of(name))
        return find_method(name)

    def fingerprints(self, method: str) -> dict[str, str]:
        """Digests of all that a run depends on besides its options."""
        if method not in self._fingerprints:
            files = {"init file": self._options.init, "schedule file": self._options.schedule}
            files["schema file"] = self._options.schema
            found = {
                role: file_digest(existing_file(path, role)) for role, path in files.items() if path
            }
            if self.model_name not in MODELS:
                found[MODEL_CODE] = code_digest(self.bare_factory)
                found[MODEL_SETTINGS] = settings_digest(self.bare_factory)
            if method not in METHODS:
                kinds = tuple(map(self._part, parts_of(method)))
                found[METHOD_CODE] = code_digest(kinds)
                found[METHOD_SETTINGS] = settings_digest(kinds)
            self._fingerprints[method] = self._data_digests() | found
        return self._fingerprints[method]

    def _data_digests(self) -> dict[str, str]:
        return {"data": self.dataset.digest}

    def _sites(self, name: str) -> list[Source]:
        source = self._source(name, "data")
        if plugins.file_of(name) is None:
            return [source]
        return [Source(*site) for site in by_site(source.content, source.name).items()]

    def _source(self, name: str, role: str) -> Source:
        if name.startswith(IN_MEMORY):
            return Source(label_of(name), self._object(name, role))
        return (
            Source(label_of(name), made_by(name)) if plugins.file_of(name) else Source(name, name)
        )

    def _object(self, name: str, role: str) -> Any:
        if name not in self._objects:
            raise InputError(
                f"The {role} '{label_of(name)}' was passed from Python and is in no file. Repeat "
                "that call with the same out= to continue it."
            )
        return self._objects[name]


class LoadedInputs(Inputs):
    """Inputs for a worker process, which need none of their files any more."""

    def __init__(self, inputs: Inputs, methods: set[str]) -> None:
        for name in ("dataset", "model_name", "factory", "init", "init_schema", "schedule"):
            vars(self)[name] = getattr(inputs, name)
        self.functions = inputs.functions
        self._methods = {name: inputs.method(name) for name in methods}
        self._fingerprints = {name: inputs.fingerprints(name) for name in methods}
        others = inputs._other_models.items()
        self._other_models = {name: LoadedInputs(other, methods) for name, other in others}

    def method(self, name: str) -> type[Method]:
        return self._methods[name]


def label_of(name: str) -> str:
    """A model's or method's name without the place where it is defined."""
    parts = parts_of(name)
    if len(parts) > 1 and all(p in METHODS or ":" in p or IN_MEMORY in p for p in parts):
        return "+".join(map(label_of, in_order(parts)))
    return name.removeprefix(IN_MEMORY).rpartition(":")[2]
