"""Building a model from a factory, and learning its shape from one trial pass."""

import copy
from collections.abc import Callable, Mapping
from functools import partial

import torch
from torch import Tensor, nn

from unskew.core.errors import InputError, listed
from unskew.core.plugins import explain
from unskew.core.streams import globals_restored, seed_for, seed_globals
from unskew.models.catalogue import Factory
from unskew.models.inspection import inspect_module
from unskew.models.net import Net

CPU = torch.device("cpu")


class Model:
    """A factory's module at its starting weights.

    `sample(dtype)` gives a few training rows. Whole numbers stay whole for an embedding.
    """

    def __init__(
        self,
        factory: Factory,
        sample: Callable[[torch.dtype], Tensor],
        classes: int,
        seed: int,
        *,
        whole_numbers: bool = False,
        init: Mapping[str, Tensor] | None = None,
        device: torch.device = CPU,
    ) -> None:
        self._make = partial(
            _call_factory, factory, tuple(sample(torch.float32).shape[1:]), classes
        )
        self._seed = seed_for(seed, "initial weights")
        self.device = device
        with globals_restored(CPU):
            first, module = self._seeded(), self._seeded()
            if set(first.modules()) & set(module.modules()):  # the factory hands out what it keeps
                self._make = partial(_copy, module)
                module = self._make()
            embeds = any(isinstance(m, nn.Embedding | nn.EmbeddingBag) for m in module.modules())
            self.input_dtype = torch.int64 if whole_numbers and embeds else _dtype(module)
            self.architecture = inspect_module(module.cpu(), sample(self.input_dtype), classes)
        if init is not None:
            _load(module, init)
        self.net = Net(module.to(device), self.architecture)
        self.initial = self.net.own_weights()

    def replica(self) -> Net:
        """Another net for another thread. Built anew, as a copy's closures would reach the old."""
        with globals_restored(CPU):
            module = self._seeded()
        module.load_state_dict(self.net.module.state_dict())
        return Net(module.to(self.device), self.architecture)

    def on(self, device: torch.device) -> "Model":
        moved = copy.copy(self)
        moved.device = device
        moved.net = moved.replica()
        moved.initial = moved.net.own_weights()
        return moved

    def _seeded(self) -> nn.Module:
        seed_globals(self._seed, CPU)
        return self._make()


def _copy(module: nn.Module) -> nn.Module:
    # Tensors that a layer derived from its weights refuse deepcopy.
    derived = [v for m in module.modules() for v in vars(m).values() if isinstance(v, Tensor)]
    return copy.deepcopy(module, {id(v): v.detach() for v in derived if not v.is_leaf})


def _call_factory(factory: Factory, shape: tuple[int, ...], classes: int) -> nn.Module:
    try:
        module = factory(shape, classes)
    except InputError:
        raise
    except Exception as error:
        raise InputError(
            f"Building the model failed: {explain(error)}. It is called as FUNC({shape}, {classes}): "
            "wrap a class that takes other arguments in such a function."
        ) from error
    if not isinstance(module, nn.Module):
        raise InputError(f"The model function gave a {type(module).__name__}. Return an nn.Module.")
    return module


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
    wanted = {k: v for k, v in module.state_dict(keep_vars=True).items() if isinstance(v, Tensor)}
    given = {id(wanted[name]) for name in init if name in wanted}  # one name will do when shared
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
