"""The base class of every method."""

import difflib
import warnings
from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from pydantic import BaseModel, ConfigDict, PydanticUserError

from unskew.core.errors import InputError
from unskew.core.weights import Weights
from unskew.federation.server import Federation

if TYPE_CHECKING:
    from pydantic._internal._model_construction import ModelMetaclass
else:
    ModelMetaclass = type(BaseModel)

HOOKS = ("check", "start", "prepare", "round", "finish", "train", "direction", "mean_update")


@dataclass(frozen=True)
class Partway:
    """A point at which the run may be saved or stopped. Given `state`, the call continues from it."""

    state: Any
    done: float  # the share of the round, for the progress bar


class _Checked(ModelMetaclass):
    """Explains slips in a method's class, in its own terms rather than pydantic's."""

    def __new__(cls, name: str, bases: tuple[type, ...], body: dict[str, Any], **more: Any) -> Any:
        if "__init__" in body:
            raise InputError(
                f"{name} defines __init__. Declare its parameters as fields, as in `mu: float = "
                "0.1`, and return any other state from start."
            )
        hooks = [
            hook for hook in HOOKS if hook not in body and any(hasattr(b, hook) for b in bases)
        ]
        for own in (key for key, value in body.items() if callable(value) and key not in HOOKS):
            for hook in difflib.get_close_matches(own, hooks, n=1, cutoff=0.88):
                warnings.warn(f"{name}.{own} overrides nothing. Did you mean {hook}?", stacklevel=2)
        try:
            return super().__new__(cls, name, bases, body, **more)
        except PydanticUserError as error:
            if error.code != "model-field-missing-annotation":
                raise
            raise InputError(
                f"A parameter of {name} has no type: {error.message.split('`')[1]}. Declare it as "
                "in `mu: float = 0.1`, or move a constant out of the class."
            ) from None


class Method(BaseModel, metaclass=_Checked):
    """A method's fields are its parameters. All else that it remembers is explicit state.

    The server's state is whatever `start` and `round` return: plain data, never changed in place.
    """

    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True
    )

    paper: ClassVar[str] = ""
    defaults: ClassVar[Mapping[str, Any]] = {}  # training options, for those the user leaves unset
    fixed: ClassVar[Mapping[str, Any]] = {}  # training options that its definition settles
    personal: ClassVar[bool] = False  # whether sites are scored on their own `site.model`
    federated: ClassVar[bool] = True  # False for the yardsticks that exchange nothing
    needs_validation: ClassVar[bool] = False
    tolerates_absence: ClassVar[bool] = False  # whether a round can do without some replies
    sends: ClassVar[str] = "model updates"  # what leaves a real site, in its operator's words

    def __setattr__(self, name: str, value: Any) -> None:
        raise InputError(
            f"{type(self).__name__} sets self.{name}, which no checkpoint or other process would "
            "see. Keep it in the state that round returns, in site.state or in step.carry."
        )

    @classmethod
    def at_real_sites(cls) -> bool:
        """False for a yardstick that needs all the rows in one place."""
        return cls.federated or cls.personal

    def check(self, fed: Federation) -> None:
        """Raise `InputError` if the parameters do not suit this run. It precedes all training."""

    def start(self, fed: Federation) -> Any:
        """The state before the first round."""
        return fed.initial

    def prepare(self, state: Any, fed: Federation, /) -> Any:
        """Any long set-up between `start` and the first round. It may yield, as `round` may."""
        return state

    @abstractmethod
    def round(self, state: Any, fed: Federation, /) -> Any:
        """The state after one more round. It may ask the sites any number of times.

        A long round may be a generator that yields `Partway` points and returns the state.
        """

    def finish(self, state: Any, fed: Federation, /) -> Any:
        """Any work that follows the last round."""
        return state

    def collaboration(self, state: Any, /) -> np.ndarray | None:
        """The mixing matrix, if there is one: row i holds the weights in site i's model."""
        return None

    def global_model(self, state: Any, /) -> Weights | None:
        """The model to score and save: the state itself, or its `model`."""
        if isinstance(state, Weights):
            return state
        model = state.get("model") if isinstance(state, dict) else getattr(state, "model", None)
        if model is None and not self.personal:
            raise InputError(
                f"The state of {type(self).__name__} is {type(state).__name__}, which has no "
                "'model'. Return the global Weights from start and round (as in `return model + "
                "update`), keep them under that name, or override global_model."
            )
        return model
