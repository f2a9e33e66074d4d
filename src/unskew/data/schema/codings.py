"""Sites that seem to write the same values in different ways, and the `--recode` that mends it."""

import math
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence

from unskew.core.errors import listed
from unskew.core.notes import Note, NoteKind
from unskew.data.names import is_number, recode_option, value_key, value_order
from unskew.data.spellings import stripped_twin
from unskew.data.table import TRUTHS

MOST_VALUES = 12
FEWEST_ROWS = 10

Values = Mapping[str, Sequence[str]]  # by site


def two_codes(mean: float, variance: float) -> list[str]:
    """The two neighbouring whole numbers that alone can have these moments, if any."""
    low = math.floor(mean)
    both = variance > 0 and math.isclose(variance, (mean - low) * (low + 1 - mean), rel_tol=1e-9)
    return [str(low), str(low + 1)] if both and abs(low) < 10 else []


def coding_notes(name: str, values: Values, partial: Collection[str] = ()) -> Iterator[str]:
    """Where a site's few values are unlike the usual ones, as M and F are, or are them plus one.

    The `partial` sites have further values that are too rare to name, so a shift cannot be seen.
    """
    if twin := stripped_twin(values):
        site, plain, other_site, padded = twin
        yield Note(
            f"Column '{name}' has {padded} at site {other_site} and {plain} at site {site}, which "
            "are two categories. If a spreadsheet removed that site's leading zeros, export its "
            f"file again, or add {recode_option(site, name, plain, padded)}.",
            NoteKind.DOUBT,
            f"spellings of {name}",
        )
        return
    sets = _sets(values)
    if (usual := _usual(sets)) is None:
        return
    for site, own in sets.items():
        apart = not any(own & other for other in sets.values() if other != own)
        is_shifted = _shifted(own, sets[usual]) and site not in partial and usual not in partial
        if own != sets[usual] and (apart or is_shifted):
            yield _note(f"Column '{name}' has", name, site, usual, values)
            return


def label_notes(name: str, classes: Sequence[str], held: Values) -> list[str]:
    """`held` are the classes of each site. Sites may well hold different ones, so more must fit."""
    sets, keys = _sets(held), set(map(value_key, classes))
    synonyms = ({"yes", "y", "true"}, {"no", "n", "false"})
    mixed = len(set(map(is_number, keys))) > 1 or any(len(group & keys) > 1 for group in synonyms)
    distinct, usual = set(sets.values()), _usual(sets)
    if usual is not None and len(distinct) > 1 and len(set(map(len, distinct))) == 1:
        site = next(site for site in sets if sets[site] != sets[usual])
        apart = sum(map(len, distinct)) == len(keys)
        if len(distinct) == 2 and sets[site] | sets[usual] == keys:
            odd = apart or _shifted(sets[site], sets[usual])
        else:  # as many as a partition that deals out numbered classes would make
            odd = apart and not all(map(is_number, keys))
        if odd:
            opening = (
                "The label is written in more than one way: it is" if mixed else "The label is"
            )
            return [_note(opening, name, site, usual, held)]
    text = (
        f"The label is written in more than one way: {listed(classes, MOST_VALUES)}. Each is a "
        f"class of its own. If some mean the same, add {recode_option(None, name, 'OLD', 'NEW')}."
    )
    return [Note(text, NoteKind.DOUBT, f"spellings of {name}")] if mixed else []


def _sets(values: Values) -> dict[str, frozenset[str]]:
    few = {site: own for site, own in values.items() if 1 < len(own) <= MOST_VALUES}
    return {site: frozenset(map(value_key, own)) for site, own in few.items()}


def _usual(sets: Mapping[str, frozenset[str]]) -> str | None:
    counts = Counter(sets.values())
    return max(sets, key=lambda site: counts[sets[site]], default=None)


def _shifted(own: frozenset[str], usual: frozenset[str]) -> bool:
    """Whether one site counts from 0 and the other from 1."""
    runs = [{str(start + n) for n in range(len(own))} for start in (0, 1)]
    return own != usual and own in runs and usual in runs


def _note(opening: str, name: str, site: str, usual: str, values: Values) -> Note:
    own, others = (sorted(values[s], key=value_order) for s in (site, usual))
    pairs = _pairs(own, others)
    options = " ".join(recode_option(site, name, old, pairs.get(old, "NEW")) for old in own)
    check = "and check which is which" if pairs else "with the right value for each NEW"
    return Note(
        f"{opening} {listed(own)} at site {site}, but {listed(others)} at site {usual}. If these "
        f"mean the same, write them alike, {check}: {options}",
        NoteKind.DOUBT,
        f"spellings of {name}",
    )


def _pairs(own: Sequence[str], usual: Sequence[str]) -> dict[str, str]:
    """Which value is which, where their order or spelling says so."""
    if len(own) == len(usual) and all(map(is_number, [*own, *usual])):
        return dict(zip(own, usual, strict=True))

    def same(one: str, other: str) -> bool:
        short, long = sorted((value_key(one), value_key(other)), key=len)
        truths = {float(k) if is_number(k) else TRUTHS.get(k, k) for k in (short, long)}
        return len(truths) == 1 or (short.isalpha() and long.startswith(short))

    found = {old: [new for new in usual if same(old, new)] for old in own}
    return (
        {old: new[0] for old, new in found.items()}
        if all(len(n) == 1 for n in found.values())
        else {}
    )
