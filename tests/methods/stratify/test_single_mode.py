"""Single-sample mode is one model that takes a step for each row that the sites serve."""

from itertools import pairwise

import pytest
import torch

from tests.methods.stratify.central import federation, gap, plain_net, step

DATA = federation([19, 1, 8, 15])
OPTIONS = {"method": "stratify-single", "data": DATA, "model": plain_net, "rounds": 2, "lr": 0.01}


def entries(served):
    return [(site, row) for visit in served for site, rows in visit.items() for row in rows]


def replayed(served, optimiser, by_site, clip=torch.inf):
    net = plain_net()
    optimisers = [optimiser(net.parameters(), 0.01) for _ in range(4)]
    for site, row in entries(served):
        step(net, optimisers[site if by_site else 0], DATA, [row], clip)
    return net


@pytest.mark.parametrize("engine", ["serial", "auto"])
def test_plain_sgd_is_central_training_in_the_order_served(engine, run, served):
    result = run(**OPTIONS, optimizer="sgd", param={"chunk": 5, "clip": 0.1}, engine=engine)
    assert gap(result, replayed(served, torch.optim.SGD, by_site=False, clip=0.1)) < 1e-12
    rows = [row for _, row in entries(served)]
    assert sorted(rows[:43]) == sorted(rows[43:]) == list(range(43))


@pytest.mark.parametrize("state", ["per_client", "travelling"])
def test_adams_state_stays_at_each_site_or_travels(state, run, served):
    result = run(**OPTIONS, optimizer="adam", param={"optimizer_state": state})
    stays = state == "per_client"
    assert gap(result, replayed(served, torch.optim.Adam, by_site=stays)) < 1e-10
    assert gap(result, replayed(served, torch.optim.Adam, by_site=not stays)) > 1e-3


@pytest.mark.parametrize("state", ["per_client", "travelling"])
def test_the_model_is_sent_once_for_each_change_of_site(state, run, served):
    cost = run(**OPTIONS | {"rounds": 1}, optimizer="adam", param={"optimizer_state": state}).cost
    assert all(before.keys() != after.keys() for before, after in pairwise(served))
    model = sum(tensor.nbytes for tensor in plain_net().parameters())
    parcel = model if state == "per_client" else 3 * model + 8
    assert cost.bytes_down == len(served) * parcel + 43 * 8 + 4 * 16
    assert (cost.round_trips, cost.gradient_samples) == (1 + len(served), 43)
