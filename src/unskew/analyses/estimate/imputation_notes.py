"""An imputation in words: the methods for a paper, and the notes for its user."""

from collections.abc import Iterator, Sequence

from unskew.core.errors import listed
from unskew.queries.estimate.imputation_chain import History
from unskew.queries.estimate.imputation_counts import MissingCounts
from unskew.queries.estimate.imputation_inputs import Layout
from unskew.queries.estimate.imputation_plan import Plan, Target

REGRESSIONS = {0: "linear", 2: "logistic"}  # by the number of levels
SCALES = {"log": " on the log scale", "sqrt": " on the square-root scale", "": ""}
MOST_NAMES = 30


def methods_of(plan: Plan, layout: Layout, histories: Sequence[History]) -> Iterator[str]:
    """Give the sentences for a paper's methods."""
    if plan.imputed:
        by_kind: dict[str, list[str]] = {}
        for target in plan.imputed:
            words = layout.variables[target.place].name + SCALES[plan.scales[target.place].function]
            kind = REGRESSIONS.get(len(target.levels), "multinomial logistic")
            by_kind.setdefault(kind, []).append(words)
        kinds = "; ".join(f"{kind} regression for {', '.join(by_kind[kind])}" for kind in by_kind)
        first = sum(cycle.analysis is None for cycle in histories[0])
        cycles = f" by chained equations with {first} cycles" if first > 1 else ""
        yield (
            f"Missing values were imputed {len(histories)} times{cycles}, assuming that they were "
            f"missing at random ({kinds})."
        )
        outcome = " and the outcome"
        if plan.model.family == "cox":
            outcome = ", the event and the site's Nelson-Aalen cumulative hazard"
        yield (
            f"The predictors were the model's other variables{outcome}. Each site had its own "
            "intercept, which was drawn from the distribution between sites where it had few values "
            "or none."
        )
        if plan.compatible:
            yield (
                f"A further {len(histories[0]) - first} cycles drew the values under the analysis "
                "model itself (substantive-model-compatible fully conditional specification)."
            )
    if copied := [t for t in plan.copied if not t.by_group]:
        yield (
            f"The few missing values of {_names(layout, copied)} were replaced by those of people "
            "with a similar outcome at the same site."
        )


def notes_on(plan: Plan, layout: Layout, counts: MissingCounts) -> Iterator[str]:
    """Say how much of each variable is imputed, and what the imputation cannot do."""
    columns, rows, enough = counts.columns, counts.rows, max(plan.min_cell, 1)
    targets = (*plan.copied, *plan.imputed)
    shares = [
        f"{layout.variables[target.place].name} in {lacking:,} ({lacking / rows:.1%})"
        for target in targets
        if columns[target.place].lacking >= enough
        for lacking in [columns[target.place].rows_lacking]
    ]
    if shares:
        yield f"Of {rows:,} rows, a missing value was imputed for {', '.join(shares)}."
    copied = [t for t in plan.copied if columns[t.place].groups_lacking or not t.by_group]
    copied += [t for t in targets if columns[t.place].few_lacking and t not in copied]
    if copied:
        yield (
            f"Fewer than {enough} people{'' if plan.is_masked else ' of a site'} lack "
            f"{_names(layout, copied)}. Imputations would show their rows, so each has the value of "
            "someone with a similar outcome at the same site."
        )
    if grouped := [target for target in targets if target.by_group]:
        yield (
            f"The data has one value of {_names(layout, grouped)} for each group. So a gap has the "
            "group's value from another row, or one that was imputed for the whole group."
        )
    if varying := [target for target in plan.imputed if columns[target.place].varying]:
        yield (
            f"The imputation of {_names(layout, varying)} takes the rows of one group as "
            "independent. If the values are alike within groups, the intervals may be too narrow."
        )
    for target in plan.imputed:
        yield from _notes_on_predictors(layout, target)


def _notes_on_predictors(layout: Layout, target: Target) -> Iterator[str]:
    name = layout.variables[target.place].name
    used = {target.place} | {place for predictor in target.predictors for place, _ in predictor}
    if lost := [v.name for place, v in enumerate(layout.variables) if place not in used]:
        yield (
            f"The imputation of {name} does without {listed(lost, MOST_NAMES)}, since too few people "
            f"with a value of {name} differ in that within their site."
        )
    if target.by_group and (terms := layout.non_linear_terms(target.place, bool(target.levels))):
        yield (
            f"The imputation of {name} for whole groups allows for {listed(terms)} only in part, so "
            "that estimate may be biased towards zero. Compare with the complete cases."
        )


def _names(layout: Layout, targets: Sequence[Target]) -> str:
    return listed((layout.variables[target.place].name for target in targets), MOST_NAMES)
