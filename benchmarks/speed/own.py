"""A module and a method as a user would write them."""

import torch
import torch.nn.functional as F
from torch import nn

import unskew


class Net(nn.Module):
    """The layers of a workload's model, called by hand."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.convolutions = nn.ModuleList(m for m in model.modules() if isinstance(m, nn.Conv2d))
        self.dense = nn.ModuleList(m for m in model.modules() if isinstance(m, nn.Linear))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        for convolution in self.convolutions:
            x = F.max_pool2d(F.relu(convolution(x)), 2)
        x = x.view(x.size(0), -1)
        *hidden, last = self.dense
        for layer in hidden:
            x = torch.relu(layer(x))
        return last(x)


class Leashed(unskew.FedAvg):
    """Smoothed labels, and a pull towards the global model."""

    def direction(self, step: unskew.Step) -> unskew.Params:
        gradient = step.gradient(
            lambda out: F.cross_entropy(out.logits, step.y, label_smoothing=0.1)
        )
        return gradient + 0.01 * (step.params - step.start.params)
