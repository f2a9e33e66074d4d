"""Setting a user's words in Markdown, so that they are shown as they were written."""

import re

_CONTROLS = re.compile(r"[\x00-\x1f\x7f]+")
# Not every renderer lets a backslash disarm a tag, and all of them know these entities.
_ESCAPES = str.maketrans(
    {"<": "&lt;", "&": "&amp;", **{mark: f"\\{mark}" for mark in "\\`*_[]>|$~#"}}
)
_LIST_MARKER = re.compile(r"^([-+]|\d+[.)])(?= )")


def markdown_text(text: str) -> str:
    """Return `text` on one line, without any meaning as markup."""
    escaped = _CONTROLS.sub(" ", text).translate(_ESCAPES)
    return _LIST_MARKER.sub(lambda marker: f"{marker[0][:-1]}\\{marker[0][-1]}", escaped)
