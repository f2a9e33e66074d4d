"""One run in its folder, from claiming it to the final files."""

import shutil
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import asdict
from pathlib import Path
from statistics import fmean
from typing import Literal

from unskew.core.errors import Interrupted, listed
from unskew.core.stopping import StopRequest
from unskew.core.streams import globals_restored
from unskew.core.weights import Weights
from unskew.data.federated import Part, Split
from unskew.engines.base import BaseEngine
from unskew.engines.simulator import Simulator
from unskew.federation.method import Method
from unskew.study import folders
from unskew.study.inputs import label_of
from unskew.study.loop import Loop, Position
from unskew.study.model_file import Recipe, save_model
from unskew.study.names import CHECKPOINT, CONFIG, MODEL, REPORT
from unskew.study.options.files import write_config
from unskew.study.predictions import Predictions, write_predictions
from unskew.study.progress import Progress
from unskew.study.staging import Staged
from unskew.study.summary import CostSummary, RunSummary, ScoreSummary, SiteSummary, write_summary
from unskew.training.scores import Evaluation

Publish = Callable[[Path], None]


def earlier_run(staged: Staged, folder: Path) -> RunSummary | None:
    """What `folder` holds of this run. Any other work in it is refused."""
    earlier = folders.earlier_work(folder, "run")
    if earlier is None or not folders.has_progress(folder):
        return None
    folders.check_same_run(folder, earlier, staged.config.model_dump(), staged.fingerprints)
    return earlier


def execute(
    staged: Staged, folder: Path, progress: Progress, stop: StopRequest, publish: Publish
) -> RunSummary:
    """Train, or go on training, unless the run has ended already. `publish` writes the report."""
    earlier_run(staged, folder)  # before the lock file, so that a refused folder is left untouched
    with folders.claimed(folder):
        summary = earlier_run(staged, folder)
        if summary is None or summary.status == "interrupted":
            summary = _train(staged, folder, summary, progress, stop)
        shutil.rmtree(folder / CHECKPOINT, ignore_errors=True)
        if not (folder / REPORT).exists():
            publish(folder)
        return summary


def title_of(summary: RunSummary) -> str:
    return f"{summary.method}, {summary.partition}, seed {summary.seed}"


def _train(
    staged: Staged, folder: Path, earlier: RunSummary | None, progress: Progress, stop: StopRequest
) -> RunSummary:
    summary = _blank_summary(staged)
    _prepare_checkpoint(folder / CHECKPOINT, earlier, summary)
    write_summary(folder, summary)
    write_config(folder / CONFIG, summary.config)
    progress.say(staged.facts.description, topic="data")
    for note in summary.notes:
        progress.say(note)
    engine = staged.engine(folder=folder / CHECKPOINT, stop=stop, announce=progress.say)
    loop = Loop(staged, engine, folder, progress)
    with closing(engine.store), globals_restored(engine.device), engine.running():
        try:
            loop.train(title_of(summary))
            _conclude(summary, staged, engine, loop.position, folder)
            if summary.status == "finished":
                for note in _unused_parts(staged.method, engine):
                    engine.note(note)
            summary.notes += engine.notes
        except KeyboardInterrupt:
            summary.status = "interrupted"
            _record_position(summary, engine, loop.position, folder)
            raise Interrupted from None
    _record_position(summary, engine, loop.position, folder)
    return summary


def _unused_parts(method: Method, engine: BaseEngine) -> Iterator[str]:
    """Parts of a method that had no effect, which is likely a slip of its author's."""
    name, rules = type(method).__name__, [rule.rpartition(".")[2] for rule in engine.plans]
    if "direction" in vars(type(method)) and "supervised" in rules and "direction" not in rules:
        yield f"{name}.direction was never used. Name it in the fit: Fit(model, self.direction)."
    if method.personal and isinstance(engine, Simulator) and not engine.personal_models:
        yield f"{name} is personal, but no task set site.model, so no site has a model of its own."


def _prepare_checkpoint(checkpoint: Path, earlier: RunSummary | None, summary: RunSummary) -> None:
    if earlier and any(earlier.config[key] != summary.config[key] for key in folders.HARDWARE):
        summary.notes.append("Resumed on other hardware, so its last digits may not repeat.")
        for snapshot in checkpoint.glob("*.job"):  # jobs are formed by the number of workers
            snapshot.unlink()
    checkpoint.mkdir(exist_ok=True)


