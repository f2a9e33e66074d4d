"""The functions that a formula or a condition may name, and what to write in place of others."""

import numpy as np

from unskew.core.errors import InputError
from unskew.data.formulas.tokens import cannot_use

LOGARITHMS = ("log", "log2", "log10", "log1p")
KINKED = ("abs", "minimum", "maximum")
ARITHMETIC: dict[str, np.ufunc] = {
    "+": np.add,
    "-": np.subtract,
    "*": np.multiply,
    "/": np.divide,
    "**": np.power,
    "negative": np.negative,
    **{name: getattr(np, name) for name in (*LOGARITHMS, *KINKED, "exp", "sqrt")},
}
COMPARISONS: dict[str, np.ufunc] = {
    "==": np.equal,
    "!=": np.not_equal,
    "<": np.less,
    "<=": np.less_equal,
    ">": np.greater,
    ">=": np.greater_equal,
}
CONNECTIVES = ("and", "or", "not")
SCALINGS = ("center", "scale", "standardize")
BASES = ("poly", "bs", "cr")
WHOLE_FACTORS = ("C", "offset", *BASES)

_NUMPY = (*LOGARITHMS, *KINKED, "exp", "sqrt")
_SPELLINGS = {
    **{name: name for name in (*_NUMPY, *SCALINGS, *WHOLE_FACTORS, "I", "Q", "c", "missing")},
    **{f"{module}.{name}": name for name in _NUMPY for module in ("np", "numpy")},
    **dict.fromkeys(("isna", "is.na", "isnull", "pd.isna", "np.isnan"), "missing"),
    **dict.fromkeys(("contr.treatment", "Treatment"), "treatment"),
    "np.power": "**",
    "pmin": "minimum",
    "pmax": "maximum",
    "ln": "log",
    "cs": "cr",
}
_ADVICE = {
    ("Surv",): "For a Cox model, give --time and --event, and leave out the formula's left side.",
    ("strata",): "A Cox model is stratified by site already. Leave it out, or add the column as "
    "a term.",
    ("cluster",): "Leave it out, and give --group for errors that allow for clusters.",
    ("frailty",): "Leave it out. A Cox model is stratified by site.",
    ("factor", "as.factor", "ordered", "as.character"): "Write C(x) to make a category of x.",
    ("relevel", "fct_relevel"): "Write C(x, contr.treatment('level')) to choose the reference.",
    ("ns", "rcs", "s", "pspline"): "Write cr(x, df=4, constraints='center') for a natural cubic "
    "spline with 4 coefficients.",
    ("cbind",): "Give one row for each person, with an outcome of 0 or 1.",
    ("ifelse", "np.where", "cut", "pd.cut"): "Write conditions, as in I(age >= 50) + I(age >= 70).",
    ("min", "max"): "Write minimum(x, 80) or maximum(x, 18) to limit each row's value.",
    ("mean", "np.mean", "sd", "np.std"): "Write center(x) or scale(x).",
    ("as.numeric", "as.integer", "int", "float"): "Write the column itself, or I(x == 'level').",
    ("as.Date", "date", "pd.Timestamp"): "Write a date in quotes, as in '2020-01-31'.",
    ("interaction",): "Write a:b for an interaction.",
}
_METHODS = {
    ("isna", "isnull"): "Write missing(x).",
    ("notna", "notnull", "cases"): "Write not missing(x).",
    ("isin",): "Write x in [1, 2].",
    ("between",): "Write 18 <= x <= 80.",
}
_CONTRASTS = ("contr.", "Sum", "Helmert", "Poly", "Diff")


def function_named(name: str, text: str) -> str:
    """Return our name for a function that is called in `text`, or refuse it."""
    if name in _SPELLINGS:
        return _SPELLINGS[name]
    raise _forbidden(name, text)


def _forbidden(name: str, text: str) -> InputError:
    advice = [words for names, words in _ADVICE.items() if name in names]
    advice += [words for names, words in _METHODS.items() if name.rpartition(".")[2] in names]
    if name.startswith(_CONTRASTS):
        advice.append("Categories are compared with a reference: C(x, contr.treatment('level')).")
    advice.append(
        f"The functions are {', '.join(_NUMPY)}; in a formula also I, C, Q, offset, "
        f"{', '.join((*SCALINGS, *BASES))}; and in --where, missing. If this is a column's name, "
        "put it in backticks."
    )
    return cannot_use(text, f"the function {name}() is not allowed. {advice[0]}")
