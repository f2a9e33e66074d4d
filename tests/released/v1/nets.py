"""Models written as users write them."""

from functools import partial

import torch
import torch.nn.functional as F
from torch import nn


class VectorNet(nn.Module):
    def __init__(self, num_classes):
        super().__init__()
        self.conv1 = nn.Conv2d(1, 4, 3, padding=1)
        self.fc1 = nn.Linear(64, 12)
        self.fc2 = nn.Linear(12, num_classes)

    def forward(self, x):
        x = F.max_pool2d(F.relu(self.conv1(x)), 2)
        return self.fc2(F.relu(self.fc1(x.view(x.size(0), -1))))


def vector_net(input_shape, num_classes):
    return VectorNet(num_classes)


def batch_norm_net(input_shape, num_classes, norms=(nn.BatchNorm2d, nn.BatchNorm1d)):
    return nn.Sequential(
        nn.Conv2d(input_shape[0], 3, 3, bias=False),
        norms[0](3),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Flatten(),
        nn.Linear(27, 10, bias=False),
        norms[1](10),
        nn.Tanh(),
        nn.Dropout(0.2),
        nn.Linear(10, num_classes),
    )


def layer_norm_net(input_shape, num_classes):
    return batch_norm_net(input_shape, num_classes, (partial(nn.GroupNorm, 1), nn.LayerNorm))


class AwkwardNet(nn.Module):
    """An embedding, a frozen layer, shared weights, dropout, an unused layer and a mask."""

    def __init__(self, num_classes):
        super().__init__()
        self.embed = nn.Embedding(12, 6)
        self.frozen = nn.Linear(6, 6).requires_grad_(False)
        self.first = nn.Linear(6, 6)
        self.twin = nn.Linear(6, 6)
        self.twin.weight = self.first.weight
        self.head = nn.Linear(6, num_classes)
        self.unused = nn.Linear(2, 2)
        self.scale = nn.Parameter(torch.tensor(1.0))
        self.register_buffer("mask", torch.tensor([0, 0, 0, 0, -torch.inf]))

    def forward(self, tokens):
        x = (self.embed(tokens) * self.mask.softmax(0)[:, None]).sum(1)
        x = F.dropout(self.first(self.frozen(x)).tanh(), 0.1, self.training)
        return self.scale * self.head(self.twin(x).tanh())


def awkward_net(input_shape, num_classes):
    return AwkwardNet(num_classes)


def batch_norm_doubles(input_shape, num_classes):
    return batch_norm_net(input_shape, num_classes).double()


def layer_norm_doubles(input_shape, num_classes):
    return layer_norm_net(input_shape, num_classes).double()
