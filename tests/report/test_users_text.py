"""A user's names stay text in Markdown, in spreadsheets and in the commands that messages suggest."""

import csv
import html
import io
import shlex

import pandas as pd
import pytest
from markdown_it import MarkdownIt

from tests.tables import patients, prepared
from unskew.core.markdown import markdown_text
from unskew.report.spreadsheet import predictions_csv

NAMES = ["<img src=x onerror=alert(1)>", "[a](b) *c* `d` _e_ &amp; \\", "a | b #", "- a", "1. a"]


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("frame", ["{}", "## {}", "| {} |\n|---|"])
def test_markdown_shows_a_name_as_it_was_written(name, frame):
    render = MarkdownIt().enable("table").render
    expected = render(frame.format("NAME")).replace("NAME", html.escape(name))
    assert render(frame.format(markdown_text(name))) == expected


def test_site_names_in_the_privacy_statement(run):
    rows = patients(60).assign(ward=NAMES[:2] * 30)
    result = run(data=rows, label="disease", site="ward", rounds=1)
    page = MarkdownIt().render((result.folder / "privacy.md").read_text(encoding="utf-8"))
    assert all(html.escape(name) in page for name in NAMES[:2])


@pytest.mark.parametrize(("kept", "written"), [("=1+1", "'=1+1"), ("prediction", "prediction")])
def test_no_cell_of_the_predictions_is_a_formula(kept, written):
    rows = [["@SUM(A1)", "=a", 0.25], ["-3", "b", 0.5]]
    text = predictions_csv(pd.DataFrame(rows, columns=[kept, "prediction", "probability_b"]))
    assert list(csv.reader(io.StringIO(text))) == [
        [written, "prediction", "probability_b"],
        ["'@SUM(A1)", "'=a", "0.25"],
        ["-3", "b", "0.5"],
    ]


def test_a_suggested_option_is_one_word_to_a_shell():
    name = "Crohn's $(id)"
    rows = patients(60)
    coded = rows.assign(**{name: rows.age.mask(rows.index % 10 == 0, 9999)})
    commands = [note.partition(", add ")[2] for note in prepared(coded, rows).notes]
    assert ["--missing", f"{name}=9999"] in map(shlex.split, commands)
    assert ["--drop", f"{name}."] in map(shlex.split, commands)
