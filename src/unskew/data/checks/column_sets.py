"""Sites whose tables do not have the same columns."""

import difflib
from collections import Counter
from collections.abc import Mapping, Sequence

from unskew.core.errors import listed, quoted
from unskew.core.notes import Note, NoteKind
from unskew.data.names import header_key, no_column, rename_option


def lacking_columns(
    columns: Mapping[str, Sequence[str]], sites: Mapping[str, str]
) -> tuple[tuple[str, ...], list[str]]:
    """The columns that some place lacks, and a note for each such place.

    `columns` and `sites` go by place, such as a file. A place that seems to have the column under
    another name, or to be another table altogether, is refused.
    """
    keys = {place: {header_key(name): name for name in own} for place, own in columns.items()}
    holders = Counter(key for own in keys.values() for key in own)
    uneven = [key for key, count in holders.most_common() if count < len(keys)]
    lacking: dict[str, list[str]] = {}
    spares: dict[str, str] = {}
    for key in uneven:
        having = [place for place, own in keys.items() if key in own]
        name = keys[having[0]][key]
        for place in (place for place in keys if place not in having):
            spare = [h for k, h in keys[place].items() if not any(k in keys[p] for p in having)]
            same = alike(name, spare) or _in_place_of(
                name, columns[having[0]], columns[place], spare
            )
            lacking.setdefault(place, []).append(name)
            shared = len(keys[place].keys() & keys[having[0]].keys())
            fewest = min(len(keys[place]), len(keys[having[0]]))
            if same or name.removeprefix("column ").isdecimal() or 2 * shared < fewest:
                other = same or next(iter(spare), "OLD")
                first = (
                    f"If '{other}' is the same, add {rename_option(sites[place], other, name)}. "
                )
                fix = (
                    f"{having[0]} has it. {first if spare else ''}"
                    f"To leave it out, add --drop {quoted(name)}. To count it as missing, add it "
                    "empty."
                )
                raise no_column(name, spare, place, fix)
            if spare:
                spares.setdefault(place, rename_option(sites[place], spare[0], name))
    notes: list[str] = [_note(place, names, spares.get(place)) for place, names in lacking.items()]
    return tuple(dict.fromkeys(name for names in lacking.values() for name in names)), notes


def alike(name: str, others: Sequence[str]) -> str | None:
    """The one of `others` that looks like another spelling of `name`."""
    by_key, key = {header_key(other): other for other in others}, header_key(name)
    close = difflib.get_close_matches(key, by_key, n=1)
    close += [k for k in by_key if min(len(k), len(key)) > 2 and (k in key or key in k)]
    return by_key[close[0]] if close else None


def _in_place_of(
    name: str, usual: Sequence[str], own: Sequence[str], spare: Sequence[str]
) -> str | None:
    there = own[usual.index(name)] if len(own) == len(usual) else None
    return there if there in spare else None


def _note(place: str, names: Sequence[str], rename: str | None) -> Note:
    shown = listed(f"'{name}'" for name in names)
    return Note(
        f"{place} has no column {shown}, which counts as missing in all its rows. To leave it out "
        f"everywhere, add --drop {quoted(names[0])}."
        + (f" If it is there under another name, say so as in {rename}." if rename else ""),
        NoteKind.DOUBT,
    )
