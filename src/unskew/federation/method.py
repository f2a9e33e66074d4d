"""The base class of every method."""

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from pydantic import BaseModel, ConfigDict

from unskew.core.errors import InputError
from unskew.core.weights import Weights
from unskew.federation.server import Federation


@dataclass(frozen=True)
class Partway:
    """A point at which the run may be saved or stopped. Given `state`, the call continues from it."""

    state: Any
    done: float  # the share of the round, for the progress bar


class Method(BaseModel):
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
                f"The state of {type(self).__name__} has no 'model'. Return the global weights "
                "from start and round, keep them under that name, or override global_model."
            )
        return model
