"""What a formula may say, and the messages for what it may not."""

import pytest

from unskew.core.errors import InputError
from unskew.data.formulas.formula import parse_formula

LETTERS = list("abcdefghijklmnopqrstuvw")


def test_a_formula_lists_its_columns() -> None:
    formula = parse_formula("I(a - b) ~ 0 + C(c)*`d e` + C(f > 1) + g - g + offset(log(Q('h i')))")
    assert formula.columns == ("a", "b", "c", "d e", "f", "h i")
    assert formula.outcome_columns == ("a", "b") and formula.as_categories == ("c",)
    assert formula.has_outcome and not formula.has_intercept and not formula.needs_constants


@pytest.mark.parametrize(
    "text",
    [
        "I(100 * (after - before) / before) ~ I(weight / (height / 100)^2) + I(1 / age)",
        "log(cost + 1) ~ log(p / (1 - p)) + I(a / (a + b)) + I(age**-0.5) + I(log(age)**2)",
        "I(log(a) - log(b)) ~ log(maximum(crp, 0.1)) + I(pmax(age - 70, 0)^3) + I(x^(1/3))",
        "minimum(stay, 30) ~ minimum(maximum(bmi, 15), 50) + sqrt(a**2 + b**2) + abs(a - b)",
        "I(a + b + c) ~ I((age - 60) / 10) + I(((age - 60) / 10)^2) + log(100 - saturation)",
        "I(weight / height**2) ~ I(left - entered) + offset(log(people * years / 1000))",
    ],
)
def test_the_usual_transformations_are_allowed(text: str) -> None:
    assert parse_formula(text).has_outcome


@pytest.mark.parametrize(
    "text",
    [
        "y ~ I(age + 1000 * (age == 97))",
        "y ~ I(1 / (age - 96.999))",
        "y ~ I((age - 96.999)**-1)",
        "y ~ I(1 / log(age / 97.001))",
        "y ~ I(1 / (age / 97.001 - 1))",
        "y ~ I(1 / (age + 1 + 1))",
        "y ~ I(1 / center(age))",
        "y ~ I(0**abs(age - 97))",
        "y ~ I(abs(age - 97)**0.001)",
        "y ~ sqrt(sqrt(abs(age - 97)))",
        "y ~ exp(-1e6 * (age - 97)**2)",
        "y ~ exp(50 * age)",
        "y ~ log((age - 97)**2 + 1e-9)",
        "y ~ log((age - 97) * (AGE - 97) + 1e-9)",
        "y ~ I((age / 97)**200)",
        "y ~ I(((age / 97)**4)**4)",
        "y ~ I(abs(age - 96) - 2 * abs(age - 97) + abs(age - 98))",
        "y ~ x + offset(20 * maximum(0, 1 - abs(age - 97)))",
        "y ~ x + offset((age / 97)**4)",
        "y ~ x + offset(log(age - 17.999))",
        "y ~ x + offset(age == 97)",
        "I(y * rare) ~ x",
        "I(y + 1e6 * rare) ~ x",
        "I(y * (age == 97)) ~ x",
        "exp(y) ~ x",
        "abs(age - 97) ~ x",
    ],
)
def test_arithmetic_that_could_mark_one_person_is_refused(text: str) -> None:
    with pytest.raises(InputError, match="single a person out|cannot be part of arithmetic"):
        parse_formula(text)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("y ~ x + (1 | site)", "--site-effect random"),
        ("Surv(time, died) ~ x", "--time and --event"),
        ("x + strata(site)", "stratified by site"),
        ("y ~ factor(x)", r"Write C\(x\)"),
        ("y ~ ns(x, 3)", r"Write cr\(x"),
        ("y ~ relevel(x, ref='a')", "contr.treatment"),
        ("y ~ C(x, contr.sum)", "one reference"),
        ("y ~ C(x, Sum())", "contr.treatment"),
        ("y ~ .", "Write out the columns"),
        ("y ~ x + x^2", r"Write I\(x\*\*2\)"),
        ("y ~ x + log(x)**2", r"Write I\(x\*\*2\)"),
        ("y ~ x > 70", r"I\(age > 70\)"),
        ("y = x", "Write the outcome, ~"),
        ("y ~ 'x'", "backticks"),
        ("y ~ blood pressure", "backticks"),
        ("y ~ 2*x", r"arithmetic in I\(\)"),
        ("y ~ a*b - a:bb", "removes bb, which it never adds"),
        ("y ~ x +", "not a complete formula"),
        ("y ~", "no terms"),
        ("", "no terms"),
        ("y ~ a ~ b", "more than one ~"),
        ("y + z ~ x", "one outcome"),
        ("bs(y) ~ x", "cannot be an outcome"),
        ("y ~ x:offset(t)", "part of an interaction"),
        ("y ~ missing(x)", "--impute"),
        ("y ~ log(x, 2)", "takes one value"),
        ("y ~ I(2)", "names no column"),
        ("y ~ log(bs(x))", "Make it a term"),
        ("y ~ bs(x, df=2)", "df must be a whole number from 3 to 12"),
        ("y ~ bs(x, df=4, knots=[1])", "both df and knots"),
        ("y ~ bs(x, knots=[1], lower_bound=2)", "between the bounds"),
        ("y ~ bs(x, Boundary.knots=c(1, 2))", "lower_bound, upper_bound"),
        ("y ~ bs(x + y / 100, df=4)", "function of one column"),
        ("y ~ cr(x)", "needs knots"),
        ("y ~ poly(x, 9)", "from 1 to 4"),
        ("y ~ __import__('os')", "is not allowed"),
        ("y ~ np.load('file')", "is not allowed"),
        ("y ~ {x[0]}", "not a complete expression"),
        ("y ~ {lambda: 1}", "not a complete expression"),
        ("y ~ " + "*".join(LETTERS), "250 terms"),
        ("y ~ (" + "+".join(LETTERS) + ")**5", "250 terms"),
        ("y ~ (a + b)**999999999", "order 1 to 5"),
        ("y ~ " + ":".join(LETTERS), "interactions of 5 factors"),
        ("y ~ " + "+".join(f"x{n}" for n in range(251)), "250 terms"),
    ],
    ids=lambda text: text[:30],
)
def test_a_refusal_names_the_fix(text: str, message: str) -> None:
    with pytest.raises(InputError, match=message):
        parse_formula(text)
