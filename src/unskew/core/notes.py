"""Messages to the user that say what they are about, so that no code needs to read their words."""

from collections.abc import Iterable
from enum import StrEnum
from typing import Annotated, Any, Self

from pydantic import BaseModel, PlainSerializer, PlainValidator, computed_field, model_validator

from unskew.core.errors import abridged


class NoteKind(StrEnum):
    INFO = "info"
    LEFT_OUT = "left_out"  # part of the data is not used
    DOUBT = "doubt"  # data that is used as it stands, and may be wrong
    SETBACK = "setback"  # a run ended far worse than it was, or than guessing
    SLOW_PATH = "slow_path"  # a faster way could not be used
    LOST_WORK = "lost_work"  # what was saved could not be used, and is done again


class Note(str):
    """A message with a kind. It is a string, as the notes in every summary are.

    Notes with one `topic` say the same thing, such as one warning with each fold's figures.
    """

    kind: NoteKind
    topic: str

    def __new__(cls, text: str, kind: str = NoteKind.INFO, topic: str = "") -> Self:
        note = super().__new__(cls, abridged(text))
        note.kind, note.topic = NoteKind(kind), topic
        return note


def as_note(text: str) -> Note:
    return text if isinstance(text, Note) else Note(text)


def distinct(notes: Iterable[str]) -> list[str]:
    """The first note on each topic."""
    first: dict[str, str] = {}
    for note in notes:
        first.setdefault(as_note(note).topic or note, note)
    return list(first.values())


class WithNotes(BaseModel):
    """A summary that stores its notes as text, and beside them each one's kind and topic."""

    notes: list[Annotated[str, PlainValidator(as_note), PlainSerializer(str)]] = []

    @computed_field  # type: ignore[prop-decorator]
    @property
    def note_kinds(self) -> list[tuple[str, str]]:
        return [(note.kind.value, note.topic) for note in map(as_note, self.notes)]

    @model_validator(mode="before")
    @classmethod
    def _with_kinds(cls, values: Any) -> Any:
        if not (isinstance(values, dict) and values.get("note_kinds")):
            return values
        pairs = zip(values["notes"], values["note_kinds"], strict=True)
        return values | {"notes": [Note(text, *about) for text, about in pairs]}
