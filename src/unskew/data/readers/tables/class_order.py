"""The order of a label's classes, of which the second is the outcome that a model predicts."""

from collections.abc import Sequence

from unskew.data.names import value_key, value_order
from unskew.data.spellings import name_places
from unskew.data.table import Column

# SPSS users often write 1 for yes and 2 for no, so there the word decides and not the code.
_NO_OUTCOME = frozenset(
    {"no", "n", "false", "none", "absent", "negative", "control", "controls", "healthy", "well"}
    | {"normal", "benign", "alive", "survived"}
)


def ordered_classes(label: Column) -> dict[str, int]:
    """Count the classes of one file, in the order of their codes or of their declared levels.

    Where the file gives neither, they are sorted.
    """
    counts = label.as_names()[0]
    codes = {c.name: c.code for c in label.originals.values if c.code} if label.originals else {}
    declared = label.order or sorted(codes, key=lambda name: value_order(codes[name]))
    places = dict(zip(counts, name_places(declared, counts), strict=True))
    if not declared or -1 in places.values():
        return counts
    names = sorted(counts, key=places.__getitem__)
    is_zero_and_one = [codes.get(declared[places[name]]) for name in names] == ["0", "1"]
    if len(names) == 2 and _is_reversed(names, is_zero_and_one):
        names.reverse()
    return {name: counts[name] for name in names}


def ordered_levels(column: Column) -> list[str]:
    """List a category's values for an analysis: like classes, but a declared order always holds."""
    names = list(ordered_classes(column))
    places = dict(zip(names, name_places(column.order, names), strict=True))
    return names if -1 in places.values() else sorted(names, key=places.__getitem__)


def _is_reversed(names: Sequence[str], is_zero_and_one: bool) -> bool:
    first, second = map(value_key, names)
    if is_zero_and_one:  # the code says which is the outcome, as in the program that wrote it
        return False
    return first not in _NO_OUTCOME and (
        second in _NO_OUTCOME or second[:3] in ("no ", "not", "non")
    )
