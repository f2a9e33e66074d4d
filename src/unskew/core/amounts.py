"""Large numbers for people: 1.25 MB."""

import re

PREFIXES = ("", "k", "M", "G", "T")


def amount(value: float, unit: str = "") -> str:
    """Three digits and a decimal prefix."""
    for prefix in PREFIXES:
        if value < 999.5 or prefix == PREFIXES[-1]:
            break
        value /= 1000
    return f"{value:.3g} {prefix}{unit}".rstrip()


def parse_amount(text: object) -> int:
    """The inverse of `amount`. It also takes forms like 2e6."""
    found = re.fullmatch(r"\s*(\d[\d.]*(?:e\+?\d{1,2})?)\s*([kmgt]?)b?\s*", str(text).lower())
    if found is None:
        raise ValueError("write a number such as 2e6, 500k or 1.5GB")
    return round(float(found[1]) * 1000 ** [p.lower() for p in PREFIXES].index(found[2]))
