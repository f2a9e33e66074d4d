"""The truth for a model: plain PyTorch on one site with full batches."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn

ROWS, WIDTH, CLASSES, TOKENS = 12, 6, 3, 7
FULL_BATCHES = {"rounds": 1, "epochs": 3, "lr": 0.3, "momentum": 0.5, "batch_size": ROWS}
LABELS = torch.arange(ROWS) % CLASSES
NUMBERS = torch.randn(ROWS, WIDTH, generator=torch.Generator().manual_seed(0))
WORDS = torch.randint(1, TOKENS, (ROWS, WIDTH), generator=torch.Generator().manual_seed(0))


class Net(nn.Module):
    """`forward(net, x)` with these layers, and a head on `WIDTH` features."""

    def __init__(self, forward, outputs=CLASSES, **parts):
        super().__init__()
        self.body, self.head = forward, nn.Linear(WIDTH, outputs)
        for name, part in parts.items():
            add = self.register_buffer if isinstance(part, torch.Tensor) else self.add_module
            add(name, part)

    def forward(self, x):
        return self.body(self, x)


def seeded(make):
    def build(input_shape=None, num_classes=None):
        torch.manual_seed(0)
        return make()

    return build


def arrays(x, y=LABELS, sites=1):
    x, y, client = x.numpy().copy(), y.numpy().copy(), np.arange(len(y)) * sites // len(y)
    return {"x": x, "y": y, "client": client, "x_test": x, "y_test": y, "client_test": client}


def trained(model, call, y=LABELS, loss=F.cross_entropy, weight_decay=0):
    options = {"lr": FULL_BATCHES["lr"], "momentum": FULL_BATCHES["momentum"]}
    optimiser = torch.optim.SGD(model.parameters(), weight_decay=weight_decay, **options)
    for _ in range(FULL_BATCHES["epochs"]):
        optimiser.zero_grad()
        loss(call(model), y).backward()
        optimiser.step()
    return model


def assert_same_state(found, model):
    expected = {name: value for name, value in model.state_dict().items() if not value.is_sparse}
    torch.testing.assert_close(found, expected, atol=2e-5, rtol=1e-4)
