"""Telling the names of splits, such as `train` and `test`, from the names of sites."""

import re
from collections.abc import Iterable

from unskew.core.errors import InputError, listed

TRAIN, VALIDATION, TEST = "train", "validation", "test"
SPLITS = {
    **dict.fromkeys(("train", "training"), TRAIN),
    **dict.fromkeys(("validation", "validate", "valid", "val", "dev", "eval"), VALIDATION),
    **dict.fromkeys(("test", "testing", "holdout", "heldout"), TEST),
}
FILLERS = {"set", "data", "dataset", "ds", "df", "split", "rows"}


def are_splits(names: Iterable[object]) -> bool:
    """Tell whether some of these names are those of splits. One site may well be called Val."""
    words = [_words(name) for name in names]
    named = {SPLITS.get(word) for own in words for word in own} - {None}
    is_bare = any(SPLITS.get("".join(own)) in (TRAIN, TEST) for own in words)
    return is_bare or (TRAIN in named and len(named) > 1)


def splits_named(names: Iterable[str]) -> dict[str, str]:
    """Return the name under which each split is given, or refuse names that leave it in doubt."""
    words = {name: _words(name) for name in names}
    splits = [[SPLITS[word] for word in own if word in SPLITS] for own in words.values()]
    found = {own[0]: name for name, own in zip(words, splits, strict=True) if len(own) == 1}
    # What else the names hold must be common to them, as in adult_train and adult_test.
    stems = {tuple(word for word in own if word not in SPLITS) for own in words.values()}
    if len(found) < len(words) or len(stems) > 1 or TRAIN not in found:
        raise InputError(
            f"The data's parts {listed(words, 8)} seem to be splits, but are not just train, "
            "validation and test. Give the training rows as --data and the test rows as --test "
            "(data= and test= in Python). If they are sites, rename them."
        )
    return found


def _words(name: object) -> list[str]:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", str(name)).casefold()
    spaced = re.sub(r"(hold|held)[\W_]out", r"\1out", spaced)
    spaced = re.sub(r"(train|valid|val|test)(?=set|data)", r"\1 ", spaced)
    return [word for word in re.findall(r"[^\W_]+", spaced) if word not in FILLERS]
