"""The first lines of a comparison with verdicts: what to do, how sure that is, and why."""

from collections.abc import Sequence

from unskew.core.errors import listed
from unskew.core.groups import grouped
from unskew.outcomes.catalogue import metric_named
from unskew.runs.files.summary import ALONE, Advice, Overall, Verdict

MOST_NAMED = 4
DEGREES = {True: "clear", False: "doubtful", None: "not certain"}  # by whether test rows agree
MODELS = {
    "linear": "a linear model",
    "boosting": "boosted trees",
    "local": "the run's model",
    "best": "the best of three kinds of model",
}


def what_to_do(advice: Sequence[Advice], sites: int) -> str:
    uses = grouped(advice, lambda entry: entry.use)
    alone = [entry.site for entry in uses.pop(ALONE, [])]
    if not uses:
        return f"Do not federate: {named(alone, sites)} should train alone, on its own rows."
    parts = [
        f"{method} at {named([entry.site for entry in own], sites)}"
        for method, own in sorted(uses.items(), key=lambda use: -len(use[1]))
    ]
    if not alone:
        return f"Federate: train together, and use the method {'; '.join(parts)}."
    return (
        f"Federate for some sites: use the method {'; '.join(parts)}. Training alone is the "
        f"choice for {named(alone, sites)}."
    )


def advice_kept(advice: Sequence[Advice], verdicts: Sequence[Verdict]) -> list[str]:
    """Name the sites that `what_to_do` leaves out, so that they do not seem to be turned away."""
    advised = {entry.site for entry in advice}
    if not (others := [verdict.site for verdict in verdicts if verdict.site not in advised]):
        return []
    return [
        f"The advice for {named(others, len(verdicts))} is not known here. A site with few people "
        "or events keeps its advice, in report.html in its --state folder."
    ]


def how_sure(overall: Overall, advice: Sequence[Advice], verdicts: Sequence[Verdict]) -> str:
    """The test rows had no part in the advice, so they are a check of it.

    `verdicts` are those of every method, and `overall` that of the method most advised.
    """
    uses = {entry.site: entry.use for entry in advice}
    if len(set(uses.values())) == 1:
        agrees = _bears_out(advice[0].use, overall)
        degree = DEGREES[agrees] + ", as the test rows say otherwise" * (agrees is False)
    else:
        rivals = {site: overall.method if use == ALONE else use for site, use in uses.items()}
        own = (verdict for verdict in verdicts if verdict.method == rivals.get(verdict.site))
        checks = grouped(own, lambda verdict: _bears_out(uses[verdict.site], verdict))
        parts = [
            f"{words} for {named([v.site for v in checks[agrees]], len(uses))}"
            for agrees, words in DEGREES.items()
            if agrees in checks
        ]
        degree = "; ".join(parts)
    if overall.still_improving and ALONE in uses.values():
        degree += ", but only for the models as trained"
    return f"How sure: {degree}. {on_average(overall)}"


def _bears_out(use: str, result: Verdict | Overall) -> bool | None:
    if result.verdict not in ("helps", "hurts"):
        return None
    return (result.verdict == "hurts") == (use == ALONE)


def on_average(overall: Overall) -> str:
    metric = metric_named(overall.metric)
    sites = f"{overall.sites:,} site{'s' * (overall.sites > 1)}"
    return (
        f"On rows that no model had seen, {metric.title} over {sites} averages "
        f"{metric.text(overall.score)} with {overall.method} and {metric.text(overall.alone)} "
        f"alone: a gain of {metric.gap_text(overall.gain)}{metric.gap_unit} (95% interval "
        f"{metric.interval_text(overall.low, overall.high)})."
    )


def by_site(verdicts: Sequence[Verdict]) -> str:
    method, count = verdicts[0].method, len(verdicts)
    if all(verdict.verdict == "withheld" for verdict in verdicts):
        return "Each site keeps its verdict and its advice, in report.html in its --state folder."
    answers = {
        answer: named([verdict.site for verdict in own], count)
        for answer, own in grouped(verdicts, lambda verdict: verdict.verdict).items()
    }
    clear = [f"{answer} {answers[answer]}" for answer in ("helps", "hurts") if answer in answers]
    if not clear:
        return f"Whether {method} is better than training alone is unclear at {answers['unclear']}."
    rest = f" For {answers['unclear']} it is unclear." if "unclear" in answers else ""
    return f"Against training alone, {method} {' and '.join(clear)}.{rest}"


def why(verdicts: Sequence[Verdict], methods: int, federates: bool) -> str:
    method = verdicts[0].method
    if federates:
        finding = f"{method} did better than training alone"
        finding += f", and was the choice among {methods} ways of training together" * (methods > 1)
    elif methods > 1:
        finding = f"none of {methods} ways of training together beat training alone beyond chance"
    else:
        finding = f"{method} did not beat training alone beyond chance"
    return f"Why: on rows set aside for choosing, {finding}. {meaning_of_alone(verdicts)}"


def meaning_of_alone(verdicts: Sequence[Verdict]) -> str:
    kinds = {kind for verdict in verdicts for kind in verdict.baseline.split("/")}
    models = joined([words for kind, words in MODELS.items() if kind in kinds], "or")
    return f"Alone is what a site builds from its own rows, here {models}."


def named(some: Sequence[str], sites: int) -> str:
    if len(some) == sites:
        return "every site"
    if len(some) > MOST_NAMED:
        return f"{len(some):,} of the {sites:,} sites"
    return f"site{'s' * (len(some) > 1)} {joined(some)}" if some[-1].isdecimal() else joined(some)


def joined(items: Sequence[str], word: str = "and") -> str:
    *others, last = items
    return f"{listed(others, len(others))} {word} {last}" if others else last
