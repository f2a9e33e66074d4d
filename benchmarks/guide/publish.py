"""Writing the guide's results: the file that `diagnose` reads, and the manual's tables."""

import csv
import re
from collections.abc import Callable, Iterable
from pathlib import Path

import settings
from results import Gain, Result

from unskew.core.amounts import amount
from unskew.skew.diagnosis.suggestions import MANY_TRIPS

ROOT = Path(__file__).parents[2]
RESULTS, PAGE = ROOT / "src/unskew/skew/diagnosis/guide.csv", ROOT / "docs/guide.md"
COSTED = "dirichlet:0.5"
KINDS = {"shared": "One shared model", "personal": "A model a site", "baseline": "Baselines"}
COSTS = {
    "bytes": ("bytes_up", "bytes_down"),
    "round_trips": ("round_trips",),
    "gradient_samples": ("gradient_samples",),
    "cpu_seconds": ("cpu_seconds",),
}

Column = dict[str, Result]  # by method
Study = dict[str, Column]  # by condition


def publish(study: Study) -> None:
    rows = [_row(name, r, column) for name, column in study.items() for r in column.values()]
    with RESULTS.open("w", newline="") as file:
        writer = csv.DictWriter(file, rows[0], lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)
    blocks = {
        "shared": _shared_leaders(study),
        "personal": _personal_leaders(study),
        "auto": _auto(study),
        "accuracy": _by_method(study, _score("accuracy"), costed=True),
        **{f"over {name}": _by_method(study, _gain_over(name)) for name in settings.REFERENCES},
        "worst site": _by_method(study, _score("worst_site")),
        "tuning": _tuning(study),
    }
    text = PAGE.read_text()
    for name, block in blocks.items():
        marks = f"<!-- {name} -->\n", "<!-- end -->"
        text = re.sub("(?s)" + ".*?".join(marks), f"{block}\n".join(marks), text)
    PAGE.write_text(text)


def _row(setting: str, result: Result, column: Column) -> dict:
    choice = result.choice
    figures = {score: result.mean(score) for score in ("validation", "accuracy", "worst_site")}
    figures |= {
        f"accuracy_{seed}": run.get("accuracy")
        for seed, run in zip(settings.SEEDS, result.runs, strict=True)
    }
    gains = {name: result.gain(column[name]) for name in settings.REFERENCES}
    gains["validation"] = result.gain(column["fedavg"], "validation")
    for name, gain in gains.items():
        figures[f"{name}_gain"], figures[f"{name}_margin"] = gain or (None, None)
    costs = {name: result.mean(*keys) for name, keys in COSTS.items()}
    return {
        "setting": setting,
        "method": result.name,
        "model": result.model,
        "param": " ".join(f"{key}={value}" for key, value in choice.param.items()),
        "tuned": choice.key,
        "tried": " ".join(map(str, choice.rates)),
        "diverged": result.diverged,
        **{name: figure and round(figure, 5) for name, figure in figures.items()},
        **{k: cost and round(cost, 2 if k == "cpu_seconds" else None) for k, cost in costs.items()},
    }


def _leader(results: Iterable[Result], kind: str) -> Result:
    """On validation rows, so that its test interval is not flattered by the choice."""
    rivals = [r for r in results if r.model == kind and not r.diverged and r.name != "auto"]
    return max(rivals, key=lambda result: result.mean("validation"))


def _shared_leaders(study: Study) -> str:
    lines = []
    for name, column in study.items():
        most = MANY_TRIPS * column["fedavg"].mean("round_trips")
        cheap = [r for r in column.values() if not r.diverged and r.mean("round_trips") <= most]
        best, any_cost = _leader(cheap, "shared"), _leader(column.values(), "shared")
        gains = [_points(best.gain(column[other])) for other in settings.REFERENCES]
        momentum = _points(column["fedavgm"].gain(column["fedavg"]))
        dear = "" if any_cost is best else f"{_name(any_cost)} {_points(any_cost.gain(best))}"
        lines.append([name, momentum, _name(best), *gains, dear])
    headers = ["Leader", "over FedAvg", "over FedAvgM", "Dearer leader, over the leader"]
    return _table(["Condition", "FedAvgM over FedAvg", *headers], lines)


