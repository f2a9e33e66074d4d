"""Methods' names as their papers write them, for LaTeX."""

import re
from collections.abc import Iterable
from dataclasses import replace

from unskew.methods.catalogue import METHODS
from unskew.report.tables import TextTable

# The others are written as their classes are.
SPELLINGS = {
    "finetune": "Fine-tuning",
    "scaffold": "SCAFFOLD",
    "gcfed": "GC-Fed",
    "localgc": "Local GC",
    "globalgc": "Global GC",
    "stratify-single": "Stratify (single)",
    "bvr-lsgd": "BVR-L-SGD",
    "minibatch-sgd": "Minibatch SGD",
    "lg-fedavg": "LG-FedAvg",
    "race": "RACE",
    "moon": "MOON",
    "apfl": "APFL",
    "ifca": "IFCA",
    "glm": "GLM",
}


def display_name(method: str) -> str:
    """A name that the user gave stays as it is."""
    parts = method.split("+")
    if not all(part in METHODS for part in parts):
        return method
    names = (SPELLINGS.get(part, METHODS[part].__name__) for part in parts)
    return " + ".join(re.sub("^PFed", "pFed", name) for name in names)


def with_display_names(table: TextTable, methods: Iterable[str]) -> TextTable:
    names = {method: display_name(method) for method in methods}

    def cell(text: str) -> str:
        method = text.removesuffix("*")
        return names.get(method, method) + text[len(method) :]

    def sentence(text: str) -> str:
        """Names that are also plain words, such as local, stay in lower case."""
        own = {k: v for k, v in names.items() if v != k.capitalize() and k != "race"}
        return re.sub(r"[\w+-]+", lambda word: own.get(word[0], word[0]), text)

    named = [header == "method" for header in table.headers]
    return replace(
        table,
        caption=sentence(" ".join([f"{table.title}.", *table.notes])),
        footer=sentence(table.footer),
        headers=[sentence(cell(header)) for header in table.headers],
        rows=[[cell(c) if is_name else c for c, is_name in zip(row, named)] for row in table.rows],  # noqa: B905
    )
