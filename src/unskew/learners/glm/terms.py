"""The terms of a linear model, as the user's columns name them."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Literal

import numpy as np

from unskew.core.errors import listed
from unskew.core.notes import Note, NoteKind
from unskew.core.tree import record
from unskew.data.schema.schema import Feature, Schema
from unskew.learners.census import Rarities
from unskew.learners.rare import columns_of
from unskew.learners.samples import input_scales

MERGED, MERGED_AT_SITES = "merged", "merged at some sites"


@record(tag="unskew:Term")
class Term:
    """Input number `input`, which is (a value of `column` − `mean`) / `deviation`."""

    name: str
    column: str
    input: int
    kind: Literal["number", "mark", "reference"] = "number"
    mean: float = 0
    deviation: float = 1
    note: str = ""  # what the small-cell rule did to it, or why its estimate is in doubt

    @property
    def is_fitted(self) -> bool:
        return self.kind != "reference" and self.note != MERGED


def terms_of(schema: Schema, rarities: Rarities) -> tuple[Term, ...]:
    """An indicator that no training row has is no term."""
    terms, scales = [], input_scales(schema).tolist()
    for start, feature in columns_of(schema):
        if feature.kind != "category":
            terms.append(Term(feature.name, feature.name, start, "number", *scales[start]))
        terms += _indicators(feature, start, rarities)
    notes = np.select([rarities.too_rare, rarities.merged_at_sites], [MERGED, MERGED_AT_SITES], "")
    return tuple(replace(term, note=str(notes[term.input])) for term in terms)


def merge_notes(terms: tuple[Term, ...], rarities: Rarities) -> Iterator[Note]:
    min_cell, is_grouped = rarities.min_cell, rarities.merges and rarities.merges.grouped
    effects = {
        MERGED: "people. glm counts them with the reference level or the usual value",
        MERGED_AT_SITES: "people at one site or more. Such a site counts them with its commonest "
        "level or value, which masks (--secure-aggregation) would make unnecessary",
    }
    for note, effect in effects.items():
        if names := [f"'{term.name}'" for term in terms if term.note == note]:
            text = (
                f"{listed(names, 20)} would set apart fewer than {min_cell} {effect} (--min-cell)."
            )
            if is_grouped:
                text += " Each group counts as one person: lower --min-cell if a group is not one."
            yield Note(text, NoteKind.LEFT_OUT, f"glm's terms {note}")


def _indicators(feature: Feature, start: int, rarities: Rarities) -> Iterator[Term]:
    counts = rarities.counts.nonzero[start : start + feature.width]
    levels = [*feature.categories, *["(other)"] * feature.marks_other]
    levels += ["(missing)"] * feature.marks_missing
    reference = None
    if feature.kind == "category":
        # Rare levels join the reference, so it must have people of its own.
        named = len(feature.categories)
        choices = named if counts[:named].any() or rarities.merges is None else len(levels)
        reference = min(range(choices), key=lambda place: (-counts[place], levels[place]))
    for place, level in enumerate(levels, feature.width - len(levels)):
        if counts[place] or rarities.too_rare[start + place]:
            is_reference = place == reference and counts[place]
            name = f"{feature.name}={level}"
            yield Term(name, feature.name, start + place, "reference" if is_reference else "mark")
