import pytest
import torch

from unskew.training.config import TrainConfig
from unskew.training.optimizers import descend, new_optimizer_state

CASES = [
    (TrainConfig(momentum=0), lambda p: torch.optim.SGD(p, 0.01)),
    (TrainConfig(momentum=0.9, weight_decay=0.1), lambda p: torch.optim.SGD(p, 0.01, 0.9, 0, 0.1)),
    (
        TrainConfig(optimizer="adam", weight_decay=0.1),
        lambda p: torch.optim.Adam(p, 0.01, weight_decay=0.1),
    ),
    (TrainConfig(optimizer="amsgrad"), lambda p: torch.optim.Adam(p, 0.01, amsgrad=True)),
]


@pytest.mark.parametrize(("training", "reference"), CASES)
def test_steps_equal_torch_optim(training, reference):
    generator = torch.Generator().manual_seed(0)
    ours = torch.randn(3, 5, generator=generator)
    theirs = ours.clone().requires_grad_()
    moments, optimiser = new_optimizer_state(training, ours), reference([theirs])
    for step in range(20):
        theirs.grad = torch.randn(3, 5, generator=generator) / (step + 1) ** 2
        descend(training, ours, theirs.grad.clone(), moments)
        optimiser.step()
    torch.testing.assert_close(ours, theirs.detach())


def test_reach_counts_momentum():
    assert TrainConfig(lr=1, momentum=0.9).reach(3) == pytest.approx(5.61)
    assert TrainConfig(lr=0.5, momentum=0).reach(3) == 1.5
