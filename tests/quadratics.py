"""Clients whose losses are a·(w − m)²/2, for methods whose optimum is known on paper."""

import numpy as np
import torch
from torch import nn


class Quadratic(nn.Module):
    """A row is (a, m). So far from the right class, cross-entropy is the logit itself."""

    def __init__(self, input_shape, num_classes):
        super().__init__()
        self.w = nn.Parameter(torch.zeros(1, dtype=torch.float64))

    def forward(self, x):
        loss = 50 + x[:, 0] * (self.w - x[:, 1]) ** 2 / 2
        return torch.stack([torch.zeros_like(loss), loss], 1)


def quadratic_clients(curvatures=(1, 2, 3), minima=(3, -3, 3), sizes=(1, 1, 1)):
    """Options for a run. With the defaults, the mean loss is least at w = 1."""
    x = np.repeat(np.array([curvatures, minima], float).T, sizes, 0)
    client = np.repeat(np.arange(len(sizes)), sizes)
    data = {"x": x, "y": 0 * client, "client": client, "x_test": x[[0, 0]], "y_test": [0, 1]}
    return {"data": data, "model": Quadratic, "weighting": "uniform", "eval_every": 0}


def position(result):
    return result.state_dict()["w"].item()