def _blank_summary(staged: Staged) -> RunSummary:
    config, data = staged.config, staged.facts
    sites = zip(data.names, data.train_sizes, data.test_sizes, data.label_counts, strict=True)
    return RunSummary(
        method=label_of(config.method),
        partition=config.partition or "",
        seed=config.seed,
        notes=list(staged.notes),
        classes=data.classes,
        sites=[
            SiteSummary(name=name, n_train=rows, n_test=tests, label_counts=counts)
            for name, rows, tests, counts in sites
        ],
        inputs=data.inputs,
        schema_cost=CostSummary(**asdict(data.schema_cost)),
        description=data.description,
        config=config.model_dump(),
        fingerprints=staged.fingerprints,
    )


def _record_position(
    summary: RunSummary, engine: BaseEngine, position: Position, folder: Path
) -> None:
    summary.rounds_done, summary.resumed_from = position.rounds, position.resumed_from
    summary.seconds, summary.divergence = position.seconds, position.divergence
    summary.cost, summary.plans = CostSummary(**asdict(engine.cost)), engine.plans
    write_summary(folder, summary)


def _conclude(
    summary: RunSummary, staged: Staged, engine: BaseEngine, position: Position, folder: Path
) -> None:
    """Score and save the final models, or the last good ones."""
    method = staged.method
    never_started = position.state is None and not method.personal
    model = staged.model.initial if never_started else method.global_model(position.state)
    _score(summary, staged, engine, model, folder)
    mixing = None if position.state is None else method.collaboration(position.state)
    summary.collaboration = None if mixing is None else mixing.tolist()
    if model is not None:
        _save_model(folder / MODEL, model, staged, summary)
    if method.personal and isinstance(engine, Simulator):  # real sites keep their own
        (folder / "sites").mkdir(exist_ok=True)
        for index, name in enumerate(folders.file_names(staged.facts.names)):
            summary.sites[index].model_file = file = f"sites/{name}.safetensors"
            own = engine.personal_models.get(index, model or staged.model.initial)
            _save_model(folder / file, own, staged, summary)
    summary.status = "finished" if position.divergence is None else "diverged"


def _score(
    summary: RunSummary, staged: Staged, engine: BaseEngine, model: Weights | None, folder: Path
) -> None:
    personal = staged.method.personal
    scored: Literal["global", "personal"] = "personal" if personal else "global"
    test = engine.evaluate(model, personal, "test", full=True)
    summary.test = ScoreSummary(
        **asdict(test.overall), model=scored, origin=staged.facts.test_origin
    )
    parts: dict[Part, Evaluation] = {"test": test}
    if staged.facts.has_validation:
        parts["validation"] = validation = engine.evaluate(model, personal, "validation", full=True)
        origin = "rows held out at each site"
        summary.validation = ScoreSummary(**asdict(validation.overall), model=scored, origin=origin)
        for site, scores in zip(summary.sites, validation.sites, strict=True):
            site.validation = ScoreSummary(**asdict(scores), model=scored, origin=origin)
    if isinstance(engine, Simulator):
        write_predictions(
            folder, {k: predictions_of(engine.data.part(k), v) for k, v in parts.items()}
        )
    for site, scores in zip(summary.sites, test.sites, strict=True):
        site.accuracy, site.auc = scores.accuracy, scores.auc
        site.balanced_accuracy = scores.balanced_accuracy
    accuracies = [site.accuracy for site in summary.sites if site.accuracy is not None]
    summary.mean_site_accuracy, summary.worst_site_accuracy = fmean(accuracies), min(accuracies)
    one_class = [s.name for s in summary.sites if s.auc is None and s.balanced_accuracy is not None]
    if one_class:
        summary.notes.append(
            f"AUC is undefined where the test rows have one class: {listed(one_class)}."
        )


def predictions_of(split: Split, evaluation: Evaluation) -> Predictions:
    assert evaluation.logits is not None
    return Predictions(split.owner, split.labels[split.rows], evaluation.logits.float().numpy())


def _save_model(path: Path, weights: Weights, staged: Staged, summary: RunSummary) -> None:
    tensors, recipe = staged.model.net.state_dict(weights), Recipe.of(staged.config, staged.model)
    save_model(path, tensors, summary.classes, summary.inputs, recipe)