def _personal_leaders(study: Study) -> str:
    lines = []
    for name, column in study.items():
        best = _leader(column.values(), "personal")
        others = [column[other] for other in (*settings.REFERENCES, "local")]
        lines.append([name, _name(best), *(_points(best.gain(other)) for other in others)])
    return _table(["Condition", "Leader", "over FedAvg", "over FedAvgM", "over `local`"], lines)


def _auto(study: Study) -> str:
    """Its rival is the best on test rows, which can only count against `auto`."""
    lines = []
    for name, column in study.items():
        auto = column["auto"]
        others = [r for r in column.values() if r.name not in ("auto", settings.BY_ROWS)]
        best = max((r for r in others if not r.diverged), key=lambda r: r.mean("accuracy"))
        shares = [
            f"{auto.mean(*keys) / sum(r.mean(*keys) or 0 for r in others):.0%}"
            for keys in COSTS.values()
        ]
        alone = column.get("best", column["local"])
        gains = _points(auto.gain(alone)), _points(auto.gain(column["fedavgm"]))
        rival = _name(best), _points(auto.gain(best))
        lines.append([name, *gains, *rival, *shares * (name != settings.CONVOLUTIONAL)])
    headers = ["Condition", "Over training alone", "Over FedAvgM", "Best other", "Over it"]
    return _table([*headers, "Sent", "Round trips", "Gradients", "CPU time"], lines)


def _tuning(study: Study) -> str:
    results = [result for column in study.values() for result in column.values()]
    choices = [result.choice for result in results if result.choice.key]
    tried = sum(len(choice.rates) for choice in choices) / len(choices)
    return (
        f"Of {len(choices)} choices, {sum(choice.at_edge for choice in choices)} lie at an edge of "
        f"the rates tried. A choice took {tried:.1f} rates on average."
    )


def _score(score: str) -> Callable[[Result, Column], str]:
    def cell(result: Result, _: Column) -> str:
        if (mean := result.mean(score)) is None:
            return "diverged"
        return f"{100 * mean:.1f}" + f" ({result.diverged} diverged)" * bool(result.diverged)

    return cell


def _gain_over(reference: str) -> Callable[[Result, Column], str]:
    return lambda result, column: _points(result.gain(column[reference]))


def _points(gain: Gain | None) -> str:
    if gain is None:
        return "diverged"
    if not any(gain):
        return "0"
    text = f"{100 * gain.mean:+.1f} ±{100 * gain.margin:.1f}".replace("-", "−")
    return f"**{text}**" if gain.is_clear else text


def _name(result: Result) -> str:
    name = "`fedavg` by rows" if result.name == settings.BY_ROWS else f"`{result.name}`"
    return name + "†" * (result.name in settings.REDUCED)


def _costs(result: Result) -> list[str]:
    sent, trips, gradients, _ = (round(result.mean(*keys) or 0) for keys in COSTS.values())
    return [amount(sent, "B"), f"{trips:,}", amount(gradients)]


def _by_method(study: Study, cell: Callable[[Result, Column], str], costed: bool = False) -> str:
    every, lines = study[settings.TABLE] | study[COSTED], []
    for kind, title in KINDS.items():
        lines.append([f"*{title}*"])
        for name, result in every.items():
            if result.model == kind:
                cells = [cell(own[name], own) if name in own else "" for own in study.values()]
                lines.append([_name(result), *cells, *_costs(result) * costed])
    return _table(["Method", *study, *["Sent", "Round trips", "Gradients"] * costed], lines)


def _table(headers: list[str], lines: list[list[str]]) -> str:
    rule = ["---", *["--:"] * (len(headers) - 1)]
    return "\n".join(f"| {' | '.join(line)} |" for line in (headers, rule, *lines))
