"""A two-layer net and three sites, trained in plain PyTorch with every batch a whole site."""

import torch
import torch.nn.functional as F
from torch import nn

from tests.helpers import clients

SIZES = [9, 14, 6]
DATA = clients(SIZES, shape=(5,), classes=3, test_rows=9)
RATE = 0.1
HEAD, BODY = ["2.weight", "2.bias"], ["0.weight", "0.bias"]
ROWS = [
    (torch.tensor(DATA["x"][own]).double(), torch.tensor(DATA["y"][own]))
    for own in (DATA["client"] == site for site in range(3))
]


def net(shape=(5,), classes=3):
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(5, 4), nn.Tanh(), nn.Linear(4, classes)).double()


class Tensors(dict):
    """Arithmetic by name. A name that the right side lacks counts as zero there."""

    def __add__(self, other):
        return Tensors({k: v + other.get(k, 0) for k, v in self.items()})

    def __sub__(self, other):
        return self + other * -1

    def __mul__(self, factor):
        return Tensors({k: v * factor for k, v in self.items()})

    def dot(self, other):
        return sum((v * other[k]).sum() for k, v in self.items())

    def only(self, names):
        return Tensors({name: self[name] for name in names})


INITIAL = Tensors(net().state_dict())
OPTIONS = {"data": DATA, "model": net, "rounds": 2, "epochs": 2, "batch_size": 99, "lr": RATE}
OPTIONS |= {"momentum": 0, "weight_decay": 0, "weighting": "uniform", "eval_every": 0}


def features(w, site):
    return F.linear(ROWS[site][0], w["0.weight"], w["0.bias"]).tanh()


def logits(w, site):
    return F.linear(features(w, site), w["2.weight"], w["2.bias"])


def loss(w, site, change=lambda z: z):
    return F.cross_entropy(change(logits(w, site)), ROWS[site][1])


def gradient(function, w):
    tracked = Tensors({k: v.detach().requires_grad_() for k, v in w.items()})
    found = torch.autograd.grad(function(tracked), list(tracked.values()), materialize_grads=True)
    return Tensors(zip(w, found, strict=True))


def plain(w, site):
    return gradient(lambda at: loss(at, site), w)


def descended(w, direction, steps=2):
    for _ in range(steps):
        w = w - direction(w) * RATE
    return w


def mean(models):
    return sum(models[1:], models[0]) * (1 / len(models))


def counts(site):
    return torch.bincount(ROWS[site][1], minlength=3).double()


def assert_models(result, expected):
    """`expected` is the global model, or a list of the sites' own."""
    by_site = dict(enumerate(expected)) if isinstance(expected, list) else {None: expected}
    for site, model in by_site.items():
        found = result.state_dict(None if site is None else str(site))
        torch.testing.assert_close(dict(found), dict(model), rtol=0, atol=1e-10)
