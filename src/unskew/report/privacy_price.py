"""What differential privacy costs a comparison, in words and as a table."""

from collections import Counter

from unskew.core.groups import grouped
from unskew.core.notes import as_note
from unskew.report.advice import named
from unskew.report.findings import Findings
from unskew.report.site_tables import FEW_SITES
from unskew.report.tables import TextTable
from unskew.runs.files.summary import PrivacyPrice
from unskew.runs.privacy.spending import TOPIC, spending_text

UNITS = {"row": "each row", "group": "each group", "site": "each site"}
WORDS = {"helps": "still helps", "hurts": "hurts"}


def prices_in(found: Findings) -> list[PrivacyPrice]:
    return [price for price in found.summary.privacy_price if price.partition == found.partition]


def price_sentences(found: Findings) -> list[str]:
    """Say what was spent or, where there are several ε, what the featured method gains at each."""
    if len(found.runs) == 1 and (spent := found.example.privacy).unit:
        sentences = [
            f"Differential privacy for {UNITS[spent.unit]}: ε = {spent.epsilon:.3g} at δ = "
            f"{spent.delta:g}. privacy.md says what that does not cover."
        ]
        if statistics := found.example.inputs.get("spent"):
            sentences.append(spending_text(spent.epsilon or 0, spent.delta or 0, 1, statistics))
        return sentences
    if total := [note for note in found.summary.notes if as_note(note).topic == TOPIC]:
        return total
    prices = prices_in(found)
    method = next((price.method for price in prices if price.label == found.featured), None)
    own = [p for p in prices if p.method == method and set(p.verdicts.values()) - {"withheld"}]
    return list(map(_sentence, own))


def _sentence(price: PrivacyPrice) -> str:
    sites = grouped(price.verdicts, price.verdicts.__getitem__)
    names = {answer: named(own, len(price.verdicts)) for answer, own in sites.items()}
    clear = " and ".join(f"{WORDS[answer]} {names[answer]}" for answer in WORDS if answer in names)
    start = f"At ε = {price.epsilon:g}, "
    if not clear:
        return f"{start}it is unclear whether joining with {price.method} helps any site."
    rest = f" For {names['unclear']} it is unclear." if "unclear" in names else ""
    return f"{start}joining with {price.method} {clear}.{rest}"


def price_table(found: Findings) -> TextTable | None:
    prices = prices_in(found)
    if len({price.epsilon for price in prices}) < 2:
        return None
    sites = list(next((price.verdicts for price in prices if price.verdicts), ()))
    few = len(sites) <= FEW_SITES
    columns = sites if few else ["helps", "unclear", "hurts"]

    def cells(price: PrivacyPrice) -> list[str]:
        counts = Counter(price.verdicts.values())
        return [price.verdicts.get(c, "") if few else f"{counts[c]:,}" for c in columns]

    return TextTable(
        f"The price of privacy{found.qualifier}",
        ["method", "ε", found.lead.title, *columns],
        [[p.method, f"{p.epsilon:g}", found.lead.text(p.score), *cells(p)] for p in prices],
        [
            *["Verdicts are against training alone, without noise."] * bool(sites),
            "Each ε is that of one run. At real sites, a comparison's runs share one --epsilon.",
        ],
    )
