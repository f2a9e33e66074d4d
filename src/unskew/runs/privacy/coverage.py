"""What differential privacy covers. Anything else is refused before any training."""

from collections.abc import Iterator
from contextlib import nullcontext
from typing import Any, Protocol

import torch

from unskew.core import extras
from unskew.core.errors import InputError, listed
from unskew.core.streams import globals_restored
from unskew.federation.context import RunContext
from unskew.federation.method import Method
from unskew.learners.net import TorchLearner
from unskew.methods.baselines import Local
from unskew.methods.best import Best
from unskew.methods.catalogue import METHODS
from unskew.methods.composed import Composed
from unskew.methods.fedavg import FedAvg
from unskew.options.fields import Scope
from unskew.options.run import Options, RunConfig
from unskew.options.threshold import wanted_sensitivity
from unskew.outcomes.classification import Classification
from unskew.outcomes.regression import Regression
from unskew.privacy.guarantee import Guarantee
from unskew.runs.dataset_info import DatasetInfo

DELTA, CLIP, UNIT = 1e-5, 1.0, "row"

COVERED_METHODS = {
    unit: [name for name, kind in METHODS.items() if unit in vars(kind).get("epsilon_units", ())]
    for unit in ("row", "site")
}
WHY_NOT = {
    "row": "uses more of the rows than one noised gradient a step, or keeps a model at each site",
    "site": "needs more of the sites than one mean update a round, or keeps state at them",
}
COVERED_OPTIONS = RunConfig.within(Scope.EPSILON)
LENGTH = "the noise is set by the number of steps, which must be known in advance. Give --rounds"


class Trainable(Protocol):
    """The parts of a prepared run that `check_model` reads."""

    @property
    def context(self) -> RunContext: ...
    @property
    def net(self) -> TorchLearner | None: ...
    @property
    def info(self) -> DatasetInfo: ...


def trains_alone(kind: type[Method]) -> bool:
    """Whether no weights leave a site, so that it gets no noise. A subclass might send some."""
    return kind in (Local, Best)


def objection(kind: type[Method] | None, unit: str) -> str | None:
    """Why the guarantee does not cover a method, or with None the diagnosis.

    A built-in method must declare `epsilon_units`. A user's own need not. Either way, training
    refuses a method when it reaches for what is not allowed.
    """
    if kind is None:
        return "sends statistics without noise"
    if issubclass(kind, Composed):
        parts = kind.kinds.values()
        return next(filter(None, (objection(part, unit) for part in parts)), None)
    if trains_alone(kind):
        return None
    if "epsilon_units" in vars(kind):  # never inherited, as a subclass's code may break the claim
        covered = unit in kind.epsilon_units
    else:
        covered = kind not in METHODS.values()
    covered &= kind.trains_net() and not kind.needs_validation
    covered &= unit == "row" or (issubclass(kind, FedAvg) and kind.needs_only_sums() is not False)
    return None if covered else WHY_NOT[unit]


def check_method(options: Options, kind: type[Method], label: str) -> None:
    unit = options.privacy_unit or UNIT
    if options.epsilon and (fault := objection(kind, unit)):
        raise InputError(
            f"{label} {fault}. The guarantee of --epsilon would not cover that. Choose from "
            f"{listed(COVERED_METHODS[unit], 20)}."
        )


def check_options(config: RunConfig, kind: type[Method]) -> None:
    if config.epsilon is None:
        for name in filter(lambda n: getattr(config, n), ("delta", "clip", "privacy_unit")):
            raise InputError(
                f"{_flag(name)} has no effect without --epsilon. Add that, or drop it."
            )
        return
    extras.require("privacy", "--epsilon")
    for name, reason in () if trains_alone(kind) else _uncovered_options(config):
        raise InputError(f"--epsilon rules out {name}: {reason}.")


