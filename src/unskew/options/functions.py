"""The options that name a user's own functions."""

from unskew.options.fields import SPLIT, TRAINING, Names, OptionSet, Scope, option

FUNCTION = "FILE.py:FUNC"


class FunctionOptions(OptionSet):
    loss: str | None = option(
        None,
        TRAINING,
        FUNCTION,
        "FUNC(output, y) is trained on, in place of the usual loss.",
        Scope.CODE,
    )
    own_metric: Names = option(
        [],
        TRAINING,
        FUNCTION,
        "FUNC(output, y) is reported beside the usual scores. Repeatable.",
        Scope.CODE,
    )
    sampler: str | None = option(
        None, SPLIT, FUNCTION, "FUNC(fed) returns a round's clients.", Scope.CODE
    )
    callback: str | None = option(
        None, TRAINING, FUNCTION, "FUNC(end) is called after each round.", Scope.CODE
    )
