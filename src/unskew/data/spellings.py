"""When two spellings of a number are one category, as 01 and 1 are, or two, as 0389 and 389 are.

Zeros are formatting in a list of values that all have them to one width, or that have none. In any
other list they are part of the codes, and only the same spelling is the same value.
"""

import re
from collections.abc import Iterable, Mapping, Sequence

from unskew.data.text_keys import folded, is_number, value_key

WIDEST_PADDING = 12  # digits
_CODE = re.compile(r"0\d+(\.\d+)?|\d{1,4}\.\d0|\d+e\d{1,3}", re.ASCII)


def code_key(text: str) -> str:
    """Like `value_key`, but 0389, 250.00 and 1E5 each differ from the plain number."""
    key = folded(text)
    return key if _CODE.fullmatch(key) else value_key(text)


def plain_name(text: str) -> str:
    """Write a number without the zeros that do not change it. Leave any other text as it is."""
    return value_key(text) if is_number(folded(text)) else text


def has_leading_zero(text: str) -> bool:
    return text[:1] == "0" and text[1:2].isdigit()


def zeros_matter(names: Iterable[str]) -> bool:
    """Tell whether these values are codes whose zeros, or whose E, cannot be mere formatting."""
    keys = set(filter(is_number, map(code_key, names)))
    if not (codes := set(filter(_CODE.fullmatch, keys))):
        return False
    if any("e" in code for code in codes) or len(set(map(value_key, keys))) < len(keys):
        return True
    parts = [key.partition(".") for key in keys if not key.startswith("-")]
    padded = {len(whole) for whole, _, _ in parts if has_leading_zero(whole)}
    if padded and padded != {min(len(whole) for whole, _, _ in parts)}:
        return True
    decimals = [digits for _, _, digits in parts]
    has_trailing_zero = any(len(digits) == 2 and digits[1] == "0" for digits in decimals)
    return has_trailing_zero and len(set(map(len, decimals))) > 1


def differ_in_format(lists: Sequence[Iterable[str]]) -> bool:
    """Tell whether each site formats its numbers in one way, and not all in the same."""
    return not any(map(zeros_matter, lists)) and zeros_matter(n for own in lists for n in own)


def stripped_twin(values: Mapping[str, Sequence[str]]) -> tuple[str, str, str, str] | None:
    """Find a site without leading zeros that has 389, where another needs the zero of 0389.

    Return that site and its value, and then the other site and its value.
    """
    if not any(map(zeros_matter, values.values())):
        return None
    padded = {
        value_key(n): (site, n) for site in values for n in values[site] if has_leading_zero(n)
    }
    for site, names in values.items():
        twins = [name for name in names if value_key(name) in padded]
        if twins and not any(map(has_leading_zero, names)):
            return site, twins[0], *padded[value_key(twins[0])]
    return None


def name_places(listed: Sequence[str], names: Iterable[str]) -> list[int]:
    """Find each name among the `listed` categories or classes. One that is not there gets −1."""
    written = {name: place for place, name in enumerate(listed)}
    by_code = {code_key(name): place for name, place in written.items()}
    by_value = {} if zeros_matter(listed) else {value_key(n): p for n, p in written.items()}
    return [
        written.get(name, by_code.get(code_key(name), by_value.get(value_key(name), -1)))
        for name in names
    ]


def number_spellings(name: str) -> list[str]:
    """List the usual ways to write a category that is a number: 07, 7, 7.0, 7.00 and so on.

    `name_places` says which of them a model takes for that category.
    """
    if not is_number(plain := plain_name(name)):
        return [name]
    whole, point, decimals = plain.partition(".")
    padded = (whole.zfill(width) + point + decimals for width in range(WIDEST_PADDING + 1))
    fixed = (f"{whole}.{decimals.ljust(width, '0')}" for width in (1, 2))
    return list(dict.fromkeys([name, *padded, *fixed]))