def _uncovered_options(config: RunConfig) -> Iterator[tuple[str, str]]:
    if config.converge:
        yield "--converge", f"its trials would each spend ε. Also, {LENGTH}"
    for name in filter(lambda n: getattr(config, n), ("budget_bytes", "budget_gradients")):
        yield _flag(name), LENGTH
    if wanted_sensitivity(config.threshold):
        reason = "the saved threshold would come from validation rows, without noise"
        yield f"--threshold {config.threshold}", f"{reason}. Give a probability"
    if config.privacy_unit == "site":
        if config.group:
            yield "--group with --privacy-unit site", "a run has one unit. Drop one of the two"
        for name in filter(lambda n: getattr(config, n), ("schedule", "min_sites")):
            reason = "each site must take part by a secret coin alone. Drop it"
            yield f"{_flag(name)} with --privacy-unit site", reason
    elif config.precision != "fp32":
        yield f"--precision {config.precision}", "rounding could defeat the clipping. Drop it"
    for name, field in RunConfig.model_fields.items():
        if name not in COVERED_OPTIONS and getattr(config, name) != field.default:
            yield _flag(name), "the guarantee is not known to hold with it. Drop it"


def resolved_options(config: RunConfig, kind: type[Method]) -> dict[str, Any]:
    if config.epsilon is None:
        return {}
    unit = config.privacy_unit or UNIT
    values = {"delta": config.delta or DELTA, "clip": config.clip or CLIP, "privacy_unit": unit}
    if unit == "site" and not trains_alone(kind):
        values |= {"weighting": "uniform", "checkpoint_every": 1}
    return values


def guarantee_of(config: RunConfig, method: Method, grouped: bool) -> Guarantee | None:
    """None also for the baselines of a private study, which share only its held-out rows."""
    if config.epsilon is None or trains_alone(type(method)):
        return None
    delta, clip = config.delta or DELTA, config.clip or CLIP
    if config.privacy_unit == "site":
        return Guarantee("site", config.epsilon, delta, clip)
    return Guarantee("group" if grouped else "row", config.epsilon, delta, clip)


def check_model(prepared: Trainable) -> None:
    context, model = prepared.context, prepared.context.architecture
    if context.guarantee is None:
        return
    if not context.hides_sites and type(context.outcome) not in (Classification, Regression):
        raise InputError(
            f"--epsilon clips each row's own gradient, and the loss for {context.outcome.kind} "
            "compares rows with each other. Use --privacy-unit site, or drop --epsilon."
        )
    if model.batch_norms or model.scripted_batch_norms:
        raise InputError(
            "--epsilon rules out BatchNorm, whose statistics mix the rows and get no noise. Use "
            "GroupNorm or LayerNorm; for a built-in model, add --norm group."
        )
    if model.edits_weights and not context.hides_sites:
        raise InputError(
            "--epsilon rules out a model that changes its own weights as it runs, since that change "
            "gets no noise. Drop what does so, such as an Embedding's max_norm."
        )
    if model.hooked and not context.hides_sites:
        raise InputError(
            f"--epsilon rules out the hook on the gradient of {listed(model.hooked)}, since each "
            "row's gradient is clipped on its own. Remove the hook, or apply its mask in forward."
        )
    if model.tied_to_python and not context.hides_sites:
        raise InputError(
            f"--epsilon needs each row's gradient on its own, but {model.tied_to_python}. Let "
            "forward read its weights from its layers, and store nothing."
        )
    if changed := _changing_buffers(prepared):
        raise InputError(
            f"--epsilon rules out buffers that training changes, since they get no noise: "
            f"{listed(changed)}. Use layers without running statistics, as GroupNorm or LayerNorm."
        )


def _changing_buffers(prepared: Trainable) -> list[str]:
    learner, before = prepared.net, prepared.context.initial
    if learner is None or not before.buffers:
        return []
    x = prepared.info.sample(learner.input_dtype).to(learner.device)
    tensors = before.params.layout.views(before.params.flat)
    with torch.no_grad(), globals_restored(learner.device):
        _, after = learner.net(tensors, before.buffers, x, "train", nullcontext())
    return [name for name, value in before.buffers.items() if not torch.equal(value, after[name])]


def delta_notes(context: RunContext) -> list[str]:
    if (guarantee := context.guarantee) is None:
        return []
    units = len(context.names) if context.hides_sites else max(context.sizes)
    counted = "sites" if context.hides_sites else "training rows of the largest site"
    note = (
        f"δ = {guarantee.delta:g} is not below one in the {units:,} {counted}, so the guarantee "
        "would allow a few to be given away whole. Lower --delta."
    )
    return [note] if guarantee.delta >= 1 / units else []


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")
