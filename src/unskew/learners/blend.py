"""A blend of models of any kind, and its learner."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor

from unskew.core.errors import InputError
from unskew.core.groups import grouped
from unskew.core.tree import Tree, record
from unskew.learners.base import Learner
from unskew.learners.catalogue import LEARNERS
from unskew.learners.net import TorchLearner

NET = "net"
SHARE, SHIFT = "blend.share", "blend.shift"


@record(tag="unskew:Member")
class Member:
    """A model, its share of the blend, and what is added to its outputs first."""

    model: Tree
    share: float
    shift: np.ndarray


@record(tag="unskew:Blend")
class Blend:
    """The last word of a member's name is its kind, as in "shared net" or "own boost"."""

    members: dict[str, Member]

    @staticmethod
    def of(name: str, model: Tree) -> "Blend":
        return Blend({name: Member(model, 1.0, np.zeros(1))})

    @property
    def shares(self) -> dict[str, float]:
        return {name: member.share for name, member in self.members.items()}


def kind_of(name: str) -> str:
    return name.rpartition(" ")[2]


def mixed(outputs: Tensor, shares: Tensor) -> Tensor:
    """From outputs by member and row. Classes mix as probabilities, and one output as it is."""
    if outputs.shape[2] == 1:
        return (shares[:, None, None] * outputs).sum(0)
    return (shares.log()[:, None, None] + outputs.log_softmax(2)).logsumexp(0)


class BlendLearner:
    name = "blend"

    def __init__(self, net: TorchLearner) -> None:
        self.initial = Blend.of(f"shared {NET}", net.initial)
        self.learners: dict[str, Learner] = {NET: net} | {
            kind: build(net.input_shape, net.outcome.n_outputs) for kind, build in LEARNERS.items()
        }

    def predict(self, model: Blend, x: Tensor) -> Tensor:
        members = dict(sorted(model.members.items()))  # as a file gives them, for the same bits
        outputs = [
            self.learners[kind_of(name)].predict(member.model, x).cpu().double()
            + torch.from_numpy(member.shift)
            for name, member in members.items()
        ]
        shares = [member.share for member in members.values()]
        return mixed(torch.stack(outputs), torch.tensor(shares, dtype=torch.float64))

    def is_finite(self, model: Blend) -> bool:
        return all(
            self.learners[kind_of(name)].is_finite(member.model)
            for name, member in model.members.items()
        )

    def state_dict(self, model: Blend) -> dict[str, Tensor]:
        tensors: dict[str, Tensor] = {}
        for name, member in model.members.items():
            own = self.learners[kind_of(name)].state_dict(member.model)
            own[SHARE] = torch.tensor(member.share, dtype=torch.float64)
            own[SHIFT] = torch.tensor(member.shift)
            tensors |= {f"{name}/{key}": tensor for key, tensor in own.items()}
        return tensors

    def from_state_dict(self, tensors: dict[str, Tensor]) -> Blend:
        keys = grouped(tensors, lambda key: key.partition("/")[0])
        by_member = {n: {key.partition("/")[2]: tensors[key] for key in keys[n]} for n in keys}
        return Blend({name: self._member(name, own) for name, own in by_member.items()})

    def _member(self, name: str, tensors: Mapping[str, Tensor]) -> Member:
        if kind_of(name) not in self.learners or not {SHARE, SHIFT} <= tensors.keys():
            raise InputError(
                f"The saved blend has an unknown part, '{name}'. Give the file that its run wrote."
            )
        own = {key: tensor for key, tensor in tensors.items() if key not in (SHARE, SHIFT)}
        model = self.learners[kind_of(name)].from_state_dict(own)
        return Member(model, float(tensors[SHARE]), tensors[SHIFT].numpy())
