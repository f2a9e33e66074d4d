"""Holding files in one place to their codebook, as each real site does in its own check."""

from collections.abc import Iterator

import numpy as np

from unskew.core.errors import InputError
from unskew.core.notes import Note, NoteKind
from unskew.data.checks.fit.column import expected_columns, findings_in
from unskew.data.checks.fit.expected import Cells, Expected
from unskew.data.checks.fit.findings import Finding, Kind
from unskew.data.checks.fit.quantities import quantity_of
from unskew.data.dataset import Dataset, Rows
from unskew.data.read_options import Unlabelled
from unskew.data.schema.codebook import Codebook
from unskew.data.table import Column, Table

MOST_TOLD = 3  # problems, which is all that one message has room for
MOST_SITES = 100  # that are judged one by one
OF_A_WHOLE_SITE = Kind.OTHER_UNIT, Kind.CONSTANT
IN_THE_CODEBOOK = {
    Kind.OUT_OF_RANGE: "If they are right, widen the bounds in the --schema file.",
    Kind.CONSTANT: "If they are right, widen the bounds in the --schema file.",
    Kind.MISSING_CODE: "If they are right, give the column bounds in the --schema file.",
    Kind.OTHER_UNIT: "If they are right, give the column its own unit and scale in the --schema file.",
    Kind.UNKNOWN_LEVEL: "Or list them in the --schema file, or give the column other = true there.",
}


def hold_to_codebook(dataset: Dataset, codebook: Codebook, where: str = "") -> list[str]:
    """Refuse values that the codebook rules out, and return a warning on each doubtful column."""
    refusals: dict[tuple[str, Kind], str] = {}
    warnings: list[str] = []
    for place, cells, is_file in _parts(dataset, codebook, where):
        for finding in findings_in(cells):
            if not finding.is_problem or not (is_file or finding.kind in OF_A_WHOLE_SITE):
                continue
            text = (
                f"In {place}, column '{finding.column}' does not fit the codebook. {finding.text}"
            )
            if _is_ruled_out(finding, cells):
                refusals.setdefault((finding.column, finding.kind), _with_fixes(text, finding))
            elif finding.kind in OF_A_WHOLE_SITE:
                topic = f"{finding.kind} in {finding.column}"
                warnings.append(Note(f"{text} They are used as they stand.", NoteKind.DOUBT, topic))
    if refusals:
        told, others = list(refusals.values())[:MOST_TOLD], len(refusals) - MOST_TOLD
        rest = [f"`unskew check` lists these and {others:,} more."] if others > 0 else []
        raise InputError("\n".join([*told, *rest]))
    return warnings


def _parts(dataset: Dataset, codebook: Codebook, where: str) -> Iterator[tuple[str, Cells, bool]]:
    """Yield each column of each file, and then of each site in it, with the place and which it is."""
    columns = expected_columns(codebook.columns, where, isinstance(dataset.reading, Unlabelled))
    for rows in filter(None, (dataset.train, dataset.test)):
        if not isinstance(table := rows.x, Table):
            return
        found = [
            (expected, table.column(expected.name))
            for expected in columns
            if table.has(expected.name)
        ]
        label = dataset.reading.label_columns.get("label")
        if codebook.label and label and dataset.outcome_kind == "regression":
            found.append((Expected(label, "number", codebook.label, "label"), Column(rows.y)))
        for place, own, is_file in _places(dataset, rows):
            for expected, column in found:
                yield place, Cells(expected, column[own], table.origin[own, 1]), is_file


def _places(dataset: Dataset, rows: Rows) -> Iterator[tuple[str, np.ndarray, bool]]:
    """List the files, and the sites that share one, where the others' rows would hide a unit."""
    sources, origin = rows.x.sources, rows.x.origin[:, 0]
    for number, source in enumerate(sources):
        yield source, np.flatnonzero(origin == number), True
    if rows.site is not None and len(sources) < len(dataset.sites) <= MOST_SITES:
        for number in np.unique(rows.site):
            yield f"site {dataset.sites[number]}", np.flatnonzero(rows.site == number), False


def _is_ruled_out(finding: Finding, cells: Cells) -> bool:
    """Tell a problem that the codebook settles from one that only its rough scale suggests."""
    if finding.kind not in OF_A_WHOLE_SITE:
        return finding.kind in IN_THE_CODEBOOK  # the others stop the reading anyway
    (low, high), numbers = cells.expected.entry.bounds, cells.column.numbers
    is_known_unit = finding.kind == Kind.OTHER_UNIT and quantity_of(finding.column) is not None
    return is_known_unit or bool(((numbers < low) | (numbers > high)).any())


def _with_fixes(text: str, finding: Finding) -> str:
    advice = finding.advice
    if finding.options:
        advice = f"{advice.removesuffix('.')}: {' '.join(finding.options)}."
    return " ".join(filter(None, [text, finding.place, advice, IN_THE_CODEBOOK[finding.kind]]))
