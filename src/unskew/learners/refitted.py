"""A model that was fitted again on its validation rows too."""

from unskew.core.tree import Tree, record


@record(tag="unskew:Refitted")
class Refitted:
    """`before` has not seen the validation rows, so it is the one that is scored on them."""

    final: Tree
    before: Tree


def for_rows(model: Tree, validation: bool = False) -> Tree:
    if not isinstance(model, Refitted):
        return model
    return model.before if validation else model.final
