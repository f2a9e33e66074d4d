"""Which rows a site holds out for testing and for validation."""

from unskew.core.tree import record


@record
class Holdout:
    test_fraction: float = 0.2
    validation_fraction: float = 0
    seed: int = 0
    folds: int | None = None  # with `fold`, these replace `test_fraction`
    fold: int = 0
    by_coins: bool = False  # in a private study, where no row may move another
    by_position: bool = False  # whether a coin goes by the unit's place in the file

    @property
    def tests(self) -> bool:
        return bool(self.folds or self.test_fraction)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Holdout) and vars(self) == vars(other)
