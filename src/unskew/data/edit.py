"""A change to a column's name or values, as the user writes it."""

import re
from typing import NamedTuple


class Edit(NamedTuple):
    """One `--rename` or `--recode`. `target` is a column, perhaps with SITE/ in front."""

    target: str
    old: str  # the value to replace; empty for a rename
    new: str

    @staticmethod
    def rename(text: str) -> "Edit":
        target, _, new = (part.strip() for part in text.partition("="))
        if not (target and new):
            raise ValueError("write it as OLD=NEW, or SITE/OLD=NEW for one site")
        return Edit(target, "", new)

    @staticmethod
    def recode(text: str) -> "Edit":
        target, _, change = text.partition(":")
        values = re.split(r"(?<![<>])=", change, maxsplit=1)  # <=50K is a value
        if not target.strip() or len(values) != 2:
            raise ValueError("write it as COL:OLD=NEW, or SITE/COL:OLD=NEW for one site")
        return Edit(target.strip(), values[0].strip(), values[1].strip())
