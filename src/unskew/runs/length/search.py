"""Choosing a run's rounds, learning rate and main parameter by trials, on validation rows alone.

The run then takes over the rounds that the best trial kept, or trains them again. Either way it is
exactly the run that its `config.toml` describes, and ends on its best round.
"""

from collections.abc import Iterable
from itertools import chain, zip_longest
from pathlib import Path
from typing import Any

from unskew.core.errors import InputError
from unskew.core.files import read_json, write_json
from unskew.core.stop import StopRequest
from unskew.federation.server import Federation
from unskew.federation.tuned import tuned_values
from unskew.methods.optional_net import IF_IT_PAYS
from unskew.options.files import write_config
from unskew.options.usual import usual_rate
from unskew.runs.files.metrics import read_metrics
from unskew.runs.files.names import CHECKPOINT, CONFIG
from unskew.runs.files.summary import RunSummary, Search, SearchTrial, write_summary
from unskew.runs.length import kept_rounds
from unskew.runs.length.choice import Change, Choice, Setting, choose, expected_rounds
from unskew.runs.length.limits import Limits, limits_of
from unskew.runs.length.plateau import is_falling, is_unstarted, loss_curve
from unskew.runs.length.trial import run_trial, with_options
from unskew.runs.prepare import PreparedRun
from unskew.runs.progress import Progress

OPEN = ("rounds", "epochs", "steps", "lr")
RECORD = "search.json"
SEARCH_SHARE = 0.95  # of a run's progress bar, at most


def settle(
    prepared: PreparedRun, summary: RunSummary, folder: Path, progress: Progress, stop: StopRequest
) -> PreparedRun:
    """The run with its open options chosen, which its summary and `config.toml` then hold."""
    record = folder / CHECKPOINT / RECORD
    if record.exists():
        search = Search.model_validate(read_json(record, "search"))
    elif prepared.config.converge:
        search = _search(prepared, folder / CHECKPOINT, progress, stop)
        write_json(record, search.model_dump())
    else:
        return prepared
    prepared = with_options(prepared, search.rounds, search.steps, search.lr, search.param)
    summary.search, summary.config = search, prepared.config.model_dump()
    write_summary(folder, summary)
    write_config(folder / CONFIG, summary.config)
    return prepared


def config_as_chosen(prepared: PreparedRun, earlier: RunSummary) -> dict[str, Any]:
    """The run's options, with those that it leaves open as its `earlier` start settled them."""
    config, search = prepared.config.model_dump(), earlier.search
    if not prepared.config.converge:
        return config
    if search is not None:
        config |= {key: earlier.config[key] for key in search.chosen if config[key] is None}
        config["converge"] = False
    settled = search.param if search else {}
    for name in _open_parameters(prepared) & earlier.config["param"].keys():
        config["param"][name] = settled.get(name, getattr(prepared.method, name))
    return config


def is_still_improving(prepared: PreparedRun, summary: RunSummary, folder: Path) -> bool:
    """Whether the finished run stopped while its loss was falling."""
    if not prepared.method.trains_net() or summary.config["param"].get("net") == IF_IT_PAYS:
        return False  # it has no rounds of a net
    if prepared.context.guarantee is not None:  # more rounds would bring more noise
        return False
    if summary.search is not None and summary.search.converged:
        return False
    lines = read_metrics(folder)
    return is_falling(loss_curve(lines)) or is_unstarted(lines, prepared.info.outcome.chance_loss)


def _search(prepared: PreparedRun, folder: Path, progress: Progress, stop: StopRequest) -> Search:
    config, limits = prepared.config, limits_of(prepared)
    start = config.lr or usual_rate(type(prepared.method), config.optimizer)
    trials: dict[Setting, SearchTrial] = {}
    expected = expected_rounds(limits)

    def train(setting: Setting, until: int) -> SearchTrial:
        changed = dict(setting.changes)
        run = with_options(prepared, limits.most, limits.steps, setting.lr, changed)
        elsewhere = sum(len(trial.losses) for other, trial in trials.items() if other != setting)
        progress.enter_part(elsewhere / expected, limits.most / expected, SEARCH_SHARE)
        own = _trial_folder(folder, setting)
        trial = run_trial(run, changed, until, limits.stopping, own, progress, stop)
        trials[setting] = trial
        return trial

    if prepared.info.has_validation:
        choice = choose(start, not config.lr, _changes(prepared, start, limits), limits, train)
    else:
        choice = Choice(Setting(start), _rounds_without_trials(prepared, limits), False)
    _hand_over(folder, choice.setting, trials)
    progress.enter_rest()
    defaults = {name: getattr(prepared.method, name) for name in _open_parameters(prepared)}
    return Search(
        rounds=choice.rounds,
        steps=limits.steps,
        lr=choice.setting.lr,
        param=defaults | dict(choice.setting.changes),
        chosen=[key for key in OPEN if getattr(config, key) is None],
        converged=choice.converged,
        trials=list(trials.values()),
    )


def _trial_folder(folder: Path, setting: Setting) -> Path:
    return folder / "-".join(map(str, ["rate", setting.lr, *chain(*setting.changes)]))


def _hand_over(folder: Path, winner: Setting, tried: Iterable[Setting]) -> None:
    """Give the run the rounds that the winner's trial kept, and delete those of the others."""
    for setting in tried:
        kept = _trial_folder(folder, setting) / kept_rounds.FILE
        if setting == winner and kept.exists():
            kept.replace(folder / kept_rounds.FILE)
        kept.unlink(missing_ok=True)


def _rounds_without_trials(prepared: PreparedRun, limits: Limits) -> int:
    """A method's default rounds suit its default steps, which a comparison sets aside."""
    defaults = prepared.method.defaults
    has_own_steps = prepared.config.steps == defaults.get("steps")
    return defaults.get("rounds", limits.usual) if has_own_steps else limits.usual


def _open_parameters(prepared: PreparedRun) -> list[str]:
    """The method's `Tuned` parameters that are in use and that the user did not give."""
    method, given = prepared.method, prepared.config.param
    unset = (name for name in tuned_values(type(method)) if name not in given)
    return [name for name in unset if getattr(method, name) is not None]


def _changes(prepared: PreparedRun, lr: float, limits: Limits) -> list[Change]:
    """The values to try that the method accepts for this run. Its parameters take turns."""

    def is_accepted(name: str, value: float) -> bool:
        try:
            run = with_options(prepared, limits.most, limits.steps, lr, {name: value})
            run.method.check(Federation(run.engine()))
        except InputError:
            return False
        return True

    values = tuned_values(type(prepared.method))
    by_parameter = [
        [(name, value) for value in values[name] if is_accepted(name, value)]
        for name in _open_parameters(prepared)
    ]
    return list(filter(None, chain(*zip_longest(*by_parameter))))
