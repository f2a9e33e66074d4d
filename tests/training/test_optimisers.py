import pytest
import torch

from unskew.training.optimisers import descend, fresh_moments
from unskew.training.options import Training

CASES = [
    (Training(momentum=0), lambda p: torch.optim.SGD(p, 0.01)),
    (Training(momentum=0.9, weight_decay=0.1), lambda p: torch.optim.SGD(p, 0.01, 0.9, 0, 0.1)),
    (
        Training(optimizer="adam", weight_decay=0.1),
        lambda p: torch.optim.Adam(p, 0.01, weight_decay=0.1),
    ),
    (Training(optimizer="amsgrad"), lambda p: torch.optim.Adam(p, 0.01, amsgrad=True)),
]


@pytest.mark.parametrize(("training", "reference"), CASES)
def test_steps_equal_torch_optim(training, reference):
    generator = torch.Generator().manual_seed(0)
    ours = torch.randn(3, 5, generator=generator)
    theirs = ours.clone().requires_grad_()
    moments, optimiser = fresh_moments(training, ours), reference([theirs])
    for step in range(20):
        theirs.grad = torch.randn(3, 5, generator=generator) / (step + 1) ** 2
        descend(training, ours, theirs.grad.clone(), moments)
        optimiser.step()
    torch.testing.assert_close(ours, theirs.detach())


def test_reach_counts_momentum():
    assert Training(lr=1, momentum=0.9).reach(3) == pytest.approx(5.61)
    assert Training(lr=0.5, momentum=0).reach(3) == 1.5
