"""The options that name a user's own functions."""

from unskew.options.fields import SPLIT, TRAINING, Names, OptionSet, Scope, option

FUNCTION = "FILE.py:FUNC"


class FunctionOptions(OptionSet):
    loss: str | None = option(None, TRAINING, FUNCTION, Scope.CODE)
    """FUNC(output, y) is trained on, in place of the usual loss."""
    own_metric: Names = option([], TRAINING, FUNCTION, Scope.CODE)
    """FUNC(output, y) is reported beside the usual scores. Repeatable."""
    sampler: str | None = option(None, SPLIT, FUNCTION, Scope.CODE)
    """FUNC(fed) returns a round's clients."""
    callback: str | None = option(None, TRAINING, FUNCTION, Scope.CODE)
    """FUNC(end) is called after each round."""
