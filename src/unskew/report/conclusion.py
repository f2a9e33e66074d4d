"""A comparison's answer, in plain words."""

from collections.abc import Sequence
from statistics import fmean

import numpy as np

from unskew.core.errors import listed
from unskew.core.grouping import grouped
from unskew.report.findings import METRIC_NAMES, Findings
from unskew.report.tables import interval, percent, points
from unskew.study.metrics import read_metrics
from unskew.study.summary import Verdict, with_setting

MOST_NAMED = 4
LOOKS_GOOD, NEAR_CHANCE = 0.7, 0.55  # in accuracy, and in balanced accuracy
DEAR = 3  # times the reference's cost
STILL_RISING = 0.02  # in accuracy, over the last quarter of the rounds


def conclusion(found: Findings) -> list[str]:
    """Sentences, the most important first."""
    if found.summary.status != "finished":
        return list(filter(None, [_one_answer(found)]))  # a single run has no other conclusion
    sentences = (
        _recommended,
        _gains,
        _one_answer,
        _unfinished,
        _relabelled,
        _leader,
        _alone,
        _price,
        _failures,
        _hint,
    )
    return [text for sentence in sentences if (text := sentence(found))]


def doubts(notes: Sequence[str]) -> list[str]:
    """The warnings about a table that is used as it stands, which could change every result."""
    about_data = [note for note in notes if note.startswith(("Column '", "The label is"))]
    return [f"Check the data. {note}" for note in about_data if "left out" not in note][:MOST_NAMED]


def _recommended(found: Findings) -> str:
    best = found.recommendation
    if best is None or (len(_federated(found)) == 1 and not best.setting):
        return ""
    return (
        f"Recommended for federating: {with_setting(best.method, best.setting)}, with the best "
        f"validation {METRIC_NAMES[best.metric]} ({percent(best.validation)})."
    )


def _gains(found: Findings) -> str:
    if found.featured is None:
        return ""
    verdicts = found.verdicts[found.featured]
    answers = grouped(verdicts, lambda verdict: verdict.verdict)
    clear = [f"{a} {_sites(answers[a], verdicts)}" for a in ("helps", "hurts") if a in answers]
    if not clear:
        return f"Whether {found.featured} is better than training alone is unclear at every site."
    unclear = answers.get("unclear")
    rest = f" For {_sites(unclear, verdicts)} it is unclear." if unclear else ""
    return f"Against training alone, {found.featured} {' and '.join(clear)}.{rest}"


def _sites(some: Sequence[Verdict], every: Sequence[Verdict]) -> str:
    if len(some) == len(every):
        return "every site"
    if len(some) > MOST_NAMED:
        return f"{len(some):,} of the {len(every):,} sites"
    *others, last = (verdict.site for verdict in some)
    names = f"{listed(others)} and {last}" if others else last
    return f"site{'s' * bool(others)} {names}" if last.isdecimal() else names


def _unfinished(found: Findings) -> str:
    """Training alone is given time to converge, and a method that is not would be wronged."""
    method = found.featured
    if method is None or all(verdict.verdict != "hurts" for verdict in found.verdicts[method]):
        return ""
    rises = []
    for run in found.reported[method]:
        lines = read_metrics(found.folder / run.folder)[:-1]  # the last may include fine-tuning
        scores = [
            m.get("validation_accuracy", m["test_accuracy"]) for m in lines if "test_accuracy" in m
        ]
        if len(scores) > 1:
            rises.append(scores[-1] - scores[int(0.75 * (len(scores) - 1))])
    if not rises or fmean(rises) < STILL_RISING:
        return ""
    return f"But {method} was still improving when it stopped: try more --rounds or a higher --lr."


def _relabelled(found: Findings) -> str:
    if not (found.skews and found.skews.relabelled and found.partition == "natural"):
        return ""
    sites = listed(entry.site for entry in found.skews.relabelled)
    return f"The labels seem to mean something else at {sites}: check how they were coded."


