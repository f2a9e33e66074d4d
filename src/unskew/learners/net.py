"""The learner for any `nn.Module`: building it from a factory, predicting and saving."""

import copy
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from typing import Any
from weakref import ref

import torch
from torch import Tensor, nn

from unskew.core.errors import InputError, listed
from unskew.core.input_parts import InputPart, shapes_of
from unskew.core.plugins import explain
from unskew.core.streams import globals_restored, seed_for, seed_globals
from unskew.core.weights import Weights
from unskew.models.architecture import Architecture
from unskew.models.calling import callings
from unskew.models.catalogue import Factory
from unskew.models.exact_inputs import exact_dtype
from unskew.models.functional import FunctionalModule
from unskew.models.inspection import CannotRun, inspect_module
from unskew.models.layers import is_a, tidied
from unskew.models.python_ties import (
    check_memory_is_unshared,
    hooked_parameters,
    is_reached,
    python_state,
)
from unskew.outcomes.base import Outcome
from unskew.outcomes.own_loss import OwnLoss

CPU = torch.device("cpu")
SOFTMAX = (
    "The model seems to end in a softmax or a sigmoid, and will learn badly. Return its logits "
    "instead."
)
KEEPS_STATE = (
    "The model changes Python state as it runs, such as a counter. Simulated sites share that "
    "state, and no checkpoint or model file holds it. To have it saved, keep it in a buffer."
)


class TorchLearner:
    """A factory's module at its starting weights.

    `sample(dtype)` gives a few training rows. `made_up` says that they are only zeros, and
    `trained` that the module was trained already, so that it need not run on those. `readers` are
    the run's other code, which may hold the module too.
    """

    name = "torch"

    def __init__(
        self,
        factory: Factory,
        sample: Callable[[torch.dtype], Tensor],
        outcome: Outcome,
        seed: int,
        *,
        whole_numbers: bool = False,
        init: Mapping[str, Tensor] | None = None,
        device: torch.device = CPU,
        parts: tuple[InputPart, ...] = (),
        made_up: bool = False,
        trained: bool = False,
        readers: Sequence[Any] = (),
    ) -> None:
        self.outcome, classes = outcome, outcome.n_outputs
        self.input_shape = tuple(sample(torch.float32).shape[1:])
        shape = shapes_of(parts) if len(parts) > 1 else self.input_shape
        self._make = partial(_call_factory, factory, shape, classes)
        self._seed = seed_for(seed, "initial weights")
        self.device = device
        with globals_restored(self.device):
            module, is_shared = self._built(readers, trained)
            module = tidied(module).cpu()
            batches = list(map(sample, _input_dtypes(module, whole_numbers, trained, parts)))
            batches += [batch + 1 for batch in batches if made_up]  # zeros may all be padding
            try:
                self.architecture, self.input_dtype = inspect_module(
                    module, batches, classes, parts
                )
            except CannotRun:
                if not trained:
                    raise
                self.architecture = Architecture(next(callings(module, parts, classes)))
                self.input_dtype = batches[0].dtype
        self.architecture = replace(self.architecture, is_shared=is_shared)
        if init is not None:
            _load(module, init)
        self._move_loss()
        self.net = FunctionalModule(module.to(device), self.architecture, outcome)
        self.initial = self.net.own_weights()

    def predict(self, model: Weights, x: Tensor) -> Tensor:
        tensors = list(model.params.named().values())
        with torch.no_grad():
            return self.net(tensors, model.buffers, x, "eval", nullcontext())[0]

    def dtype_for(self, large: Tensor | None) -> torch.dtype:
        """Return the type in which to give inputs, of which float32 would round the `large` rows."""
        if large is None or self.input_dtype in (torch.int64, large.dtype):
            return self.input_dtype
        return exact_dtype(self.net, large.to(self.device), self.input_dtype)

    @property
    def notes(self) -> list[str]:
        notes = [SOFTMAX] if self.architecture.ends_in_softmax else []
        notes += [KEEPS_STATE] if self.architecture.keeps_state else []
        if ignored := self.architecture.calling.ignored:
            notes.append(f"The model's forward has no argument for the inputs {listed(ignored)}.")
        return notes

    def may_serve_again(self, method: Any) -> bool:
        """Tell whether a run of `method` may share it, with no trace of another run left in it."""
        module = self.net.module
        is_tied = self.architecture.tied_to_python or python_state(module).hidden
        return not (is_tied or is_reached(module, [method]))

    def is_finite(self, model: Weights) -> bool:
        return model.is_finite()

    def state_dict(self, model: Weights) -> dict[str, Tensor]:
        return self.net.state_dict(model)

    def from_state_dict(self, tensors: dict[str, Tensor]) -> Weights:
        """It also sets the module, which alone holds the frozen weights."""
        module = self.net.module
        own = {k: v for k, v in module.state_dict().items() if isinstance(v, Tensor)}
        odd = sorted(own.keys() ^ tensors.keys())
        odd += [name for name in own if name in tensors and own[name].shape != tensors[name].shape]
        if odd:
            raise InputError(
                f"The saved weights do not fit the model, at {listed(odd)}. Give the model that was "
                "trained, with --model."
            )
        module.load_state_dict(tensors, strict=False)
        module.eval()
        return self.net.own_weights()

    def frozen_weights(self) -> dict[str, Tensor]:
        named = self.net.module.named_parameters(remove_duplicate=False)
        return {name: tensor.detach() for name, tensor in named if not tensor.requires_grad}

    def replica(self) -> FunctionalModule:
        """Another net for another thread. Built anew, as a copy's closures would reach the old."""
        with globals_restored(self.device):
            module = tidied(self._seeded())
        module.load_state_dict(self.net.module.state_dict())
        module.to(self.device)
        frozen = self.frozen_weights()
        for name, weight in module.named_parameters():
            if name in frozen:
                weight.data = frozen[name].to(self.device)  # one copy serves every thread
        return FunctionalModule(module, self.architecture, self.outcome)

    def reseeded(self, number: int) -> Weights:
        """The weights that the factory gives under another seed."""
        other = copy.copy(self)
        other._seed = seed_for(self._seed, number)
        with globals_restored(self.device):
            module = tidied(other._seeded()).to(self.device)
        return FunctionalModule(module, self.architecture, self.outcome).own_weights()

    def on(self, device: torch.device) -> "TorchLearner":
        moved = copy.copy(self)
        moved.device = device
        moved._move_loss()
        moved.net = moved.replica()
        moved.initial = moved.net.own_weights()
        return moved

    def _move_loss(self) -> None:
        if isinstance(self.outcome, OwnLoss):
            self.outcome.move_to(self.device)

    def _built(self, readers: Sequence[Any], trained: bool) -> tuple[nn.Module, bool]:
        """Return the module to train, and whether other code holds that very one."""
        first: Any = self._seeded()
        if not trained:
            check_memory_is_unshared(first)
        whole, parts = ref(first), list(map(ref, (*first.modules(), *first.parameters())))
        del first
        if all(part() is None for part in parts):  # as is usual, nothing has kept any of it
            return self._seeded(), False
        if (first := whole()) is None:
            first = self._seeded()
        if is_reached(first, readers):
            return first, True
        module = self._seeded()
        if not set(first.modules()) & set(module.modules()):
            return module, False
        # The factory hands out what it keeps. A copy would lose its hooks, and its ties to any
        # object that other code or its own closures hold.
        twin, copied = _copy_with_originals(module)
        if is_reached(module, [twin, *readers], copied) or (
            hooked_parameters(module) and not trained
        ):
            return module, True
        self._make = partial(_copy, module)
        return twin, False

    def _seeded(self) -> nn.Module:
        seed_globals(self._seed, self.device)
        return self._make()


