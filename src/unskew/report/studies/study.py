"""What a study found and how it was run: all from which its report is written."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from unskew.analyses.describe.results import Description
from unskew.analyses.estimate.results import Estimates
from unskew.analyses.flow import FlowChart
from unskew.core.notes import NoteKind, as_note, distinct
from unskew.federation.cost import Cost
from unskew.privacy.protections import Protections


@dataclass(frozen=True)
class Provenance:
    """The circumstances of a `describe`, an `estimate` or both.

    Attributes:
        cost: Of all the exchanges.
        rules: The protections that held.
        is_simulated: Whether one party held all the rows.
        sites: Their names.
        options: Those of `config.toml`, as plain JSON values.
        reading: How the files were read, or "".
        notes: What the user should know besides the analyses' own notes.
    """

    cost: Cost
    rules: Protections
    is_simulated: bool
    sites: Sequence[str]
    options: Mapping[str, Any] = field(default_factory=dict)
    reading: str = ""
    notes: Sequence[str] = ()


@dataclass(frozen=True)
class Study:
    """All that one folder reports: a description, a regression or both."""

    description: Description | None
    estimates: Estimates | None
    record: Provenance

    @property
    def flow(self) -> FlowChart:
        """The regression's if there is one, which may leave out more rows than the description."""
        analysis = self.estimates or self.description
        assert analysis
        return analysis.flow

    @property
    def notes(self) -> list[str]:
        sources = (self.estimates, self.description, self.record)
        return distinct(note for source in sources for note in getattr(source, "notes", ()))

    @property
    def warnings(self) -> list[str]:
        """The notes that cast doubt on a result."""
        return [note for note in self.notes if as_note(note).kind == NoteKind.DOUBT]
