"""Where a site's rows come from: its own files or, in a rehearsal, its share of a simulation."""

import secrets
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Protocol

import numpy as np

from unskew.core.codec import encode
from unskew.core.errors import InputError, Refusal, unknown
from unskew.data.dataset import Dataset
from unskew.data.federated import FederatedDataset, Split
from unskew.data.holdout import SiteSplit, split_site
from unskew.data.names import value_key
from unskew.data.partitions.spec import parse
from unskew.data.read_options import ReadOptions
from unskew.data.schema.messages import RowSummary, SiteOutline, SummaryRequest
from unskew.data.split import SplitSpec, split_dataset
from unskew.data.tables.edits import own_edits, with_edits_of
from unskew.deployment.setup_messages import DataSpec, InfoRequest, SchemaRequest
from unskew.deployment.site.min_cell import reported_answer
from unskew.deployment.site.units import unit_doubts
from unskew.experiment.inputs import Inputs
from unskew.experiment.options.data import DataOptions
from unskew.experiment.options.run import Options

SIMULATED = "It joined with --simulated, which only `unskew rehearse` can use."


class SiteData(Protocol):
    hides_labels: bool
    secret: bytes  # decides the held-out rows of a private study

    def answer(self, request: SchemaRequest) -> Any: ...

    def prepared(self, request: InfoRequest) -> tuple[FederatedDataset, Dataset]:
        """This site's rows alone, and what they were read from."""

    def site_split(self, data_spec: DataSpec) -> SiteSplit: ...

    def doubts(self, request: InfoRequest) -> list[str]:
        """For its operator: the warnings that a coordinator which sees only sums cannot give."""


class OwnData:
    """The operator's options override the coordinator's, and the columns that either drops go.

    With `classes`, the coordinator gets that list in place of the site's own labels and counts.
    """

    def __init__(
        self, name: str, options: DataOptions, classes: Sequence[str], min_cell: int = 0
    ) -> None:
        self.hides_labels = bool(classes)
        self.secret = secrets.token_bytes(32)
        self._name = name
        self._options = options
        self._classes = classes
        self._min_cell = min_cell
        self._read: tuple[bytes, Dataset] | None = None

    def answer(self, request: SchemaRequest) -> Any:
        question = request.question
        if isinstance(question, SummaryRequest):
            least = max(question.min_category, self._options.min_category)
            question = replace(question, min_category=least)
        site, min_cell = self.site_split(request.data_spec), self._min_cell
        answer = reported_answer(question, site, min_cell) if min_cell else site.answer(question)
        if not (self._classes and isinstance(answer, SiteOutline)):
            return answer
        if missing := {*map(value_key, answer.classes)} - {*map(value_key, self._classes)}:
            raise InputError(f"The label '{min(missing)}' is not among --classes. Add it.")
        return replace(answer, classes=dict.fromkeys(self._classes, 0))

    def prepared(self, request: InfoRequest) -> tuple[FederatedDataset, Dataset]:
        if request.agreement is None:
            raise Refusal("It has its own rows, and was given no schema.")
        site_split = self.site_split(request.data_spec)
        schema = request.agreement.schema  # the site's own model remembers the site's own edits
        own = site_split.dataset.reading
        reading = replace(with_edits_of(own, schema.reading), group=own.group)
        schema = replace(schema, reading=reading)
        return site_split.federated(replace(request.agreement, schema=schema)), site_split.dataset

    def doubts(self, request: InfoRequest) -> list[str]:
        if request.agreement is None or not request.data_spec.secure:
            return []
        features = [f for f in request.agreement.schema.features if f.kind == "number"]
        if not features:
            return []
        own = self.site_split(request.data_spec).answer(
            SummaryRequest(tuple(feature.name for feature in features))
        )
        assert isinstance(own, RowSummary)
        return list(unit_doubts(features, own.moments))

    def site_split(self, data_spec: DataSpec) -> SiteSplit:
        asked = {k: v for k, v in vars(data_spec.reading).items() if k in DataOptions.model_fields}
        dropped = [*dict.fromkeys([*data_spec.reading.drop, *self._options.drop])]
        merged = asked | self._options.given() | {"drop": dropped}
        merged |= own_edits(self._name, data_spec.reading, self._options.given())
        reading = ReadOptions.of(merged)
        if self._classes and reading.outcome_kind != "classes":  # the label's mean would tell them
            raise Refusal(
                f"It joined with --classes, and so takes no part in {reading.outcome_kind}."
            )
        if self._read is None or self._read[0] != encode(reading):
            self._read = encode(reading), Inputs(Options.of(merged), {}, self._name).dataset
        return split_site(self._read[1], self._name, data_spec.holdout, secret=self.secret)


class SimulatedData:
    """The rows that a simulation with the same options gives to the client of this name."""

    hides_labels = False
    secret = b""  # unused, as it must hold out the rows that the simulation does

    def __init__(self, name: str, options: DataOptions) -> None:
        self._name = name
        self._dataset = Inputs(Options.of(options.given()), {}).dataset

    def answer(self, request: SchemaRequest) -> Any:
        raise Refusal(SIMULATED)

    def site_split(self, data_spec: DataSpec) -> SiteSplit:
        raise Refusal(SIMULATED)

    def doubts(self, request: InfoRequest) -> list[str]:
        return []

    def prepared(self, request: InfoRequest) -> tuple[FederatedDataset, Dataset]:
        data_spec, (partition, clients, min_size) = request.data_spec, request.data_spec.partition
        how = SplitSpec(
            parse(partition or ""), clients or 1, min_size, data_spec.normalize, data_spec.holdout
        )
        data = split_dataset(self._dataset, how, request.saved)
        if self._name not in data.names:
            raise unknown("client", self._name, data.names)
        site = data.names.index(self._name)
        parts = {part: _only(data.part(part), site) for part in ("train", "validation", "test")}
        return replace(data, names=[self._name], **parts), self._dataset  # type: ignore[arg-type]


def placed(data: FederatedDataset, names: list[str], index: int) -> FederatedDataset:
    """One site's data among sites without rows, so that it has its number in the federation."""

    def spread(split: Split) -> Split:
        return replace(
            split, starts=np.where(np.arange(len(names) + 1) > index, len(split.rows), 0)
        )

    parts = spread(data.train), spread(data.validation), spread(data.test)
    return replace(data, names=names, train=parts[0], validation=parts[1], test=parts[2])


def _only(split: Split, site: int) -> Split:
    return replace(split, rows=split.of(site), starts=np.array([0, split.sizes[site]]))
