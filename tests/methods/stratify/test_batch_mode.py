"""Batch mode is centralised training on the rows that the sites serve."""

from collections import Counter

import numpy as np
import pytest
import torch

from tests.helpers import assert_same_weights
from tests.methods.stratify.central import federation, gap, normed_net, plain_net, step
from unskew.federation.site import joint_task
from unskew.methods.stratify.batch import Stratify
from unskew.training import joint

both_engines = pytest.mark.parametrize("engine", ["serial", "auto"])
DATA = federation([19, 1, 8, 15])
EPOCH = {"method": "stratify", "data": DATA, "model": plain_net, "batch_size": 8, "rounds": 1}
UNEQUAL = federation([1, 4, 11])
ONE_STEP = EPOCH | {"data": UNEQUAL, "batch_size": 16, "optimizer": "sgd", "lr": 1}


def joined(served):
    return [np.concatenate(list(batch.values())) for batch in served]


def after_one_central_step(factory):
    net = factory()
    step(net, torch.optim.SGD(net.parameters(), 1), UNEQUAL, slice(None))
    return net


@both_engines
def test_a_step_is_the_central_gradient_with_batch_norm_and_its_statistics(engine, run):
    result = run(**ONE_STEP | {"model": normed_net}, engine=engine)
    assert gap(result, after_one_central_step(normed_net)) < 1e-12


def test_control_batch_norm_within_each_site_is_wrong(run, monkeypatch):
    shared = joint.shared_batch_norm

    def local(exchange, *arguments, **options):
        return shared(lambda own: own, *arguments, **options)

    monkeypatch.setattr(joint, "shared_batch_norm", local)
    data = UNEQUAL | {"client": UNEQUAL["client"].clip(1)}  # one row alone has no variance
    result = run(**ONE_STEP | {"model": normed_net, "data": data}, engine="serial")
    assert result.status == "finished"
    assert gap(result, after_one_central_step(normed_net)) > 0.05


def test_control_leaving_out_the_backward_sums_is_wrong(run, monkeypatch):
    combine = joint.combine

    def forward_only(parts):
        return 0 * parts[0] if torch.is_tensor(parts[0]) else combine(parts)

    monkeypatch.setattr(joint, "combine", forward_only)
    result = run(**ONE_STEP | {"model": normed_net}, engine="serial")
    assert result.status == "finished"
    assert gap(result, after_one_central_step(normed_net)) > 0.05


def test_control_a_mean_of_the_sites_mean_gradients_is_wrong(run):
    class MeanOfMeans(Stratify):
        @joint_task
        def serve(self, site, model, tickets):
            part = yield from super().serve(site, model, tickets)
            return part.with_params(part.params / len(tickets) * (16 / 3))

    central = after_one_central_step(plain_net)
    assert gap(run(**ONE_STEP, engine="serial"), central) < 1e-12
    assert gap(run(**ONE_STEP | {"method": MeanOfMeans}, engine="serial"), central) > 0.05


@pytest.mark.parametrize(("lr_schedule", "engine"), [("constant", "serial"), ("one-cycle", "auto")])
@pytest.mark.parametrize("optimizer", ["adam", "sgd"])
def test_epochs_equal_torchs_optimiser_and_scheduler(optimizer, lr_schedule, engine, run, served):
    common = {"lr": 0.02, "weight_decay": 0.01}
    common |= {"eps": 1e-6} if optimizer == "adam" else {"momentum": 0.5}
    options = EPOCH | {"model": normed_net, "rounds": 2, "optimizer": optimizer, "engine": engine}
    result = run(**options, **common, param={"clip": 0.05, "lr_schedule": lr_schedule})
    net = normed_net()
    optimiser = {"adam": torch.optim.Adam, "sgd": torch.optim.SGD}[optimizer](
        net.parameters(), **common
    )
    if lr_schedule == "one-cycle":
        cycle = torch.optim.lr_scheduler.OneCycleLR(optimiser, 0.02, total_steps=12)
    for rows in joined(served):
        step(net, optimiser, DATA, rows, clip=0.05)
        if lr_schedule == "one-cycle":
            cycle.step()
    assert gap(result, net) < 1e-10


@pytest.mark.parametrize("selection", ["uniform", "weighted", "remaining"])
def test_an_epoch_serves_every_row_once_in_full_batches_and_a_tail(selection, run, served):
    run(**EPOCH | {"rounds": 2}, param={"selection": selection})
    batches = joined(served)
    assert list(map(len, batches)) == [8, 8, 8, 8, 8, 3] * 2
    first, second = (np.concatenate(epoch).tolist() for epoch in (batches[:6], batches[6:]))
    assert sorted(first) == sorted(second) == list(range(43))
    assert first != second
    for batch in served:
        for site, rows in batch.items():
            assert set(DATA["client"][rows]) == {site}


def test_a_capped_epoch_serves_a_row_at_most_once_and_the_next_serves_others(run, served):
    run(**EPOCH | {"rounds": 2, "batch_size": 99}, param={"schedule": "capped", "cap": 6})
    for rows in joined(served):
        assert len(set(rows)) == len(rows)
        assert np.array_equal(np.bincount(DATA["y"][rows]), np.bincount(DATA["y"]).clip(max=6))
    assert set(joined(served)[0]) != set(joined(served)[1])


def test_a_uniform_epoch_reuses_the_rows_of_rare_labels_evenly(run, served):
    run(**EPOCH, param={"schedule": "uniform", "frequency": 25})
    rows = np.concatenate(joined(served))
    assert np.bincount(DATA["y"][rows]).tolist() == [25] * 4
    uses = Counter(rows)
    for row, label in enumerate(DATA["y"]):
        assert abs(uses[row] - 25 / np.sum(DATA["y"] == label)) < 1


@pytest.mark.parametrize(("model", "sizes"), [(plain_net, [21, 21, 1]), (normed_net, [21, 22])])
def test_a_lone_last_row_joins_the_batch_before_only_for_batch_norm(model, sizes, run, served):
    run(**EPOCH | {"model": model, "batch_size": 21})
    assert list(map(len, joined(served))) == sizes


def test_the_traffic_is_the_protocols_on_both_engines(run, served):
    options = EPOCH | {"model": normed_net}
    serial = run(**options, engine="serial")
    visits, pairs = sum(map(len, served)), len(set(zip(DATA["client"], DATA["y"], strict=True)))
    model = sum(tensor.nbytes for tensor in normed_net().state_dict().values())
    exchanges = (4 * (3 + 6) + 2) * 8  # four values a channel, and a count a layer
    assert serial.cost.model_dump() == {
        "bytes_up": visits * (model + exchanges) + pairs * (32 + 8),  # pseudonyms and counts
        "bytes_down": visits * (model + exchanges) + 43 * 8 + 4 * 16,  # tickets and the run's id
        "round_trips": 1 + 6 * (1 + 2 * 2),
        "gradient_samples": 43,
    }
    fused = run(**options)
    assert fused.cost == serial.cost
    assert_same_weights(fused, serial, 1e-10)


def test_one_class_a_site_is_no_obstacle(run):
    options = {"partition": "classes:1", "clients": 10, "rounds": 5, "batch_size": 64}
    adam = {"optimizer": "adam", "lr": 0.01}
    pooled, stratify = (run(**options, **adam, method=name) for name in ("pooled", "stratify"))
    assert pooled.test.accuracy > 0.9
    assert stratify.test.accuracy == pytest.approx(pooled.test.accuracy, abs=0.03)
