"""The texts that list a comparison's variants and models, such as `weak=fedprox`."""

import re


def split_variant(text: str) -> tuple[str | None, str]:
    """Its name, if it has one, and its method."""
    found = re.fullmatch(r"(\w[^=:]*?)\s*=\s*(.*)", text)
    return (found[1], found[2]) if found else (None, text)


def split_models(text: str) -> list[str]:
    """At its commas, unless they belong to one file's path."""
    pieces = [piece.strip() for piece in text.split(",")]
    return pieces if all(re.fullmatch(r"[\w-]+|.+:\w+", piece) for piece in pieces) else [text]
