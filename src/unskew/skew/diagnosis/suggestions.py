"""Which methods to compare for which skew."""

from unskew.skew.diagnosis.findings import Skews, Suggestion

STRONG = 0.5  # a label skew's score

# For each finding, methods and what each does about it. A method is listed for its first finding.
GUIDE: dict[str, dict[str, str]] = {
    "labels differ in meaning": {
        "fedcollab": "it trains a model for each group of sites that agree",
        "pfedgraph": "it mixes only models that moved the same way, and needs no set-up",
    },
    "strong label skew": {
        "pfedjs": "each site gets its own model from sites with the same classes",
        "stratify": "one model sees all classes in every step, at the price of many round trips",
    },
    "label skew": {
        "scaffold": "it corrects each site's drift towards its own classes",
        "finetune": "each site adapts the shared model to its own mix of classes",
    },
    "feature skew": {
        "finetune": "each site adapts the shared model to its own inputs",
        "pfedgraph": "each site learns most from those whose models moved as its own did",
    },
    "quantity skew": {"fedavg": "it weights sites by their rows, and the small ones gain most"},
    "no skew": {"fedavg": "the remedies have nothing to mend"},
}
YARDSTICK = "The yardstick: a remedy has to beat plain averaging to be worth its cost."


def suggestions(skews: Skews) -> list[Suggestion]:
    whys: dict[str, str] = {}
    for finding in findings_of(skews):
        for method, why in GUIDE[finding].items():
            whys.setdefault(method, f"{finding.capitalize()}: {why}.")
    whys.setdefault("fedavg", YARDSTICK)
    return [Suggestion(method=method, why=why) for method, why in whys.items()]


def findings_of(skews: Skews) -> list[str]:
    """The keys of `GUIDE` that apply, the weightiest first."""
    labels = skews.label_skew
    applies = {
        "labels differ in meaning": bool(skews.relabelled),
        "strong label skew": labels.skewed and labels.score >= STRONG,
        "label skew": labels.skewed,
        "feature skew": skews.feature_skew.skewed,
        "quantity skew": skews.quantity_skew.skewed,
    }
    return [finding for finding, found in applies.items() if found] or ["no skew"]
