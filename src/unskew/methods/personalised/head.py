"""Splitting a model into its head and its body."""

from unskew.core.errors import InputError, listed
from unskew.core.subsets import names_of
from unskew.core.weights import Weights
from unskew.federation.server import Federation
from unskew.methods.personalised.base import Personalised
from unskew.models.architecture import Architecture


class Splitting(Personalised):
    """A method that treats the head and the body differently."""

    sum_only = True

    head: int | str = ""
    """A count of the last layers, or names such as fc2,fc3. Default: the last linear layer."""

    def check(self, fed: Federation) -> None:
        head, trainable = self.head_of(fed.architecture), set(fed.initial.params.layout.names)
        if not trainable & head:
            raise self._refusal("The head has nothing to train", fed.architecture)
        if not trainable - head:
            raise InputError(
                f"The head is all of the model that is trained ({_modules(fed.architecture)}), "
                "which leaves no body. Use a model with a hidden layer, or a smaller head."
            )

    def head_of(self, architecture: Architecture) -> frozenset[str]:
        """The names of the head's tensors."""
        modules, held = self._head_modules(architecture), architecture.layers.held
        head = frozenset(tensor for module, tensor in held if module in modules)
        if tied := {tensor for module, tensor in held if module not in modules} & head:
            raise self._refusal(f"The head and the body share {listed(sorted(tied))}", architecture)
        return head

    def body_of(self, model: Weights, architecture: Architecture) -> frozenset[str]:
        return names_of(model) - self.head_of(architecture)

    def _head_modules(self, architecture: Architecture) -> set[str]:
        layers, text = architecture.layers, str(self.head).strip()
        if text.isdecimal():
            if not 0 < int(text) <= len(layers.trained):
                fault = f"head={text} counts layers, of which there are {len(layers.trained)}"
                raise self._refusal(fault, architecture)
            return set(layers.trained[-int(text) :])
        names = text.replace(",", " ").split() or architecture.linear_layers[-1:]
        if not names:
            raise self._refusal("The model has no nn.Linear", architecture)
        modules: set[str] = set()
        for name in names:
            inside = {module for module, _ in layers.held if f"{module}.".startswith(f"{name}.")}
            if not inside:
                raise self._refusal(f"The model has no module '{name}' with weights", architecture)
            modules |= inside
        return modules

    def _refusal(self, fault: str, architecture: Architecture) -> InputError:
        return InputError(
            f"{fault}. Set head to a count of the last layers, or to names with commas. From the "
            f"last, the layers are {_modules(architecture)}."
        )


def _modules(architecture: Architecture) -> str:
    return listed((f"'{name}'" for name in reversed(architecture.layers.trained)), 12)
