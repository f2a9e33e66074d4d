"""The options that protect the sites' rows."""

from typing import Any, Literal

from pydantic import NonNegativeInt, PositiveFloat, field_validator

from unskew.options.fields import PRIVACY, OptionSet, Scope, option

MIN_CELL = 5
NO_DIAGNOSIS = (
    "A diagnosis compares each site's own statistics, which --secure-aggregation hides. Drop one "
    "of the two."
)


class PrivacyOptions(OptionSet):
    common_scope = Scope.EPSILON

    min_cell: NonNegativeInt = option(
        MIN_CELL, PRIVACY, "N", Scope.SHARED | Scope.DIAGNOSE | Scope.NO_STATISTICS
    )
    """The fewest people behind any name, count or mean in the model file, or that leaves a real
    site. 0 turns the rule off; a real site keeps its own."""
    secure_aggregation: bool | None = option(None, PRIVACY, "")
    """Mask the sites' numbers, so that the coordinator reads only their sums. Default: at three or
    more real sites, for every method that allows it."""
    results_by_site: bool | None = option(None, PRIVACY, "", Scope.NO_STATISTICS)
    """Beside the masked sums, ask for each site's own scores, verdicts and statistics. Default:
    yes, unless --secure-aggregation is given."""
    epsilon: float | None = option(None, PRIVACY, "E", Scope.SHARED, ge=1e-3, le=1e6)
    """Train with differential privacy. At real sites this is the whole study's ε, and needs
    --schema. In a simulation it is each run's, and compare takes several. Less is stricter."""
    delta: float | None = option(None, PRIVACY, "D", Scope.SHARED, ge=1e-12, lt=1)
    """The δ of --epsilon. Default: 1e-5."""
    clip: PositiveFloat | None = option(None, PRIVACY, "C", Scope.SHARED | Scope.NO_STATISTICS)
    """With --epsilon, the longest gradient or update of a unit. Default: 1."""
    privacy_unit: Literal["row", "site"] | None = option(
        None, PRIVACY, "row|site", Scope.SHARED | Scope.NO_STATISTICS
    )
    """What --epsilon hides. Default: a row or, with --group, all the rows of a group."""
    coins_by_position: bool = option(False, PRIVACY, "")
    """With --epsilon, hold rows out by their place in the file, as runs of format 1 did. Adding a
    row then moves others."""
    schema: str | None = option(None, PRIVACY, "FILE", Scope.PATH)  # type: ignore[assignment]
    """Public classes, categories and scales, so that no statistics leave a site for them."""

    @field_validator("privacy_unit", mode="before")
    @classmethod
    def _unit_in_any_case(cls, value: Any) -> Any:
        return value.strip().lower() if isinstance(value, str) else value
