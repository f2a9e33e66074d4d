"""Loading what the options name: data, model, methods, starting weights and schedule."""

from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

from unskew.core.errors import InputError
from unskew.core.files import existing_file, file_digest, read_json
from unskew.core.fingerprint import code_digest
from unskew.data.arrays import read_npz
from unskew.data.dataset import Dataset
from unskew.data.reading import Reading
from unskew.data.sources import Source, load_dataset
from unskew.federation.method import Method
from unskew.methods.catalogue import METHODS, checked, find_method
from unskew.models.catalogue import MODELS, Factory, default_model, find_model, with_choices
from unskew.study.options.files import IN_MEMORY
from unskew.study.options.run import Options

MODEL_CODE = "model's code"


class Inputs:
    """Loaded once for all the runs of a comparison. `objects` are those passed from Python."""

    def __init__(self, options: Options, objects: Mapping[str, Any]) -> None:
        self._options = options
        self._objects = objects
        self._methods: dict[str, type[Method]] = {}
        self._fingerprints: dict[str, dict[str, str]] = {}

    @cached_property
    def dataset(self) -> Dataset:
        options = self._options
        return load_dataset(
            [self._source(name, "data") for name in options.data],
            self._source(options.test, "test") if options.test else None,
            Reading.of(options.model_dump()),
            Path(options.data_dir) if options.data_dir else None,
        )

    @cached_property
    def model_name(self) -> str:
        return self._options.model or default_model(self.dataset.input_shape)

    @cached_property
    def _bare_factory(self) -> Factory:
        name = self.model_name
        return self._object(name, "model") if name.startswith(IN_MEMORY) else find_model(name)

    @cached_property
    def factory(self) -> Factory:
        name, factory = self.model_name, self._bare_factory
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
            return safetensors.torch.load_file(path)
        except safetensors.SafetensorError as error:
            raise InputError(
                f"The --init file {path} is neither .safetensors nor .npz ({error}). Pickles are "
                "never loaded: save it with safetensors.torch.save_model."
            ) from None

    @cached_property
    def schedule(self) -> list[list[int]] | None:
        path = self._options.schedule
        if path is None:
            return None
        rounds = read_json(path, "schedule")
        cohorts: list[Any] = rounds if isinstance(rounds, list) and rounds else [None]
        for number, cohort in enumerate(cohorts, 1):
            whole = isinstance(cohort, list) and all(type(c) is int and c >= 0 for c in cohort)
            if not (whole and cohort and len(set(cohort)) == len(cohort)):
                raise InputError(
                    f"Round {number} of the schedule {path} is not a list of distinct client "
                    "numbers. Write it like [[0, 2], [1, 3]]."
                )
        return rounds

    def method(self, name: str) -> type[Method]:
        if name.startswith(IN_MEMORY):
            return checked(self._object(name, "method"), label_of(name))
        if name not in self._methods:
            self._methods[name] = find_method(name)
        return self._methods[name]

    def fingerprints(self, method: str) -> dict[str, str]:
        """Digests of all that a run depends on besides its options."""
        if method not in self._fingerprints:
            files = {"init file": self._options.init, "schedule file": self._options.schedule}
            found = {role: file_digest(Path(path)) for role, path in files.items() if path}
            if self.model_name not in MODELS:
                found[MODEL_CODE] = code_digest(self._bare_factory)
            if method not in METHODS:
                found["method's code"] = code_digest(self.method(method))
            self._fingerprints[method] = {"data": self.dataset.digest, **found}
        return self._fingerprints[method]

    def _source(self, name: str, role: str) -> Source:
        if name.startswith(IN_MEMORY):
            return Source(label_of(name), self._object(name, role))
        return Source(name, name)

    def _object(self, name: str, role: str) -> Any:
        if name not in self._objects:
            raise InputError(
                f"The {role} '{label_of(name)}' was passed from Python and is in no file. Repeat "
                "that call with the same out= to continue it."
            )
        return self._objects[name]


def label_of(name: str) -> str:
    """A model's or method's name without the place where it is defined."""
    return name.removeprefix(IN_MEMORY).rpartition(":")[2]
