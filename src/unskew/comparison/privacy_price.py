"""What a comparison's private methods achieve at each ε, against training alone without noise."""

from typing import Any

from unskew.comparison.variants import Variant
from unskew.runs.files.summary import ComparisonSummary, PrivacyPrice
from unskew.runs.privacy.coverage import trains_alone

AT = " at ε="


def at_each_epsilon(variant: Variant, epsilons: list[float]) -> list[dict[str, Any]]:
    """The options of a method's runs. Each has a name of its own, so that none is chosen."""
    if not epsilons:
        return [{}]
    if trains_alone(variant.kind):
        return [{"epsilon": epsilons[0]}]
    return [{"epsilon": e, "name": f"{variant.label}{AT}{e:.12g}"} for e in epsilons]


def prices_of(summary: ComparisonSummary) -> list[PrivacyPrice]:
    """In the order of the runs, which is by method and then by ε."""
    scores = {(entry.partition, entry.method): entry.score for entry in summary.ranking}
    verdicts = [*summary.verdicts, *summary.ceilings]
    configs = {(r.partition, r.method): r.config for r in summary.runs if r.role != "alone"}
    return [
        PrivacyPrice(
            partition=partition,
            method=label.partition(AT)[0],
            epsilon=config["epsilon"],
            label=label,
            score=scores[partition, label],
            verdicts={
                v.site: v.verdict for v in verdicts if (v.partition, v.method) == (partition, label)
            },
        )
        for (partition, label), config in configs.items()
        if config.get("epsilon")
    ]
