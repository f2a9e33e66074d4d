"""Where a site's rows come from: its own files or, in a rehearsal, its share of a simulation."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Protocol

import numpy as np

from unskew.core.codec import encode
from unskew.core.errors import InputError, unknown
from unskew.data.dataset import Dataset
from unskew.data.federated import Federated, Split
from unskew.data.holding import Holding, hold
from unskew.data.names import value_key
from unskew.data.partitions.spec import parse
from unskew.data.reading import Reading
from unskew.data.schema.messages import Measure, Outline
from unskew.data.splitting import Division, divide
from unskew.engines.remote.messages import Refusal
from unskew.sites.messages import Cut, FactsRequest, SchemaRequest
from unskew.study.inputs import Inputs
from unskew.study.options.data import DataOptions
from unskew.study.options.run import Options


class Rows(Protocol):
    hides_labels: bool

    def answer(self, request: SchemaRequest) -> Any: ...

    def prepared(self, request: FactsRequest) -> tuple[Federated, Dataset]:
        """This site's rows alone, and what they were read from."""


class OwnRows:
    """The operator's options override the coordinator's, and the columns that either drops go.

    With `classes`, the coordinator gets that list in place of the site's own labels and counts.
    """

    def __init__(self, name: str, options: DataOptions, classes: Sequence[str]) -> None:
        self.hides_labels = bool(classes)
        self._name = name
        self._options = options
        self._classes = classes
        self._read: tuple[bytes, Dataset] | None = None

    def answer(self, request: SchemaRequest) -> Any:
        question = request.question
        if isinstance(question, Measure):
            least = max(question.min_category, self._options.min_category)
            question = replace(question, min_category=least)
        answer = self._holding(request.cut).answer(question)
        if not (self._classes and isinstance(answer, Outline)):
            return answer
        if missing := {*map(value_key, answer.classes)} - {*map(value_key, self._classes)}:
            raise InputError(f"The label '{min(missing)}' is not among --classes. Add it.")
        return replace(answer, classes=dict.fromkeys(self._classes, 0))

    def prepared(self, request: FactsRequest) -> tuple[Federated, Dataset]:
        if request.agreement is None:
            raise Refusal("It has its own rows, and was given no schema.")
        holding = self._holding(request.cut)
        return holding.federated(request.agreement), holding.dataset

    def _holding(self, cut: Cut) -> Holding:
        asked = {k: v for k, v in vars(cut.reading).items() if k in DataOptions.model_fields}
        dropped = [*dict.fromkeys([*cut.reading.drop, *self._options.drop])]
        merged = asked | self._options.given() | {"drop": dropped}
        reading = Reading.of(merged)
        if self._read is None or self._read[0] != encode(reading):
            self._read = encode(reading), Inputs(Options.of(merged), {}).dataset
        return hold(self._read[1], self._name, cut.holdout)


class DealtRows:
    """The rows that a simulation with the same options deals to the client of this name."""

    hides_labels = False

    def __init__(self, name: str, options: DataOptions) -> None:
        self._name = name
        self._dataset = Inputs(Options.of(options.given()), {}).dataset

    def answer(self, request: SchemaRequest) -> Any:
        raise Refusal("It joined with --simulated, which only `unskew rehearse` can use.")

    def prepared(self, request: FactsRequest) -> tuple[Federated, Dataset]:
        cut, (partition, clients, min_size) = request.cut, request.cut.dealing
        how = Division(parse(partition or ""), clients or 1, min_size, cut.normalize, cut.holdout)
        data = divide(self._dataset, how)
        if self._name not in data.names:
            raise unknown("client", self._name, data.names)
        site = data.names.index(self._name)
        parts = {part: _only(data.part(part), site) for part in ("train", "validation", "test")}
        return replace(data, names=[self._name], **parts), self._dataset  # type: ignore[arg-type]


def placed(data: Federated, names: list[str], index: int) -> Federated:
    """One site's data among sites without rows, so that it has its number in the federation."""

    def spread(split: Split) -> Split:
        return replace(
            split, starts=np.where(np.arange(len(names) + 1) > index, len(split.rows), 0)
        )

    parts = spread(data.train), spread(data.validation), spread(data.test)
    return replace(data, names=names, train=parts[0], validation=parts[1], test=parts[2])


def _only(split: Split, site: int) -> Split:
    return replace(split, rows=split.of(site), starts=np.array([0, split.sizes[site]]))
