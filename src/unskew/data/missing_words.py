"""The words that stand for a missing value, as `value_key` writes them.

Among numbers and dates all of them are missing. Among categories the `LEVEL_WORDS` are levels like
any other, and so is every word that a codebook or a model lists.
"""

SURELY_MISSING = frozenset(
    {"", "?", "??", ".", "..", "na", "n/a", "n.a", "nan", "-nan", "nat", "null", "(null)", "\\n"}
    | {"<na>", "#na", "#n/a", "#null!", "#div/0!", "#value!", "#ref!", "#num!", "#name?", "#nv"}
    | {"missing", "(blank)", "k.a"}
)
ABSENCE_WORDS = frozenset({"none", "nil"})  # a finding, as in no alcohol or no reaction
LEVEL_WORDS = ABSENCE_WORDS | {"-", "--", "---", "unknown", "not available"}
MISSING = SURELY_MISSING | LEVEL_WORDS
