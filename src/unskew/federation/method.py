"""The base class of every method."""

import difflib
import inspect
import warnings
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from types import ModuleType
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from pydantic import BaseModel, ConfigDict, PydanticUserError

from unskew.core.errors import InputError
from unskew.core.weights import Weights
from unskew.federation.server import Federation
from unskew.learners.catalogue import LEARNERS
from unskew.learners.net import TorchLearner

if TYPE_CHECKING:
    from pydantic._internal._model_construction import ModelMetaclass
else:
    ModelMetaclass = type(BaseModel)

HOOKS = ("check", "start", "prepare", "round", "finish", "train", "direction", "mean_update")


@dataclass(frozen=True)
class SavePoint:
    """A point within a long `round` or `prepare` at which the run may be saved or stopped.

    Args:
        state: The state from which the call continues, when it is given it again.
        done: The share of the round that is done, for the progress bar.

    Example:
        >>> yield unskew.SavePoint(state, step / steps)
    """

    state: Any
    done: float


def overrides(kind: type, hook: str) -> bool:
    """Whether `kind` has a `hook` that is neither `Method`'s nor `FedAvg`'s."""
    owner = next((base for base in kind.__mro__ if hook in vars(base)), None)
    return owner is not None and owner.__name__ not in ("Method", "FedAvg")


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
        for hook in hooks:
            versions = {getattr(base, hook): base for base in bases if overrides(base, hook)}
            if len(versions) > 1:
                first, second, *_ = (base.__name__ for base in versions.values())
                text = f"{name} would take {hook} from {first} and ignore that of {second}"
                raise InputError(f"{text}. Define it, or join the methods with +.")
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
    """The base class of a federated method, whose fields are its parameters.

    The server's state is whatever `start` and `round` return: plain data, never changed in place.

    Example:
        >>> class HalfSteps(unskew.FedAvg):
        ...     def round(self, model, fed):
        ...         update = self.mean_update(model, fed)
        ...         return model + update.with_params(update.params * 0.5)
    """

    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True
    )

    paper: ClassVar[str] = ""
    learner_name: ClassVar[str] = TorchLearner.name  # the kind of model that it trains
    defaults: ClassVar[Mapping[str, Any]] = {}  # training options, for those the user leaves unset
    tunable_defaults: ClassVar[bool] = False  # whether a search may replace them in a single run
    fixed: ClassVar[Mapping[str, Any]] = {}  # training options that its definition settles
    personal: ClassVar[bool] = False  # whether sites are scored on their own `site.model`
    federated: ClassVar[bool] = True  # False for the baselines that exchange nothing
    needs_validation: ClassVar[bool] = False
    needs_classes: ClassVar[bool] = False  # whether it refuses regression and survival
    tolerates_absence: ClassVar[bool] = False  # whether a round can do without some replies
    sum_only: ClassVar[bool | None] = None  # whether its server reads no single site's reply
    single_reply_params: ClassVar[tuple[str, ...]] = ()  # the switches with which it does read one
    epsilon_units: ClassVar[tuple[str, ...]] = ()  # the --privacy-unit values that it suits
    small_updates: ClassVar[bool] = False  # whether, by definition, few people are behind an update
    replaces_loss: ClassVar[bool] = False  # whether it trains on a loss other than the run's
    sends_counts: ClassVar[bool] = False  # of rows, from which small cells cannot be withheld
    uses_secret: ClassVar[bool] = False  # `site.secret`. A user's own method always gets it
    sends: ClassVar[str] = "model updates"  # what leaves a real site, in its operator's words
    task_modules: ClassVar[tuple[ModuleType, ...]] = ()  # other files whose tasks it asks for
    fills: ClassVar[tuple[str, ...]] = ()  # its slots under `+`. Its hooks tell, if left empty

    def __setattr__(self, name: str, value: Any) -> None:
        raise InputError(
            f"{type(self).__name__} sets self.{name}, which no checkpoint or other process would "
            "see. Keep it in the state that round returns, in site.state or in step.carry."
        )

    @classmethod
    def at_real_sites(cls) -> bool:
        """False for a baseline that needs all the rows in one place."""
        return cls.federated or cls.personal

    @classmethod
    def needs_only_sums(cls) -> bool | None:
        """Whether secure aggregation suits it, as declared by `sum_only`. None means unknown.

        A subclass inherits the declaration only if it overrides none of the server's code.
        """
        author = next(base for base in cls.__mro__ if "sum_only" in vars(base))
        for name, hook in inspect.getmembers(author, inspect.isfunction):
            if getattr(cls, name) is not hook and "fed" in inspect.signature(hook).parameters:
                return None
        return cls.sum_only

    @property
    def prefers_single_replies(self) -> bool:
        """Whether its parameters rule masks out, although its class needs only sums."""
        return any(getattr(self, name) for name in self.single_reply_params)

    @classmethod
    def trains_net(cls) -> bool:
        """Whether its rounds train the run's net. If not, the net is never built."""
        return cls.learner_name not in LEARNERS

    @property
    def uses_validation(self) -> bool:
        """Whether to hold out validation rows for it, where the user leaves that open."""
        return False

    @property
    def warm_up_rounds(self) -> int:
        """The rounds before it can take effect, which a search for the length waits out."""
        return 0

    def exchanges(self, rounds: int, sites: int, by_files: bool) -> int:
        """About how often a run of so many `rounds` and `sites` asks them, apart from its scores."""
        return rounds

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

        A long round may be a generator that yields `SavePoint` points and returns the state.
        """

    def before_scoring(self, state: Any, fed: Federation, /) -> None:
        """Bring each `site.model` up to date, before it is scored and before `finish`.

        Like the model sent for scoring, this traffic is not counted, so training must not use it.
        """

    def finish(self, state: Any, fed: Federation, /) -> Any:
        """Any work that follows the last round.

        It may yield, as `round` may. A run that resumes from there gives that state to `round`,
        which must return it as it is, and then to `finish`.
        """
        return state

    def collaboration(self, state: Any, /) -> np.ndarray | None:
        """The mixing matrix, if there is one: row i holds the weights in site i's model."""
        return None

    def tables(self, state: Any, /) -> dict[str, list[dict[str, Any]]]:
        """Tables about the final model, as rows. Each is kept in the summary and as NAME.csv."""
        return {}

    def chosen_params(self, state: Any, /) -> dict[str, float]:
        """The parameters that it chose on validation rows, for a later run that has none."""
        return {}

    def chosen(self, state: Any, names: Sequence[str], /) -> dict[str, Any] | None:
        """What it picked and why, for the summary. `names` are the sites'."""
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