def _copy(module: nn.Module) -> nn.Module:
    return _copy_with_originals(module)[0]


def _copy_with_originals(module: nn.Module) -> tuple[nn.Module, list[Any]]:
    """Return a deep copy, and all the objects that were copied for it."""
    # Tensors that a layer derived from its weights refuse deepcopy.
    derived = [v for m in module.modules() for v in vars(m).values() if isinstance(v, Tensor)]
    memo: dict[int, Any] = {id(v): v.detach() for v in derived if not v.is_leaf}
    return copy.deepcopy(module, memo), memo[id(memo)]


def _call_factory(factory: Factory, shape: Any, classes: int) -> nn.Module:
    try:
        module = factory(shape, classes)
    except InputError:
        raise
    except Exception as error:
        fix = "wrap a class that takes other arguments in such a function."
        if not all(isinstance(size, int) for size in shape):
            fix = "the data has several inputs, which needs a model of your own that takes them."
        raise InputError(
            f"Building the model failed: {explain(error)}. It is called as FUNC({shape}, {classes}): "
            + fix
        ) from error
    if not isinstance(module, nn.Module):
        raise InputError(f"The model function gave a {type(module).__name__}. Return an nn.Module.")
    return module


def _input_dtypes(
    module: nn.Module, whole_numbers: bool, trained: bool, parts: tuple[InputPart, ...]
) -> list[torch.dtype]:
    """Whole numbers stay whole for an embedding, and for any module that fails on floats."""
    floats = _dtype(module)
    if not whole_numbers:
        return [floats]
    if trained or len(parts) > 1:
        return [torch.int64]
    embeds = any(is_a(layer, nn.Embedding, nn.EmbeddingBag) for layer in module.modules())
    return [torch.int64, floats] if embeds else [floats, torch.int64]


def _dtype(module: nn.Module) -> torch.dtype:
    dtypes = {p.dtype for p in module.parameters() if p.requires_grad}
    if not dtypes:
        raise InputError("The model has no trainable parameters. Leave at least one unfrozen.")
    if dtypes not in ({torch.float32}, {torch.float64}):
        raise InputError(
            f"The model's parameters are {listed(sorted(map(str, dtypes)))}. Call .float() on it; "
            "--precision bf16 gives mixed precision."
        )
    return dtypes.pop()


def _load(module: nn.Module, init: Mapping[str, Tensor]) -> None:
    """Frozen weights that `init` lacks stay as the factory made them."""
    wanted = {k: v for k, v in module.state_dict(keep_vars=True).items() if isinstance(v, Tensor)}
    given = {id(wanted[name]) for name in init if name in wanted}  # one name will do when shared
    given |= {id(tensor) for tensor in module.parameters() if not tensor.requires_grad}
    lacking = [k for k, v in wanted.items() if id(v) not in given and "num_batches" not in k]
    extra = [name for name in init if name not in wanted]
    misshapen = [
        f"{name} is {tuple(init[name].shape)}, not {tuple(tensor.shape)}"
        for name, tensor in wanted.items()
        if name in init and init[name].shape != tensor.shape
    ]
    for problem, names in (("lacks", lacking), ("also has", extra), ("differs:", misshapen)):
        if names:
            raise InputError(
                f"The --init file does not fit the model: it {problem} {listed(names)}. Save it "
                "from this model's state_dict()."
            )
    module.load_state_dict(init, strict=False)
