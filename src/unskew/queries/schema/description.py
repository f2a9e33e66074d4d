"""Telling the user how the table was understood, and what looks wrong with it."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from unskew.core.errors import listed, quoted
from unskew.core.notes import Note, NoteKind
from unskew.data.names import matching
from unskew.data.schema.codings import FEWEST_ROWS, coding_notes, label_notes, two_codes
from unskew.data.schema.scales import odd_scale
from unskew.data.schema.schema import Schema
from unskew.queries.base import Answers
from unskew.queries.schema.census import CELL_COUNTS, CLASS_COUNTS, LABEL_MOMENTS, ColumnCensus
from unskew.queries.schema.centres import DENSEST, Densest
from unskew.queries.schema.features import scales_of
from unskew.queries.schema.label import label_doubts, label_line
from unskew.queries.schema.summary import CATEGORY_NAMES, GIVEAWAYS, IDENTIFIERS, MOMENTS, Summary

MOST_SHOWN = 12
FEWEST_CHANCE_CHANGES = 10
GIVEAWAY_SHARE = 0.05
LONG_TAIL = 2**18  # a standard deviation, in widths of the range where the values are densest
SORTED_INTO = {
    "classes": ["their classes"],
    "regression": ["low and high labels"],
    "survival": ["events and censored ones", "short and long times"],
}


@dataclass(frozen=True)
class TableSurvey:
    """An agreed schema, with all that the sites told on the way to it.

    Attributes:
        schema: What was agreed.
        rows: The training rows of all the sites.
        named: The classes that each site named.
        counts: The answers to the `Census`, which `censuses` has by column.
        summaries: The answers to the query `asked`.
        is_pooled: Whether people were counted over all the sites, as a simulation can.
    """

    schema: Schema
    rows: int
    named: Mapping[str, Sequence[str]]
    counts: Answers
    censuses: Mapping[str, ColumnCensus]
    asked: Summary
    summaries: Answers
    is_pooled: bool

    def description(self) -> str:
        features, blanks = self.schema.features, {k: v.blanks for k, v in self.censuses.items()}
        title, label = self._label_line()
        lines = {
            title: label,
            "Numbers, standardised": [f.name for f in features if f.kind == "number"],
            "Dates, as standardised days": [f.name for f in features if f.kind == "date"],
            "Categories": [
                f"{f.name} ({listed(f.categories, 3)})" for f in features if f.kind == "category"
            ],
            "Missing": [f"{f.name} ({blanks[f.name]:,})" for f in features if blanks[f.name]],
            'Any rare value that no site names counts as "other", and its row stays, in': [
                f.name for f in features if f.marks_other
            ],
        }
        shown = [f"  {key}: {listed(items, MOST_SHOWN)}" for key, items in lines.items() if items]
        sizes = f"Columns used: {len(features):,}. Model inputs: {self.schema.shape[0]:,}."
        return "\n".join([f"{sizes} In the {self.rows:,} training rows:", *shown])

    def warnings(self) -> Iterator[str]:
        columns = *self.asked.numbers, *self.asked.categories
        is_id, may_be = 2 * self.summaries.total(IDENTIFIERS) > self.rows
        used, sorts = {feature.name for feature in self.schema.features}, self._giveaways()
        for place, name in enumerate(columns):
            drop = f"leave it out with --drop {quoted(name)}."
            if is_id[place] and name in used:  # only to a simulation's small sites, one by one
                continue
            if is_id[place] or (may_be[place] and name not in used):
                fix = f"give --categorical {quoted(name)} where the file is read"
                if name in self.asked.numbers:
                    fix = "list it in a --schema file"
                text = f"looks like an identifier or free text: left out. If it is neither, {fix}."
            elif self.censuses[name].blanks == self.rows:
                text = "is empty, or has values for too few people, and is left out."
            elif name not in used:
                text = (
                    "is left out: at no site do enough people share its values. --min-cell and "
                    "--min-category set that threshold. To use it, list it in a --schema file."
                )
            elif may_be[place]:
                text = f"looks like an identifier. If it is one, {drop}"
            elif place in sorts:
                text = (
                    f"gives the label away: it alone sorts the training rows into {sorts[place]}. "
                    f"If it is not known when a prediction is needed, {drop}"
                )
            else:
                continue
            kind = NoteKind.DOUBT if name in used else NoteKind.LEFT_OUT
            yield Note(f"Column '{name}' {text}", kind, f"column {name}")
        yield from self._tail_warnings()
        yield from self.warnings_on_sites()
        if self.schema.classes:
            yield from self._class_warnings()
        else:
            yield from label_doubts(self.schema, self.counts.by_site(LABEL_MOMENTS))

    def warnings_on_sites(self) -> Iterator[str]:
        """Warn of sites that seem to use other units or codes, or are too small to name theirs."""
        yield from self._unit_warnings(2 * self.summaries.total(IDENTIFIERS)[1] > self.rows)
        yield from self._small_site_warnings()
        yield from self._coding_warnings()

    @property
    def _label(self) -> str:
        return listed(matching(self.schema.reading.label or "", self.schema.headers))

    @property
    def _class_counts(self) -> dict[str, int]:
        """The training rows of each class, or nothing if a site withheld some."""
        counts = self.counts.total(CLASS_COUNTS)
        if counts is None or counts.sum() != self.rows:
            return {}
        return dict(zip(self.schema.classes, counts.tolist(), strict=True))

    def _label_line(self) -> tuple[str, Sequence[str]]:
        if not self.schema.classes:
            return label_line(self.schema, self.counts.total(LABEL_MOMENTS), self.rows)
        counted = [f"{name} ({rows:,})" for name, rows in self._class_counts.items()]
        return f"Label '{self._label}'", counted or self.schema.classes

    def _giveaways(self) -> dict[int, str]:
        """Find the columns along which the label hardly ever changes, and into what each sorts."""
        sorts: dict[int, str] = {}
        sortings, signs = SORTED_INTO[self.schema.outcome_kind], self.summaries.total(GIVEAWAYS)
        for into, (*changes, chance) in zip(sortings, () if signs is None else signs, strict=False):
            if chance >= FEWEST_CHANCE_CHANGES:
                few = np.flatnonzero(np.array(changes) <= GIVEAWAY_SHARE * chance)
                sorts |= dict.fromkeys(few.tolist(), into)
        return sorts

    def _unit_warnings(self, identifiers: np.ndarray) -> Iterator[str]:
        stats = self.summaries.by_site(MOMENTS)
        for place, name in enumerate(self.asked.numbers):
            census = self.censuses[name]
            is_measure = census.many_numbers and not census.dated and not identifiers[place]
            if is_measure and (odd := odd_scale(stats, place)):
                text = (
                    f"Column '{name}' averages {odd}. Check that the unit is the same. If a number "
                    f"stands for a missing value, say so as in --missing {quoted(name + '=0')}."
                )
                yield Note(text, NoteKind.DOUBT, f"unit of {name}")

    def _tail_warnings(self) -> Iterator[str]:
        """Find the columns whose standard deviation comes from a few of their values alone."""
        if not self.asked.numbers:
            return
        middle, width = Densest.of(self.summaries.total(DENSEST))
        means = self.summaries.total(MOMENTS).mean
        deviations = scales_of(self.summaries)[1]
        ordinary = np.maximum.reduce(
            [LONG_TAIL * width, 100 * abs(middle), 4 * abs(means - middle)]
        )
        for place in np.flatnonzero(deviations > ordinary):
            name = self.asked.numbers[place]
            text = (
                f"Column '{name}' has a few values that are far larger than the rest. Trees do not "
                "mind, but a net or glm may learn nothing from the other values. If they are codes, "
                f"give --missing {quoted(name + '=CODE')}. Otherwise use the column's logarithm."
            )
            yield Note(text, NoteKind.DOUBT, f"tail of {name}")

    def _small_site_warnings(self) -> Iterator[str]:
        """Find the categories of which most sites could name no value, however common."""
        told = self.summaries.by_site(CATEGORY_NAMES).values()
        used = {feature.name for feature in self.schema.features}
        for place, name in enumerate(() if self.is_pooled else self.asked.categories):
            silent = sum(has_rare and not names for names, has_rare in (own[place] for own in told))
            if name in used and 2 * silent > len(told):
                text = (
                    f"At {silent} of {len(told)} sites, too few people share any value of column "
                    f"'{name}' for its name to leave, so common values may be analysed as \"other\". "
                    "List the categories in a codebook, and give it as --schema."
                )
                yield Note(text, NoteKind.DOUBT, f"categories of {name}")

    def _coding_warnings(self) -> Iterator[str]:
        """Compare the sites' categories, and the codes that their moments show."""
        cells, stats = self.counts.by_site(CELL_COUNTS), self.summaries.by_site(MOMENTS)
        column_of = {name: place for place, name in enumerate(self.censuses)}
        for place, name in enumerate(self.asked.numbers):
            worded = {site for site, counts in cells.items() if counts[column_of[name], 1]}
            codes = {  # a site that writes yes and no comes first, and so sets the usual codes
                site: two_codes(float(stats[site].mean[place]), stats[site].squares[place] / count)
                for site in sorted(stats, key=lambda site: site not in worded)
                if (count := stats[site].count[place]) >= FEWEST_ROWS
            }
            yield from coding_notes(name, codes)
        categories = self.summaries.by_site(CATEGORY_NAMES)
        for place, name in enumerate(self.asked.categories):
            named = {site: told[place][0] for site, told in categories.items()}
            partial = {site for site, told in categories.items() if told[place][1]}
            yield from coding_notes(name, named, partial)

    def _class_warnings(self) -> Iterator[str]:
        classes = self.schema.classes
        held = {
            site: [name for name, rows in zip(classes, counts, strict=True) if rows]
            for site, counts in self.counts.by_site(CLASS_COUNTS).items()
        }
        yield from label_notes(self._label, classes, held or self.named)
        if untrained := [name for name, rows in self._class_counts.items() if not rows]:
            yield f"No training row has these classes: {listed(untrained)}."
