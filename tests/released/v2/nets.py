from torch import nn


def frozen_body(input_shape, num_classes):
    layers = nn.Linear(input_shape[0], 128), nn.Tanh(), nn.Linear(128, 128), nn.Tanh()
    return nn.Sequential(nn.Sequential(*layers).requires_grad_(False), nn.Linear(128, num_classes))


def from_zeros(input_shape, num_classes):
    layer = nn.Linear(input_shape[0], num_classes)
    nn.init.zeros_(layer.weight)
    nn.init.zeros_(layer.bias)
    return layer