def _leader(found: Findings) -> str:
    scored = [entry for entry in found.ranking if entry.role == "federated" and entry.seeds]
    if len(scored) < 2:
        return ""
    best, gap = scored[0], scored[0].difference
    text = (
        f"Of the federated methods, {best.method} tests best, at {percent(best.accuracy)} accuracy"
    )
    if gap is None:
        return f"{text}."
    text += f": {points(gap.mean)} points against {gap.to}"
    if gap.low is None:
        return f"{text}, under one seed."
    doubt = ", which may be chance" if gap.low <= 0 else ""
    return f"{text}{doubt} (95% interval over seeds {interval(gap.low, gap.high)})."


def _alone(found: Findings) -> str:
    alone = next((entry for entry in found.ranking if entry.role == "alone" and entry.seeds), None)
    rivals = [entry.accuracy or 0 for entry in found.ranking if entry.role == "federated"]
    if alone is None or not rivals or (alone.accuracy or 0) <= max(rivals):
        return ""
    return f"Training alone tests better than any federated method, at {percent(alone.accuracy)}."


def _one_answer(found: Findings) -> str:
    """With one class far commoner, a model that always names it looks accurate."""
    method = found.featured or (found.ranking[0].method if len(found.ranking) == 1 else None)
    runs = [found.started[run.folder] for run in found.reported.get(method or "", [])]
    if not runs or len(runs[0].classes) != 2 or (len(runs) > 1 and found.partition != "natural"):
        return ""
    idle = []
    for same in zip(*(run.sites for run in runs), strict=True):
        scored = [(s.accuracy, s.balanced_accuracy) for s in same if s.auc is not None]
        accuracy, balanced = np.mean(np.array(scored, float), 0) if scored else (0, 0)
        if accuracy >= LOOKS_GOOD and balanced <= NEAR_CHANCE:
            idle.append(same[0].name)
    if not idle:
        return ""
    return (
        f"At {listed(idle)}, {method} does about as well as always answering with the commoner "
        "class, so its accuracy flatters it. Use its probabilities, with a threshold of your own."
    )


def _price(found: Findings) -> str:
    """Equal rounds can hide a winner's far greater cost."""
    scored = [entry for entry in found.ranking if entry.role == "federated" and entry.seeds]
    costs = {entry.method: entry.cost for entry in scored}
    if not scored or (gap := scored[0].difference) is None:
        return ""
    own, usual = scored[0].cost, costs.get(gap.to)
    if own is None or usual is None:
        return ""
    pairs = {
        "bytes": (own.bytes_up + own.bytes_down, usual.bytes_up + usual.bytes_down),
        "round trips": (own.round_trips, usual.round_trips),
        "gradients": (own.gradient_samples, usual.gradient_samples),
    }
    dear = [f"{a / b:.0f} times the {name}" for name, (a, b) in pairs.items() if a >= DEAR * b > 0]
    if not dear:
        return ""
    budgeted = any(found.example.config[f"budget_{name}"] for name in ("bytes", "gradients"))
    fix = "" if budgeted else " --budget-bytes or --budget-gradients compares at equal cost."
    return f"{scored[0].method} takes {' and '.join(dear)} of {gap.to}.{fix}"


def _failures(found: Findings) -> str:
    failed = [entry for entry in found.ranking if len(entry.seeds) < len(found.seeds)]
    if not failed:
        return ""
    no_baseline = any(entry.role == "alone" and not entry.seeds for entry in failed)
    effect = ", so there are no verdicts" * no_baseline
    names = listed(entry.method for entry in failed)
    return (
        f"Training diverged with {names}{effect}. Try a lower --lr, or sweep it: --lr 0.001,0.01."
    )


def _hint(found: Findings) -> str:
    if found.partition != found.summary.runs[-1].partition:  # once is enough
        return ""
    hints = []
    if len(_federated(found)) > 1 and not found.example.config["validation_fraction"]:
        hints.append("a recommendation needs --validation-fraction 0.2")
    if _federated(found) and not any(run.role == "alone" for run in found.runs):
        hints.append("verdicts for the sites need local among the --methods")
    text = ", and ".join(hints)
    return text and f"{text[0].upper()}{text[1:]}."


def _federated(found: Findings) -> list[str]:
    return [entry.method for entry in found.ranking if entry.role == "federated"]
