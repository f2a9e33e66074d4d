"""Small federations, and plain PyTorch on their pooled rows as the truth to compare with."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn

from tests.helpers import clients


def federation(sizes):
    data = clients(sizes, shape=(1, 5, 5))
    return data | {key: data[key].astype(float) for key in ("x", "x_test")}


def normed_net(*_, norms=(nn.BatchNorm2d, nn.BatchNorm1d)):
    torch.manual_seed(3)
    features = [nn.Conv2d(1, 3, 3, bias=False), norms[0](3), nn.ReLU(), nn.Flatten()]
    head = [nn.Linear(27, 6, bias=False), norms[1](6), nn.Tanh(), nn.Linear(6, 4)]
    return nn.Sequential(*features, *head).double()


def plain_net(*_):
    return normed_net(norms=(nn.Identity, nn.Identity))


def step(net, optimiser, data, rows, clip=np.inf):
    net.zero_grad()
    F.cross_entropy(net(torch.tensor(data["x"][rows])), torch.tensor(data["y"][rows])).backward()
    nn.utils.clip_grad_value_(net.parameters(), clip)
    optimiser.step()


def gap(result, net):
    """The largest difference in any weight or buffer."""
    ours, theirs = result.state_dict(), net.state_dict()
    assert ours.keys() == theirs.keys()
    return max(float((ours[name] - theirs[name]).abs().max()) for name in theirs)
