"""Keys under which texts that differ only in how they were typed are equal."""

import re
import unicodedata
from decimal import Decimal
from functools import lru_cache

_NUMBER = re.compile(r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)(e[+-]?[0-9]{1,3})?")
_INVISIBLE = dict.fromkeys(map(ord, "\ufeff\u200b\u2060\u200e\u200f\u00ad"))
PLAIN_MARKS = str.maketrans("‘’“”–—−", "''\"\"---")


def tidy(text: str) -> str:
    return " ".join(unicodedata.normalize("NFC", text).translate(_INVISIBLE).split())


@lru_cache(maxsize=2**16)
def folded(text: str) -> str:
    """Return the text in lower case, with plain spaces, quotes and dashes."""
    return unicodedata.normalize("NFKC", tidy(text)).casefold().translate(PLAIN_MARKS)


@lru_cache(maxsize=2**16)
def value_key(text: str) -> str:
    """Equal for values that differ in case, spacing, a closing full stop or a number's form."""
    key = folded(text)
    if _NUMBER.fullmatch(key):
        return f"{Decimal(key).normalize() + 0:f}" if len(key) < 28 else key
    return key.removesuffix(".") or key


def is_number(text: str) -> bool:
    return _NUMBER.fullmatch(text) is not None
