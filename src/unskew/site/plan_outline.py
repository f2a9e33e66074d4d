"""A plan in the plain words that a site's operator approves."""

import textwrap
from collections import defaultdict

from pydantic import BaseModel

from unskew.core.errors import printable

WIDTH = 100  # of a line at the terminal
LONGEST_LINE = 20_000  # characters, enough for a list of many columns


class PlanOutline(BaseModel):
    """What a study is for and what it would take from one site. Its texts may be the coordinator's.

    Attributes:
        purpose: The coordinator's own words, or "".
        analyses: A sentence for each thing that is computed or trained.
        columns: Those that are used, or None for all that the site does not drop.
        leaving: Each thing that could leave the site, with its form.
        protections: A sentence for each rule that holds, and for each that does not.
        sites: All the study's sites, or none if they are not known yet.
        options: The plan's other options, as `name = value`.
    """

    purpose: str
    analyses: list[str]
    columns: list[str] | None
    leaving: list[tuple[str, str]]
    protections: list[str]
    sites: list[str]
    options: list[str]

    @property
    def columns_in_words(self) -> str:
        if self.columns is None:
            return "Every column of the file, but for identifiers and those that the site drops."
        return ", ".join(self.columns)

    def __str__(self) -> str:
        by_form = defaultdict(list)
        for what, form in self.leaving:
            by_form[f"What would leave this site: {form[0].lower()}{form[1:]}"].append(what)
        parts = {
            "Purpose, in the coordinator's words": [self.purpose or "None was given."],
            "Sites": [", ".join(self.sites) or "The plan does not list them."],
            "Columns used": [self.columns_in_words],
            "Analyses": self.analyses,
            "Other options": ["; ".join(self.options)] if self.options else [],
            **by_form,
            "Protections": self.protections,
        }
        return "\n".join(
            line for title, texts in parts.items() if texts for line in (title, *map(_item, texts))
        )


def _item(text: str) -> str:
    """Indent every line, so that no text of the coordinator's can pass for a heading."""
    text = printable(text, LONGEST_LINE)
    return textwrap.fill(text, WIDTH, initial_indent="  - ", subsequent_indent="    ")
