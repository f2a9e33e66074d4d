"""The first exchange of `glm` and `boost`: finding what is rare among the people of all the sites.

A site whose replies can be read has merged what is rare there first. Every count of people stops at
`min_cell`, so such a site reports either that or 0.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from unskew.core.errors import Refusal, listed
from unskew.core.notes import Note, NoteKind
from unskew.core.tree import Tree, record
from unskew.data.schema.schema import Schema
from unskew.learners import rare
from unskew.learners.samples import Ask, CountRequest, RowCounts, Sample, count_rows, missing_cells
from unskew.outcomes.cox import EVENT
from unskew.privacy.cells import people_by_code

MERGED_LABELS = "merged labels"  # the topic of the notes on them


@record(tag="unskew:CensusRequest")
class CensusRequest:
    """For a `Census`. Only a linear model needs the `numbers` among the inputs looked at."""

    numbers: bool
    min_cell: int


@record(tag="unskew:SidesRequest")
class SidesRequest:
    """For the people not below, not at and not above the `centres` of the numbers at `places`."""

    places: np.ndarray
    centres: np.ndarray
    min_cell: int


@record(tag="unskew:Census")
class Census:
    """Summed over the sites. The arrays on numbers have an entry for each input, then the label."""

    counts: RowCounts
    grouped: int  # sites at which a person has several rows
    crowded: int  # sites with too few people for a linear model's sums to leave unmasked
    label_people: np.ndarray  # by class, or those with an event
    input_people: np.ndarray  # who have a level, or whose number is observed or missing
    differing: np.ndarray  # people whose number differs from their site's usual value
    usual_sum: np.ndarray  # of those values, at the sites where enough people have it
    usual_sites: np.ndarray
    merged_labels: np.ndarray  # sites that merged it among their own rows
    merged_inputs: np.ndarray


@record(tag="unskew:Merges")
class Merges:
    """What every site does to its labels, and whether a person may have several rows.

    Class c counts as `classes[c]`. Without classes, a `constant` replaces every label or event.
    """

    classes: np.ndarray
    constant: float | None
    grouped: bool

    def applied(self, rows: Sample) -> Sample:
        y = self.classes[rows.y] if len(self.classes) else rows.y.copy()
        if self.constant is not None:
            y[(..., EVENT) if y.ndim > 1 else ...] = self.constant
        return Sample(rows.x, y, rows.groups)


@dataclass(frozen=True)
class Rarities:
    """The `counts` are those after merging. `merges` is None where the small-cell rule is off."""

    counts: RowCounts
    too_rare: np.ndarray  # by input: over all the sites, so that the model may not use it
    merged_at_sites: np.ndarray  # by input
    min_cell: int = 0
    merges: Merges | None = None
    notes: tuple[str, ...] = ()  # on the labels
    is_crowded: bool = False


class SiteRows:
    """A site's rows as its sums may use them. At an exposed site, nothing is rare in `train`."""

    PEOPLE_PER_COEFFICIENT = 3

    def __init__(
        self,
        schema: Schema,
        train: Sample,
        validation: Sample,
        min_cell: int = 0,
        is_exposed: bool = False,
        rows_are_people: bool = False,
    ) -> None:
        self.people = None if rows_are_people else train.groups  # a number for each row's person
        self.schema, self.min_cell = schema, min_cell
        self.train, self.validation = train, validation
        self.is_guarded = is_exposed and min_cell > 1
        self._marked = {start for start, f in rare.columns_of(schema) if f.marks_missing}
        self._merged_inputs = np.zeros(train.flat.shape[1], bool)
        self._merged_labels = np.zeros(max(len(schema.classes), 1), bool)
        if self.is_guarded:
            if 0 < train.people < min_cell:
                raise Refusal(f"The site has fewer people to train on than --min-cell {min_cell}.")
            merged = rare.merge_rare(schema, train, min_cell)
            self.train, self._merged_inputs, self._merged_labels = merged
            if len(validation) < min_cell:
                self.validation = validation[:0]

    @property
    def is_crowded(self) -> bool:
        """Whether a linear model's unmasked sums would have too many terms for its people."""
        if not (self.is_guarded and len(self.train)):
            return False
        references = sum(feature.kind == "category" for feature in self.schema.features)
        terms = self.train.flat.any(0).sum() - references + 1
        coefficients = terms * max(len(self.schema.classes) - 1, 1)
        return bool(self.PEOPLE_PER_COEFFICIENT * coefficients > self.train.people)

    def answer(
        self, request: CountRequest | CensusRequest | SidesRequest, with_missing: bool = False
    ) -> Tree:
        if isinstance(request, SidesRequest):
            if self.is_guarded:
                raise Refusal("The site's counts on each side of a value leave only under masks.")
            sides = list(map(self._sides, request.places, request.centres))
            return np.minimum(sides, request.min_cell)
        counts = count_rows(self.schema, self.train, self.validation)
        if with_missing:
            counts = replace(counts, missing=missing_cells(self.schema, self.train).sum(0))
        if self.is_guarded:  # a number's count would tell how few people are at its mean
            numbers = [start for start, f in rare.columns_of(self.schema) if f.kind != "category"]
            counts.nonzero[numbers] = counts.train * (counts.nonzero[numbers] > 0)
        return counts if isinstance(request, CountRequest) else self._census(counts, request)

    def _census(self, counts: RowCounts, request: CensusRequest) -> Census:
        min_cell = max(request.min_cell, self.min_cell)
        schema, train, x, groups = self.schema, self.train, self.train.flat, self.people
        label_people, people = np.zeros(1, np.int64), np.zeros(x.shape[1], np.int64)
        if schema.classes:
            label_people = people_by_code(train.y, groups, len(schema.classes))
        elif schema.outcome_kind == "survival":
            label_people = people_by_code(train.y[:, EVENT] > 0, groups)[1:]
        numbers = [len(people)] if schema.outcome_kind == "regression" else []
        for start, feature in rare.columns_of(schema):
            inputs, width = slice(start, start + feature.width), feature.width
            if feature.kind == "category":
                codes = rare.level_codes(x[:, inputs])
                people[inputs] = people_by_code(codes, groups, width + 1)[:width]
            elif request.numbers:
                people[inputs] = people_by_code(~self._observed(start), groups)[:width]
                numbers.append(start)
        usual, differing = np.full(len(people) + 1, np.nan), np.zeros(len(people) + 1, np.int64)
        for place in numbers:
            usual[place], differing[place] = rare.usual_value(*self._values(place), min_cell)
        is_usual = ~np.isnan(usual) & (differing < min_cell)
        return Census(
            counts=counts,
            grouped=int(groups is not None and train.people < len(train)),
            crowded=int(self.is_crowded),
            label_people=np.minimum(label_people, min_cell),
            input_people=np.minimum(people, min_cell),
            differing=np.minimum(differing, min_cell),
            usual_sum=np.where(is_usual, usual, 0),
            usual_sites=is_usual.astype(np.int64),
            merged_labels=self._merged_labels.astype(np.int64),
            merged_inputs=self._merged_inputs.astype(np.int64),
        )

    def _observed(self, place: int) -> np.ndarray:
        """The rows that a number's indicator of missing values, if it has one, does not mark."""
        x = self.train.flat
        return x[:, place + 1] == 0 if place in self._marked else np.ones(len(x), bool)

    def _values(self, place: int) -> tuple[np.ndarray, np.ndarray | None]:
        """The observed values of an input or, past the last, of the label; and their people."""
        train = self.train
        if place == train.flat.shape[1]:
            return train.y.astype(np.float32), self.people
        rows = self._observed(place)
        return train.flat[rows, place], None if self.people is None else self.people[rows]

    def _sides(self, place: int, centre: float) -> list[int]:
        values, groups = self._values(place)
        sides = np.sign(values - np.float32(centre))
        return [people_by_code(sides != side, groups)[1] for side in (-1, 0, 1)]


