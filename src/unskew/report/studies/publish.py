"""The files of a `describe` or an `estimate`, and what is printed of them."""

import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from unskew.core.amounts import amount
from unskew.core.files import write_atomic, write_json
from unskew.core.version import VERSION
from unskew.report.contents import Block
from unskew.report.pages import render
from unskew.report.studies.check_tables import hazards_table, heterogeneity_table
from unskew.report.studies.coefficients import coefficients_table
from unskew.report.studies.data_files import description_data, estimates_data
from unskew.report.studies.journal import pasteable
from unskew.report.studies.methods import methods_paragraph
from unskew.report.studies.model_words import model_name, model_title, size_sentence
from unskew.report.studies.numbers import counted
from unskew.report.studies.participants import included_text
from unskew.report.studies.study import Study
from unskew.report.studies.summary import summary_of
from unskew.report.studies.survival_table import survival_table
from unskew.report.studies.table1 import table1
from unskew.report.tables import TextTable, capitalised
from unskew.runs.files import folders
from unskew.runs.files.names import CONFIG, REPORT, STATEMENT, SUMMARY

if TYPE_CHECKING:
    from unskew.report.studies.figures import SavedFigure

METHODS = "methods.txt"
MOST_PRINTED_NOTES = 8
# A file's size could be a small site's, or give away that only a few rows were left out.
ROW_COUNT = re.compile(r"\b\d[\d,]* rows?, ")


def publish_study(folder: Path, study: Study) -> None:
    """Write all the files. The summary comes last, and so marks a folder that is complete."""
    with folders.writing(folder):
        for name, content in _files(study):
            (folder / name).parent.mkdir(exist_ok=True)
            write_atomic(folder / name, content)
        write_json(folder / SUMMARY, summary_of(study))


def study_tables(study: Study) -> dict[str, list[TextTable]]:
    """Return the panels of each table, by the stem of its files."""
    tables, min_cell = {}, study.record.rules.min_cell
    if description := study.description:
        tables["table1"] = table1(description, min_cell)
        tables["survival"] = survival_table(description, min_cell)
    if estimates := study.estimates:
        tables["coefficients"] = [coefficients_table(estimates, study.record)]
        tables["proportional_hazards"] = hazards_table(estimates)
        tables["heterogeneity"] = heterogeneity_table(estimates)
    return {stem: panels for stem, panels in tables.items() if panels and panels[0].rows}


def study_blocks(study: Study, folder: Path) -> list[Block]:
    """Return what is printed: the warnings, the first panel of each table, and the main notes."""
    tables = [
        replace(
            first,
            notes=[*first.notes, *(["Each group's column is in the report."] if rest else [])],
        )
        for first, *rest in study_tables(study).values()
    ]
    warnings = "\n".join(f"Warning: {warning}" for warning in study.warnings)
    notes = [f"Note: {note}" for note in study.notes if note not in study.warnings]
    if more := notes[MOST_PRINTED_NOTES + 1 :]:
        notes[MOST_PRINTED_NOTES:] = [f"The report has {len(more) + 1:,} more notes."]
    blocks: list[Block] = [warnings, *tables, "\n".join(notes), f"Report: {folder / REPORT}"]
    return list(filter(None, blocks))


def _files(study: Study) -> Iterator[tuple[str, str | bytes]]:
    data = description_data(study.description) if study.description else {}
    data |= estimates_data(study.estimates) if study.estimates else {}
    yield from ((f"{stem}.csv", table.csv()) for stem, table in data.items())
    tables, methods = study_tables(study), methods_paragraph(study)
    for stem, panels in tables.items():
        yield from pasteable(stem, panels).items()
    yield METHODS, methods + "\n"
    figures = _drawn(study)
    for figure in (figure for part in figures.values() for figure in part):
        yield from ((f"{figure.stem}.{kind}", file) for kind, file in figure.files.items())
    cost = study.record.cost
    page = render(
        "study.html",
        title=_title(study),
        about=[counted(len(study.record.sites), "site"), f"unskew {VERSION}"],
        words=list(_opening(study)),
        study=study,
        reading=ROW_COUNT.sub("", study.record.reading),
        tables=tables,
        figures=figures,
        data=list(data),
        notes=[note for note in study.notes if note not in study.warnings],
        sent=(amount(cost.bytes_up, "B"), amount(cost.bytes_down, "B")),
        exchanges=counted(cost.round_trips, "exchange"),
        methods=methods,
        files={"statement": STATEMENT, "config": CONFIG, "summary": SUMMARY, "methods": METHODS},
    )
    yield REPORT, page


def _drawn(study: Study) -> dict[str, list["SavedFigure"]]:
    from unskew.report.studies.figures import study_figures  # Matplotlib is slow to import

    return study_figures(study)


def _title(study: Study) -> str:
    if study.estimates is None:
        return "Description of the participants"
    name = model_name(study.estimates)
    return f"The participants, and a {name}" if study.description else capitalised(name)


def _opening(study: Study) -> Iterator[str]:
    if estimates := study.estimates:
        yield f"{model_title(estimates)}."
        yield size_sentence(estimates, study.record)
    if description := study.description:
        yield f"The description includes {included_text(description.flow, study.record)}."
