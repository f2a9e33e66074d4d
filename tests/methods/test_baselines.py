import numpy as np
import pytest
import torch
import torch.nn.functional as F

from tests import nets
from tests.helpers import assert_same_weights, clients
from unskew import InputError

DATA = clients([30, 12, 21])


def seeded_net(*_):
    torch.manual_seed(1)
    return nets.vector_net((1, 8, 8), 4)


def trained_by_torch(rows, optimiser, steps, net=None):
    net = net or seeded_net()
    optimiser = optimiser(net.parameters())
    for _ in range(steps):
        optimiser.zero_grad()
        F.cross_entropy(
            net(torch.tensor(DATA["x"][rows])), torch.tensor(DATA["y"][rows])
        ).backward()
        optimiser.step()
    return dict(net.state_dict())


FULL_BATCH = {"data": DATA, "model": seeded_net, "batch_size": 99, "lr": 0.05}


def test_pooled_is_ordinary_training_with_one_optimiser(run):
    result = run(**FULL_BATCH, method="pooled", rounds=3, epochs=2)
    expected = trained_by_torch(slice(None), lambda p: torch.optim.SGD(p, 0.05, 0.9), 6)
    torch.testing.assert_close(result.state_dict(), expected)


def test_one_step_of_fedavg_by_samples_is_pooled_gradient_descent(run):
    options = FULL_BATCH | {"rounds": 4, "momentum": 0}
    assert_same_weights(run(**options), run(**options, method="pooled"), 1e-6)


def test_local_trains_every_site_alone_and_sends_nothing(run):
    result = run(**FULL_BATCH, method="local", rounds=3, momentum=0, per_round=1)
    for site in range(3):
        expected = trained_by_torch(DATA["client"] == site, lambda p: torch.optim.SGD(p, 0.05), 3)
        torch.testing.assert_close(result.state_dict(str(site)), expected)
    assert list(result.cost.model_dump().values()) == [0, 0, 0, 3 * 63]
    with pytest.raises(InputError, match="no global model"):
        result.state_dict()


def test_finetune_tunes_fedavgs_model_at_each_site(run):
    shared = run(**FULL_BATCH, rounds=2).state_dict()
    result = run(**FULL_BATCH, rounds=2, method="finetune", param={"tune_epochs": 3})
    torch.testing.assert_close(result.state_dict(), shared)
    net = seeded_net()
    net.load_state_dict(shared)
    expected = trained_by_torch(
        DATA["client"] == 1, lambda p: torch.optim.SGD(p, 0.05, 0.9), 3, net
    )
    torch.testing.assert_close(result.state_dict("1"), expected)
    assert result.test.model == "personal"


def test_local_can_keep_its_optimiser_and_take_more_steps(run):
    param = {"min_steps": 2, "keep_momentum": True}
    result = run(**FULL_BATCH, method="local", rounds=3, param=param)
    expected = trained_by_torch(DATA["client"] == 1, lambda p: torch.optim.SGD(p, 0.05, 0.9), 6)
    torch.testing.assert_close(result.state_dict("1"), expected)


def test_local_goes_past_the_last_round_while_it_improves(run):
    options = FULL_BATCH | {"method": "local", "validation_fraction": 0.3}
    patient = run(**options, rounds=2, param={"keep_best": True, "patience": 5})
    assert_same_weights(patient, run(**options, rounds=4, param={"keep_best": True}), 1e-6)


def test_pooled_can_keep_its_best_round_on_validation(run):
    noise = clients([20, 20]) | {"y": np.arange(40) % 4}
    options = FULL_BATCH | {"data": noise, "method": "pooled", "validation_fraction": 0.5}
    best = 1 + int(np.argmin([m["validation_loss"] for m in run(**options, rounds=12).metrics]))
    assert best < 12
    assert_same_weights(
        run(**options, rounds=12, param={"keep_best": True}), run(**options, rounds=best)
    )


def test_local_keeps_its_best_round_on_validation_and_then_stops(run):
    noise = clients([40]) | {"y": np.arange(40) % 4}  # so that training can only over-fit
    options = FULL_BATCH | {"data": noise, "method": "local", "validation_fraction": 0.5, "lr": 0.5}
    losses = [line["validation_loss"] for line in run(**options, rounds=12).metrics]
    best = next(n for n in range(1, 9) if losses[n - 1] < min(losses[n : n + 3]))
    result = run(**options, rounds=12, param={"keep_best": True, "patience": 3})
    assert_same_weights(result, run(**options, rounds=best))
    assert result.cost.gradient_samples == 20 * (best + 3) < 20 * 12
    with pytest.raises(InputError, match="never spend its budget"):
        run(**options, budget_gradients=1000, param={"patience": 3})