def find_rarities(
    ask: Ask, schema: Schema, min_cell: int, exposes_sites: bool, numbers: bool
) -> Rarities:
    """It takes one exchange, and a second only if a number is nearly constant at every site."""
    if min_cell < 2:
        counts: RowCounts = ask(CountRequest())
        return Rarities(counts, counts.nonzero < 0, counts.nonzero < 0)
    census: Census = ask(CensusRequest(numbers, min_cell))
    counts, too_rare = census.counts, rare.is_rare(census.input_people, min_cell)
    centres = census.usual_sum / np.maximum(census.usual_sites, 1)
    is_number = np.append(np.zeros_like(too_rare), schema.outcome_kind == "regression")
    for start, feature in rare.columns_of(schema) if numbers else ():
        is_number[start] = feature.kind != "category"
    differing = np.full(len(centres), min_cell)
    suspects = np.flatnonzero(is_number & (census.differing < min_cell))
    if len(suspects) and not exposes_sites:
        # Nobody outside a side means that all share it, which only at the centre is one value.
        outside = ask(SidesRequest(suspects, centres[suspects], min_cell))
        outside[:, ::2] = np.where(outside[:, ::2], outside[:, ::2], min_cell)
        differing[suspects] = outside.min(1)
    for start, feature in rare.columns_of(schema):
        if feature.kind != "category" and feature.marks_missing:
            too_rare[start + 1] |= too_rare[start]
            # A constant that is only missing for a few would take the place of their indicator.
            too_rare[start] |= too_rare[start + 1] and differing[start] == 0
    too_rare |= rare.is_rare(differing[:-1], min_cell)
    too_rare |= (census.merged_inputs > 0) & (counts.nonzero == 0)

    rare_labels = rare.is_rare(census.label_people, min_cell)
    rare_labels |= rare.is_rare(differing[-1], min_cell)
    classes, constant = np.arange(len(schema.classes)), None
    if schema.classes:
        rare_labels |= (census.merged_labels > 0) & (counts.classes == 0)
        classes[rare_labels] = np.lexsort((counts.classes, ~rare_labels))[-1]
        merged = np.bincount(classes, counts.classes, len(classes)).astype(np.int64)
        counts = replace(counts, classes=merged)
    elif rare_labels[0]:
        constant = float(centres[-1])
    return Rarities(
        counts=replace(counts, nonzero=np.where(too_rare, 0, counts.nonzero)),
        too_rare=too_rare,
        merged_at_sites=(census.merged_inputs > 0) & ~too_rare,
        min_cell=min_cell,
        merges=Merges(classes, constant, census.grouped > 0),
        notes=tuple(_label_notes(schema, rare_labels, census.merged_labels > 0, min_cell)),
        is_crowded=census.crowded > 0,
    )


def _label_notes(
    schema: Schema, overall: np.ndarray, at_sites: np.ndarray, min_cell: int
) -> Iterator[Note]:
    for where, labels in (("In all", overall), ("At one site or more", at_sites & ~overall)):
        if not labels.any():
            continue
        if schema.classes:
            names = listed(f"'{schema.classes[place]}'" for place in np.flatnonzero(labels))
            what = f"have the class {names}, and are counted with the commonest class"
        elif schema.outcome_kind == "survival":
            what = "have an event, and are counted as censored"
        else:
            what = "differ from the label's usual value, and are given that value"
        text = f"{where}, fewer than {min_cell} people {what} (--min-cell)."
        yield Note(text, NoteKind.LEFT_OUT, f"{MERGED_LABELS} {where.lower()}")
