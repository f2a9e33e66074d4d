"""The protections that a site insists on, or that a study asks for."""

from unskew.core.tree import record

FEWEST_MASKED_SITES = 3  # with two, each could subtract its own part from the sum


@record
class Protections:
    """The rules for all that leaves a site. `a | b` has the stricter of each.

    Attributes:
        min_cell: The fewest people behind a name, a count, a mean or a score.
        min_update: The fewest people behind a model update without noise.
        masks: Whether numbers that add up over the sites leave only masked.
        keeps_results: Whether the site's own scores, verdicts and statistics stay there.
        noise: Whether the study is differentially private, so that no exact statistic leaves.
        hides_labels: Whether the site keeps to itself which classes it holds.
        max_epsilon: The most that all the site's studies may spend together.
    """

    min_cell: int = 0
    min_update: int = 0
    masks: bool = False
    keeps_results: bool = False
    noise: bool = False
    hides_labels: bool = False
    max_epsilon: float | None = None

    def __or__(self, other: "Protections") -> "Protections":
        limit = min(filter(None, (self.max_epsilon, other.max_epsilon)), default=None)
        rules = vars(self).keys() - {"max_epsilon"}
        stricter = {rule: max(getattr(self, rule), getattr(other, rule)) for rule in rules}
        return Protections(**stricter, max_epsilon=limit)
